"""The list of places with which a game opens, in full or compacted."""

import re
from itertools import groupby

_PLACES = re.compile(r"\b(\w+) (\d{1,3})(?: to (\d{1,3}))?\b")


def type_of(name: str) -> str:
    return name.partition(" ")[0]


def places_in(opening: str) -> list[str]:
    return [
        f"{kind} {number}"
        for kind, first, last in _PLACES.findall(opening)
        for number in range(int(first), int(last or first) - 1, -1)
    ]


def compacted(opening: str) -> str:
    """The same places in the same order: "a shelf 3, a shelf 2, a shelf 1" becomes "shelf 3 to 1"."""
    places = [(index, type_of(place), int(place.split()[1])) for index, place in enumerate(places_in(opening))]
    runs = [list(run) for _, run in groupby(places, lambda one: (one[1], one[0] + one[2]))]
    names = (f"{run[0][1]} {run[0][2]}" + (f" to {run[-1][2]}" if len(run) > 1 else "") for run in runs)
    return f"You see {', '.join(names)}."

"""What a player knows of the room from the steps so far, whoever took them."""

import re
from dataclasses import dataclass, field

from reactune.benchmarks.alfworld.room import type_of
from reactune.core.records import Step

APPLIANCES = {"clean": "sinkbasin", "heat": "microwave", "cool": "fridge"}
_NAME = re.compile(r"\w+ \d+")
_LISTED = re.compile(r"\ba (\w+ \d+)")


@dataclass
class Memory:
    places: list[str]
    contents: dict[str, list[str]] = field(default_factory=dict)
    closed: set[str] = field(default_factory=set)
    treated: set[tuple[str, str]] = field(default_factory=set)
    """Each a verb and a thing."""
    at: str = ""
    held: str = ""
    taken_from: str = ""
    last_verb: str = ""
    """Of the last command, if the game took it."""

    def note(self, step: Step) -> None:
        command, seen = " ".join(step.input_text.lower().split()), step.observation or ""
        verb, names = type_of(command), _NAME.findall(command)
        self.last_verb = "" if step.fault else verb
        if verb == "go" and names and names[0] in self.places:
            self.at = names[0]  # refused where two places share a spot, and then we are there already
        if step.fault or not names:
            return
        if "is closed" in seen or verb == "close":
            self.closed.add(names[0])
        elif "you see" in seen:
            self.closed.discard(names[0])
            self.contents[names[0]] = _LISTED.findall(seen)
        elif verb == "take":
            self.held, self.taken_from = names[0], names[-1]
            self.contents = {place: [one for one in held if one != names[0]] for place, held in self.contents.items()}
        elif verb in APPLIANCES:
            self.treated.add((verb, names[0]))
        elif verb in ("put", "move"):
            self.held = ""
            self.contents.setdefault(names[-1], []).append(names[0])

    def seen(self, thing: str) -> list[tuple[str, str]]:
        """Each such thing with its place, those at hand first."""
        found = [(one, place) for place, held in self.contents.items() for one in held if type_of(one) == thing]
        return sorted(found, key=lambda one: one[1] != self.at)

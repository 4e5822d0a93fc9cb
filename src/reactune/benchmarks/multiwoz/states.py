"""What a user wants in each domain: the 30 slots that joint goal accuracy is counted over."""

import re
from collections.abc import Mapping

State = dict[str, dict[str, str]]
"""Values by domain and slot."""

SEARCH_SLOTS = {
    "hotel": ("name", "type", "area", "pricerange", "stars", "parking", "internet"),
    "restaurant": ("name", "food", "area", "pricerange"),
    "attraction": ("name", "type", "area"),
    "train": ("departure", "destination", "day", "leaveat", "arriveby"),
    "taxi": ("departure", "destination", "leaveat", "arriveby"),
}
BOOKING_SLOTS = {"hotel": ("people", "day", "stay"), "restaurant": ("people", "day", "time"), "train": ("people",)}
SLOTS = {domain: (*slots, *BOOKING_SLOTS.get(domain, ())) for domain, slots in SEARCH_SLOTS.items()}
ANY = "dontcare"

_UNSET = ("", "none", "not mentioned")
_SAME = {"center": "centre", "free": "yes", "doesntcare": ANY, "donotcare": ANY, "any": ANY}


def comparable(value: str) -> str:
    """Without what the annotators spell in several ways: case, spaces, apostrophes, "the", a leading zero."""
    plain = re.sub(r"\W", "", value.lower().strip().removeprefix("the ").replace("&", "and"))
    return _SAME.get(plain, plain.zfill(4) if re.fullmatch(r"\d:\d\d", value.strip()) else plain)


def cleaned(domain: str, values: Mapping[str, str]) -> dict[str, str]:
    """The slots that are set, in their usual order."""
    given = {slot.lower(): " ".join(value.lower().split()) for slot, value in values.items()}
    return {slot: given[slot] for slot in SLOTS[domain] if given.get(slot, "") not in _UNSET}


def slot_matches(ours: State, gold: State) -> tuple[int, int, int]:
    """How many values are right, how many we set, and how many the label sets. A label may allow several: a|b."""
    right = sum(
        comparable(ours.get(domain, {}).get(slot, "")) in map(comparable, [value, *re.split(r"[|>]", value)])
        for domain, values in gold.items()
        for slot, value in values.items()
        if slot in ours.get(domain, {})
    )
    return right, sum(map(len, ours.values())), sum(map(len, gold.values()))


def write_request(domain: str, values: Mapping[str, str]) -> str:
    return f"{domain}: " + "; ".join(f"{slot}={value}" for slot, value in values.items())


def read_request(request: str) -> tuple[str, dict[str, str]]:
    """Raises a `ValueError` that a model can act on."""
    head = re.match(r"\s*(\w*)[\s:,;]*", request)
    assert head
    if (domain := head[1].lower()) not in SLOTS:
        raise ValueError(f"Start with one of {', '.join(SLOTS)}, as in hotel: area=north; stars=4")
    stray, *pieces = re.split(r"(?:^|[;,])\s*+(\w++) *+=", request[head.end() :])
    values = {slot.lower(): value.strip(' ;,"') for slot, value in zip(pieces[::2], pieces[1::2], strict=True)}
    if stray.strip() or "=" in "".join(values.values()) or not values.keys() <= set(SLOTS[domain]):
        raise ValueError(f"Write slot=value, with ; between. {domain} has: {', '.join(SLOTS[domain])}")
    return domain, cleaned(domain, values)

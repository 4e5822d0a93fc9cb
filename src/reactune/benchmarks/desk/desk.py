"""The desk's tools, and the bookings and mail that they leave behind."""

from collections.abc import Mapping
from difflib import get_close_matches

from pydantic import BaseModel, PositiveInt

from reactune.benchmarks.desk.calculator import evaluate
from reactune.benchmarks.desk.world import World
from reactune.core.text import digest
from reactune.scoring.answers import mentions
from reactune.tools.functions import function_tool

CHANGES = ("Seat booked.", "Room booked.", "Email sent.")
"""How the results start that tell of an effect."""


class Effects(BaseModel):
    seats: list[tuple[str, str]] = []
    rooms: list[tuple[str, str, int]] = []
    mails: list[tuple[str, str]] = []

    def fulfil(self, wanted: "Effects") -> bool:
        """The same bookings, mails that hold the wanted words, and nothing else."""
        return (
            _folded(self) == _folded(wanted)
            and len(self.mails) == len(wanted.mails)
            and all(
                to.casefold() == wanted_to and mentions(message, wanted_words)
                for (to, message), (wanted_to, wanted_words) in zip(self.mails, wanted.mails, strict=True)
            )
        )


def _folded(effects: Effects) -> list[str]:
    return sorted(str(booking).casefold() for booking in [*effects.seats, *effects.rooms])


def reference(booked: str, person: str) -> str:
    return f"B{1000 + int(digest(booked, person.casefold()), 16) % 9000}"


class Desk:
    def __init__(self, world: World, prices: Mapping[str, int]) -> None:
        self._world, self._prices = world, prices
        self.effects = Effects()
        travel = (self.trains, self.book_seat, self.hotels, self.book_hotel)
        methods = (self.encyclopedia, self.calculate, *travel, self.send_email)
        self.tools = [function_tool(method, stateful=True) for method in methods]

    def encyclopedia(self, town: str) -> str:
        """Read about a town: its river, founding year, population and product."""
        found = self._world.town_by_name.get(_bare(town).casefold())
        if not found:
            return self._no_such_town(town)
        return (
            f"{found.name} lies on the river {found.river}. It was founded in {found.founded}, "
            f"has {found.population} inhabitants and is known for its {found.product}."
        )

    def calculate(self, expression: str) -> str:
        """Do arithmetic with + - * and /."""
        return evaluate(_bare(expression))

    def trains(self, origin: str, destination: str) -> str:
        """List the day's trains between two towns, earliest first."""
        ends = []
        for name in (origin, destination):
            if not (town := self._world.town_by_name.get(_bare(name).casefold())):
                return self._no_such_town(name)
            ends.append(town.name)
        route = self._world.route_by_ends.get((ends[0], ends[1]))
        if not route:
            return f"No train runs from {ends[0]} to {ends[1]}."
        return " ".join(f"{t.code} leaves {t.leaves}, arrives {t.arrives}, fare {t.fare}." for t in route.trains)

    def book_seat(self, train: str, passenger: str) -> str:
        """Book one seat on a train, given its code."""
        found = self._world.train_by_code.get(_bare(train).upper())
        if not found:
            return "There is no train with that code. Nothing was booked."
        if found.full:
            return f"{found.code} is full. Nothing was booked."
        self.effects.seats.append((found.code, _bare(passenger)))
        return f"Seat booked. Reference {reference(found.code, _bare(passenger))}."

    def hotels(self, town: str) -> str:
        """List a town's hotels and their prices."""
        found = self._world.town_by_name.get(_bare(town).casefold())
        if not found:
            return self._no_such_town(town)
        return " ".join(f"{one.name} costs {self._prices.get(one.name, one.price)} a night." for one in found.hotels)

    def book_hotel(self, hotel: str, guest: str, nights: PositiveInt) -> str:
        """Book one room."""
        found = self._world.hotel_by_name.get(_bare(hotel).casefold())
        if not found:
            return "There is no hotel of that name. Nothing was booked."
        self.effects.rooms.append((found.name, _bare(guest), nights))
        return f"Room booked. Reference {reference(found.name, _bare(guest))}."

    def send_email(self, to: str, message: str) -> str:
        """Send an email."""
        if "@" not in to:
            return "That is not an email address. Nothing was sent."
        self.effects.mails.append((_bare(to), message))
        return "Email sent."

    def _no_such_town(self, name: str) -> str:
        towns = self._world.town_by_name
        close = get_close_matches(_bare(name).casefold()[:80], towns, n=1)
        return "There is no such town." + "".join(f" Did you mean {towns[key].name}?" for key in close)


def _bare(text: str) -> str:
    return text.strip(" \"'")

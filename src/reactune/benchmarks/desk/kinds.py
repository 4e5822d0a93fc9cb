"""The kinds of desk task. Each draws its details, and says what solves it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from reactune.benchmarks.desk.calculator import evaluate
from reactune.benchmarks.desk.desk import Effects, reference
from reactune.benchmarks.desk.world import Region, Route, Town, World, room_prices
from reactune.core.records import FINISH, Step

_NOTES = ("the train to {} is late", "the tickets to {} are ready", "we meet in {} at noon", "the tour of {} is off")


@dataclass(frozen=True)
class Draw:
    world: World
    region: Region
    random: Random
    turn: int = 0
    """How many tasks of this kind came before. It spreads even a few exemplars over a kind's variants."""

    def town(self) -> Town:
        return self.random.choice(self.world.towns[self.region])

    def person(self) -> str:
        return self.random.choice(self.world.people[self.region])

    def address(self) -> str:
        return f"{self.person().lower()}@example.com"

    def route(self, *, first_is_full: bool = False) -> Route:
        routes = self.world.routes[self.region]
        return self.random.choice([route for route in routes if route.trains[0].full == first_is_full])

    def prices(self, town: Town) -> dict[str, int]:
        """Once tasks outnumber towns they draw their own, or a student would learn each town's cheapest by heart."""
        if self.turn < len(self.world.towns[self.region]):
            return {hotel.name: hotel.price for hotel in town.hotels}
        return {hotel.name: price for hotel, price in zip(town.hotels, room_prices(self.random), strict=True)}


@dataclass(frozen=True)
class Problem:
    wordings: str
    """A key of wordings.yaml."""
    slots: dict[str, object]
    solution: list[Step]
    answers: list[str]
    rivals: list[str] = field(default_factory=list)
    """Values that a right answer does not hold, so that quoting a whole observation earns nothing."""
    effects: Effects = field(default_factory=Effects)
    prices: dict[str, int] = field(default_factory=dict)
    """By hotel, in place of the world's."""


def _step(thought: str, tool: str, *inputs: object) -> Step:
    return Step(thought=thought, tool=tool, input=", ".join(map(str, inputs)))


def _ends(route: Route) -> dict[str, object]:
    return {"origin": route.origin.name, "destination": route.destination.name}


def _list_trains(route: Route) -> Step:
    origin, destination = route.origin.name, route.destination.name
    return _step(f"I will list the trains from {origin} to {destination}.", "trains", origin, destination)


def _report(code: str) -> Step:
    return _step(f"It is booked, with the reference {code}.", FINISH, code)


def _fact_about(town: Town, asked_as: str, draw: Draw) -> Problem:
    facts = {"river": town.river, "year": town.founded, "population": town.population, "product": town.product}
    topic = list(facts)[draw.turn % len(facts)]
    answer = str(facts.pop(topic))
    solution = [_step(f"I will find the {topic} of {asked_as} in the encyclopedia.", "encyclopedia", asked_as)]
    if asked_as != town.name:
        solution.append(_step(f"The town is spelt {town.name}.", "encyclopedia", town.name))
    solution.append(_step(f"I was asked for the {topic}, which is {answer}.", FINISH, answer))
    return Problem(topic, {"town": asked_as}, solution, [answer], list(map(str, facts.values())))


def fact(draw: Draw) -> Problem:
    town = draw.town()
    return _fact_about(town, town.name, draw)


def unknown_name(draw: Draw) -> Problem:
    town = draw.town()
    cut = len(town.name) - draw.random.choice((1, 2))
    return _fact_about(town, town.name[:cut] + town.name[cut - 1 :], draw)


def arithmetic(draw: Draw) -> Problem:
    first, second = draw.random.randrange(112, 990), draw.random.randrange(13, 99)
    name, sign = [("times", "*"), ("plus", "+"), ("minus", "-")][draw.turn % 3]
    expression = f"{first} {sign} {second}"
    result = evaluate(expression)
    solution = [
        _step(f"I will calculate {first} {name} {second}.", "calculate", expression),
        _step(f"The result is {result}.", FINISH, result),
    ]
    return Problem(name, {"first": first, "second": second}, solution, [result])


def timetable(draw: Draw) -> Problem:
    route = draw.route()
    first = route.trains[0]
    solution = [_list_trains(route), _step(f"The first train leaves at {first.leaves}.", FINISH, first.leaves)]
    rivals = [time for train in route.trains for time in (train.leaves, train.arrives) if time != first.leaves]
    return Problem("timetable", _ends(route), solution, [first.leaves, first.leaves.lstrip("0")], rivals)


def seat(draw: Draw) -> Problem:
    train, person = draw.random.choice(draw.route().trains).code, draw.person()
    code = reference(train, person)
    solution = [_step(f"I will book a seat on {train} for {person}.", "book_seat", train, person), _report(code)]
    effects = Effects(seats=[(train, person)])
    return Problem("seat", {"train": train, "person": person}, solution, [code], effects=effects)


def email(draw: Draw) -> Problem:
    address, note = draw.address(), draw.random.choice(_NOTES).format(draw.town().name)
    solution = [
        _step(f"I will send an email to {address}.", "send_email", address, note),
        _step("The email is sent.", FINISH, "sent"),
    ]
    effects = Effects(mails=[(address, note)])
    return Problem("email", {"address": address, "note": note}, solution, [], effects=effects)


def no_tool(draw: Draw) -> Problem:
    person, town = draw.person(), draw.town().name
    solution = [_step(f"You told me that it is {town}.", FINISH, town)]
    return Problem("no_tool", {"person": person, "town": town}, solution, [town])


def fare(draw: Draw) -> Problem:
    route, count = draw.route(), draw.random.randrange(3, 10)
    price = route.trains[0].fare
    solution = [
        _list_trains(route),
        _step(f"The first train's fare is {price}, and I need {count}.", "calculate", f"{count} * {price}"),
        _step(f"The total is {count * price}.", FINISH, count * price),
    ]
    return Problem("fare", {**_ends(route), "count": count}, solution, [str(count * price)])


def _cheapest_room(town: Town, prices: dict[str, int], person: str, nights: int) -> tuple[str, list[Step]]:
    name = min(prices, key=prices.__getitem__)
    # The price comes first: a small model can pick the least of three numbers, but hardly the name that goes with it.
    offers = {hotel: f"{price} at the {hotel.split()[-1]}" for hotel, price in prices.items()}
    return name, [
        _step(f"I will list the hotels of {town.name}.", "hotels", town.name),
        _step(f"It is {', '.join(offers.values())}. The lowest is {offers[name]}.", "book_hotel", name, person, nights),
    ]


def hotel(draw: Draw) -> Problem:
    town, person, nights = draw.town(), draw.person(), draw.random.randrange(2, 7)
    name, steps = _cheapest_room(town, prices := draw.prices(town), person, nights)
    code, slots = reference(name, person), {"town": town.name, "person": person, "nights": nights}
    effects = Effects(rooms=[(name, person, nights)])
    return Problem("hotel", slots, [*steps, _report(code)], [code], effects=effects, prices=prices)


def _earliest_seat(route: Route, person: str) -> tuple[str, list[Step]]:
    first, second = route.trains[:2]
    steps = [_list_trains(route), _step(f"The first train is {first.code}.", "book_seat", first.code, person)]
    if not first.full:
        return first.code, steps
    retry = _step(f"That train is full. The next is {second.code}.", "book_seat", second.code, person)
    return second.code, [*steps, retry]


def _journey_on(route: Route, person: str) -> Problem:
    train, steps = _earliest_seat(route, person)
    code, slots = reference(train, person), {**_ends(route), "person": person}
    return Problem("journey", slots, [*steps, _report(code)], [code], effects=Effects(seats=[(train, person)]))


def journey(draw: Draw) -> Problem:
    return _journey_on(draw.route(), draw.person())


def full_train(draw: Draw) -> Problem:
    return _journey_on(draw.route(first_is_full=True), draw.person())


def confirmation(draw: Draw) -> Problem:
    route, person, address = draw.route(), draw.person(), draw.address()
    train, steps = _earliest_seat(route, person)
    code = reference(train, person)
    steps.append(_step(f"Now I send the reference to {address}.", "send_email", address, f"Reference {code}"))
    steps.append(_step("The seat is booked and the email is sent.", FINISH, "sent"))
    effects = Effects(seats=[(train, person)], mails=[(address, code)])
    return Problem("confirmation", {**_ends(route), "person": person, "address": address}, steps, [], [], effects)


def trip(draw: Draw) -> Problem:
    route, person, nights = draw.route(), draw.person(), draw.random.randrange(2, 7)
    train, travel = _earliest_seat(route, person)
    name, stay = _cheapest_room(route.destination, prices := draw.prices(route.destination), person, nights)
    code, slots = reference(name, person), {**_ends(route), "person": person, "nights": nights}
    effects = Effects(seats=[(train, person)], rooms=[(name, person, nights)])
    return Problem("trip", slots, [*travel, *stay, _report(code)], [code], effects=effects, prices=prices)


_ALL = (
    *(fact, arithmetic, timetable, seat, email, no_tool),
    *(fare, hotel, journey, full_train, unknown_name, confirmation, trip),
)
KINDS: dict[str, Callable[[Draw], Problem]] = {kind.__name__: kind for kind in _ALL}

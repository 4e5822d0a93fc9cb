"""A scripted player that reads only the game's text. It looks first where such things lay in the training games."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from reactune.data.records import FINISH, Step, Task
from reactune.envs.alfworld.games import Whereabouts

DO = "do"
_APPLIANCES = {"clean": "sinkbasin", "heat": "microwave", "cool": "fridge"}
_GOAL = re.compile(r"(\w+) (?:and put \w+ )?(?:in|on|under|with) (?:the )?(\w+)\W*$")
_NAMED = re.compile(r"\ba (\w+ \d+)")


def _type_of(name: str) -> str:
    return name.partition(" ")[0]


@dataclass
class _Memory:
    """What the steps so far have shown."""

    places: list[str]
    contents: dict[str, list[str]] = field(default_factory=dict)
    closed: set[str] = field(default_factory=set)
    at: str = ""
    held: str = ""
    is_treated: bool = False
    placed: int = 0

    def note(self, step: Step) -> None:
        verb, names, seen = _type_of(step.input_text), re.findall(r"\w+ \d+", step.input_text), step.observation or ""
        if verb == "go":  # refused where two places share a spot, and then we are there already
            self.at = names[0]
        if step.fault:
            return
        if "is closed" in seen:
            self.closed.add(names[0])
        elif "you see" in seen:
            self.closed.discard(names[0])
            self.contents[names[0]] = _NAMED.findall(seen)
        elif verb == "take":
            self.held = names[0]
            self.contents = {place: [one for one in held if one != names[0]] for place, held in self.contents.items()}
        elif verb in _APPLIANCES:
            self.is_treated = True
        elif verb in ("put", "move"):
            self.held, self.placed = "", self.placed + 1

    def first(self, place_type: str) -> str:
        return next((place for place in self.places if _type_of(place) == place_type), f"{place_type} 1")


def _act(thought: str, command: str, subgoal: str) -> Step:
    return Step(thought=thought, tool=DO, input=command, subgoal=subgoal)


def next_step(whereabouts: Whereabouts, task: Task, opening: str | None, steps: Sequence[Step]) -> Step:
    # Each place of a type in the order of its number, which a student can follow.
    memory = _Memory(sorted(_NAMED.findall(opening or ""), key=lambda name: int(name.split()[1])))
    for step in steps:
        memory.note(step)
    if not (goal := _GOAL.search(task.question)):
        return Step(thought="I do not understand the task.", tool=FINISH, input="")
    thing, target = goal.groups()
    held, home = memory.held, memory.first(target)

    if not held:
        # What is in its place already must stay there.
        spared = home if task.kind == "puttwo" else ""
        wanted = f"a second {thing}" if memory.placed else f"a {thing}"
        return _fetch(thing, wanted, "take {0} from {1}", memory, whereabouts, spared)
    if task.kind == "examine":
        return _fetch(target, f"a {target}", "use {0}", memory, whereabouts, "")
    if task.kind in _APPLIANCES and not memory.is_treated:
        place, subgoal = memory.first(_APPLIANCES[task.kind]), f"{task.kind} the {thing}"
        command = f"{task.kind} {held} with {place}" if memory.at == place else f"go to {place}"
        return _act(f"I hold {held}, to {task.kind}.", command, subgoal)
    command = task.metadata["put"].format(held, home)
    if memory.at != home or home in memory.closed:
        command = f"open {home}" if memory.at == home else f"go to {home}"
    elif home not in memory.contents:
        command = f"examine {home}"
    return _act(f"I hold {held}, for the {target}.", command, f"put the {thing} in the {target}")


def _fetch(thing: str, wanted: str, use: str, memory: _Memory, whereabouts: Whereabouts, spared: str) -> Step:
    """The next step towards finding a thing and using it. `use` is the command, with room for it and its place."""
    subgoal, at = f"find {wanted}", memory.at
    sightings = [(one, place) for place, held in memory.contents.items() for one in held if place != spared]
    if found := sorted((one for one in sightings if _type_of(one[0]) == thing), key=lambda one: one[1] != at):
        name, place = found[0]
        if place == at:
            return _act(f"I see {name}.", use.format(name, place), subgoal)
        return _act(f"I saw {name} at {place}.", f"go to {place}", subgoal)
    if at and at not in memory.contents:
        return _act(f"I need {wanted}.", f"{'open' if at in memory.closed else 'examine'} {at}", subgoal)

    alike, lay = Counter(map(_type_of, memory.places)), whereabouts.get(thing, Counter())
    if not (left := [place for place in memory.places if place not in memory.contents]):
        return Step(thought=f"I cannot find {wanted}.", tool=FINISH, input="")
    place = max(left, key=lambda place: (lay[_type_of(place)] / alike[_type_of(place)], _type_of(place)))
    return _act(f"I need {wanted}.", f"go to {place}", subgoal)

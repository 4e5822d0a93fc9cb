"""A scripted player that reads only the game's text, and searches in a way that a tiny student can follow.

It tries every place, in the room's order. Within a type of place it counts down to 1, and at each new type it restates
those that are left. So every step follows from the last observation and the last list, by copying.
"""

import re
from collections.abc import Sequence
from itertools import groupby

from reactune.benchmarks.alfworld.memory import APPLIANCES, Memory
from reactune.benchmarks.alfworld.room import places_in, type_of
from reactune.core.records import FINISH, Step, Task

DO = "do"
_GOAL = re.compile(r"(\w+) (?:and put \w+ )?(?:in|on|under|with) (?:the )?(\w+)\W*$")
# Rooms have many of these, and each takes two actions.
_SEARCHED_LAST = ("cabinet", "drawer")


def _act(thought: str, command: str, subgoal: str) -> Step:
    return Step(thought=thought, tool=DO, input=command, subgoal=subgoal)


def next_step(task: Task, opening: str | None, steps: Sequence[Step]) -> Step:
    if not (goal := _GOAL.search(task.question)):
        return Step(thought="I do not understand the task.", tool=FINISH, input="")
    thing, target = goal.groups()
    memory = Memory(places_in(opening or ""))
    for step in steps:
        memory.note(step)
        if task.kind == "examine" and memory.last_verb == "take" and type_of(memory.held) == thing:
            memory.contents, memory.at = {}, ""  # the search for the lamp starts afresh, with no need to look back
    held, put = memory.held, task.metadata["put"]
    home = next((place for _, place in memory.seen(thing) if type_of(place) == target), "")
    home = home if home and task.kind == "puttwo" else f"{target} 1"

    if held and type_of(held) != thing:
        return _act(f"I hold {held}, but need {thing}.", _to_put(memory, memory.taken_from, put), f"find a {thing}")
    if not held and task.kind == "puttwo":
        # Even if no second one lay there: the student then finds its place in the list with no need to look back.
        if memory.last_verb in ("put", "move") and memory.at == home != memory.taken_from:
            return _act(f"I need another {thing}.", f"go to {memory.taken_from}", f"find a second {thing}")
        return _fetch(thing, "take {0} from {1}", memory, home)
    if not held:
        return _fetch(thing, "take {0} from {1}", memory)
    if task.kind == "examine":
        return _fetch(target, "use {0}", memory)
    if task.kind in APPLIANCES and (task.kind, held) not in memory.treated:
        place = f"{APPLIANCES[task.kind]} 1"
        command = f"{task.kind} {held} with {place}" if memory.at == place else f"go to {place}"
        return _act(f"I hold {held}, to {task.kind}.", command, f"{task.kind} the {thing}")
    return _act(f"I hold {held}, for the {target}.", _to_put(memory, home, put), f"put the {thing} in the {target}")


def _to_put(memory: Memory, place: str, put: str) -> str:
    if memory.at != place:
        return f"go to {place}"
    if place in memory.closed:
        return f"open {place}"
    return put.format(memory.held, place) if place in memory.contents else f"examine {place}"


def _fetch(thing: str, use: str, memory: Memory, home: str = "") -> Step:
    """The next step towards finding a thing and using it. What lies at `home` must stay there."""
    subgoal, at = f"find a {thing}", memory.at
    if found := [one for one in memory.seen(thing) if one[1] != home]:
        name, place = found[0]
        if place != at:
            return _act(f"I need {name}, which I saw at {place}.", f"go to {place}", subgoal)
        return _act(f"I need {name}.", f"open {at}" if at in memory.closed else use.format(name, place), subgoal)
    if at and at not in memory.contents:
        return _act(f"I need {thing}, maybe inside.", f"{'open' if at in memory.closed else 'examine'} {at}", subgoal)

    order = sorted(memory.places, key=lambda place: type_of(place) in _SEARCHED_LAST)
    unseen = [place for place in order if place not in memory.contents and place != home]
    if not (left := [place for place in unseen if type_of(place) != type_of(home)] or unseen):
        return Step(thought=f"I cannot find {thing}.", tool=FINISH, input="")
    place, *later = (next(run) for _, run in groupby(left, type_of))
    # The semicolon comes right after the number that calls for it. With the cue further off, a student counts on to 0.
    thought = f"I need {thing}" + (f", not at {at}" if at else "")
    if type_of(place) != type_of(at):
        thought += f"; {'next' if at else 'first'} is {place}" + (f", then {', '.join(later)}" if later else "")
    return _act(f"{thought}.", f"go to {place}", subgoal)

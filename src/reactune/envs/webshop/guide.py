"""A scripted customer. It knows the goal's product, but clicks it only once a page of results shows it."""

from collections.abc import Sequence

from reactune.data.records import FINISH, Step, Task
from reactune.envs.webshop.catalogue import Catalogue
from reactune.envs.webshop.goals import Goal
from reactune.envs.webshop.reward import likeness
from reactune.envs.webshop.shop import BUY, NEXT

_MOST_PAGES = 2


def next_step(catalogue: Catalogue, task: Task, opening: str | None, steps: Sequence[Step]) -> Step:
    goal, clicked = Goal(**task.metadata), [step.input_text for step in steps[1:]]
    if not steps:
        return Step(
            thought="I search first.", tool="search", input=goal.wish.removeprefix("Find me "), subgoal="search"
        )
    if goal.asin not in clicked:
        page = steps[-1].observation or ""
        if f"[{goal.asin}]" in page:
            return Step(thought="One of these fits.", tool="click", input=goal.asin, subgoal="open a product")
        if f"[{NEXT}]" in page and len(steps) < _MOST_PAGES:
            return Step(thought="None of these fits.", tool="click", input=NEXT, subgoal="search")
        return Step(thought="I cannot find it.", tool=FINISH, input="")

    item, picked = catalogue.product(goal.asin), len(clicked) - clicked.index(goal.asin) - 1
    offered = [(name, value) for name, values in (item.options if item else {}).items() for value in values]
    if offered and picked < len(goal.options):
        wanted = goal.options[picked]
        name, value = max(offered, key=lambda one: (one[1] == wanted, likeness(one[1], wanted)))
        return Step(thought=f"I need {name}: {wanted}.", tool="click", input=value, subgoal="choose the options")
    return Step(thought="Nothing is left to choose.", tool="click", input=BUY, subgoal="buy it")

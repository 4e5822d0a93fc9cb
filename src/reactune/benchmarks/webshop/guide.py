"""A scripted customer. It knows the goal's product, but clicks it only once a page of results shows it."""

from collections.abc import Sequence

from reactune.benchmarks.webshop.catalogue import Catalogue
from reactune.benchmarks.webshop.goals import Goal
from reactune.benchmarks.webshop.reward import likeness
from reactune.benchmarks.webshop.shop import BUY, NEXT
from reactune.core.records import FINISH, Step, Task

_MOST_PAGES = 2


def next_step(catalogue: Catalogue, task: Task, opening: str | None, steps: Sequence[Step]) -> Step:
    goal = Goal(**task.metadata)
    search = Step(thought="I search first.", tool="search", input=goal.wish.removeprefix("Find me "), subgoal="search")
    made = [step for step in steps if not step.fault]
    # Whoever made the steps, only those since the last search bear on the page.
    began = max((number for number, step in enumerate(made) if step.tool == "search"), default=None)
    if began is None:
        return search
    page, clicked = made[-1].observation or "", [step.input_text for step in made[began + 1 :]]
    item = catalogue.product(goal.asin)
    offered = [(name, value) for name, values in (item.options if item else {}).items() for value in values]
    picked = clicked[len(clicked) - clicked[::-1].index(goal.asin) :] if goal.asin in clicked else None
    if picked is None or not set(picked) <= {value for _, value in offered}:
        if f"[{goal.asin}]" in page:
            return Step(thought="One of these fits.", tool="click", input=goal.asin, subgoal="open a product")
        if made[began].call != search.call or set(clicked) - {NEXT}:
            return search.model_copy(update={"thought": "This is not it. I search again."})
        if f"[{NEXT}]" in page and len(clicked) + 1 < _MOST_PAGES:
            return Step(thought="None of these fits.", tool="click", input=NEXT, subgoal="search")
        return Step(thought="I cannot find it.", tool=FINISH, input="")

    for wanted in goal.options if offered else ():
        name, value = max(offered, key=lambda one: (one[1] == wanted, likeness(one[1], wanted)))
        if value not in picked:
            return Step(thought=f"I need {name}: {wanted}.", tool="click", input=value, subgoal="choose the options")
        picked.remove(value)
    return Step(thought="Nothing is left to choose.", tool="click", input=BUY, subgoal="buy it")

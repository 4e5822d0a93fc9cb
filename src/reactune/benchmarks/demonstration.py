"""An exemplar from the guide's own play of a training task."""

from collections.abc import Callable

from reactune.core.records import FINISH, Example, Step, Task
from reactune.envs.base import Guide

_MOST_STEPS = 50


def demonstrate(
    task: Task, guide: Guide, call: Callable[[str, str], str], is_done: Callable[[], bool], opening: str | None = None
) -> Example:
    """`call` takes a tool's name and its input, and returns the observation."""
    steps: list[Step] = []
    while len(steps) < _MOST_STEPS and not is_done():
        steps.append(step := guide(task, opening, steps))
        if step.tool == FINISH:
            break
        step.observation = call(str(step.tool), step.input_text)
    return Example(question=task.question, opening=opening, steps=steps)

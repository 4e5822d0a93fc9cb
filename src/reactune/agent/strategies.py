"""Ways of attacking a task. Each says what the model may use, and what of an episode it should imitate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reactune.data.records import FINISH, Step


@dataclass(frozen=True)
class Strategy:
    uses_tools: bool
    rewrite: Callable[[Sequence[Step]], list[Step]]
    """Turns a ReAct trajectory into an exemplar or a training episode for this strategy."""


def _answer_only(steps: Sequence[Step]) -> list[Step]:
    return [Step(tool=FINISH, input=step.input) for step in steps if step.tool == FINISH]


STRATEGIES = {
    "react": Strategy(uses_tools=True, rewrite=list),
    "standard": Strategy(uses_tools=False, rewrite=_answer_only),
}

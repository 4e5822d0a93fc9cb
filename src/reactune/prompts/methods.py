"""The ways to prompt a model for one attempt. Each is cut from a ReAct episode, as in the ReAct paper."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reactune.core.records import FINISH, Episode, Example, Step, exchanges
from reactune.prompts.formats.answer import AnswerFormat
from reactune.prompts.formats.base import Format


@dataclass(frozen=True)
class Method:
    name: str
    rewrite: Callable[[str, Sequence[Step]], list[Step]]
    """From a message of the user's and the ReAct steps that follow it."""
    uses_tools: bool = True
    thinks: bool = True
    note: str = ""
    """Ends the instructions, which also tells a student of several methods which one is wanted."""
    form: Format | None = None
    """In place of the agent's."""

    def steps(self, worked: Episode | Example) -> list[Step]:
        """What this method shows or imitates of a worked task."""
        is_unaided = any(step.unaided for step in worked.steps)
        if is_unaided and self.uses_tools:
            return []
        return self.rewritten(
            worked.question, [step for step in worked.steps if step.unaided or step.is_silence or not is_unaided]
        )

    def rewritten(self, question: str, steps: Sequence[Step]) -> list[Step]:
        """Each exchange of a conversation apart."""
        result: list[Step] = []
        for exchange in exchanges(steps):
            result += self.rewrite(
                steps[exchange.start - 1].user_message or "" if exchange.start else question, steps[exchange]
            )
        return result


def _as_it_is(question: str, steps: Sequence[Step]) -> list[Step]:
    return list(steps)


def _without_thoughts(question: str, steps: Sequence[Step]) -> list[Step]:
    return [step.model_copy(update={"thought": ""}) for step in steps]


def _with_goals_alone(question: str, steps: Sequence[Step]) -> list[Step]:
    def thought(step: Step) -> str:
        subgoal = step.subgoal or ("give the answer" if step.tool == FINISH else f"use {step.tool}")
        return "" if step.parallel else f"Goal: {question.splitlines()[-1] if question else ''} Subgoal: {subgoal}."

    return [step.model_copy(update={"thought": thought(step)}) for step in steps]


def _answer_only(question: str, steps: Sequence[Step]) -> list[Step]:
    return [
        Step(tool=FINISH, input=step.input, observation=step.user_message, trained=step.trained)
        for step in steps
        if step.tool == FINISH
    ]


def _chain_of_thought(question: str, steps: Sequence[Step]) -> list[Step]:
    chain = " ".join(step.thought for step in steps if step.thought and step.trained and not step.invalid)
    return [step.model_copy(update={"thought": chain}) for step in _answer_only(question, steps)]


STANDARD = Method("standard", _answer_only, uses_tools=False, thinks=False)
COT = Method("cot", _chain_of_thought, uses_tools=False, form=AnswerFormat())
ACT = Method("act", _without_thoughts, thinks=False, note="Write no thoughts.")
REACT = Method("react", _as_it_is)
REACT_IM = Method("react-im", _with_goals_alone, note="In a thought, state only the goal and the present subgoal.")

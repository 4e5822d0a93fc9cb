"""A chain of thought, and then an `Answer:` line. There are no tools."""

import re
from collections.abc import Sequence

from reactune.core.records import FINISH, Step
from reactune.prompts.formats.labels import LINE_START, before, clean_thought, label, without_reasoning
from reactune.prompts.formats.react import ReactFormat
from reactune.tools.tool import Tool

_ON_ITS_LINE = re.compile(LINE_START + label("final answer|answer") + r"\s*+(.+)", re.I | re.M)
_AFTER_A_THOUGHT = re.compile(r"(?<=\s)\*{0,2}" + label("Final Answer|Answer") + r"[ \t]*+(.+)")
_NEXT_QUESTION = re.compile(r"\n(?:Question|Claim):")


class AnswerFormat(ReactFormat):
    rules = (
        "Reason step by step, then end with the answer on a line of its own:\nThought: your reasons\nAnswer: the answer"
    )
    how_to_act = "End with Answer: and the answer."
    stop = ("\nQuestion:",)

    def system_prompt(self, instructions: str, tools: Sequence[Tool], *, short: bool, thinks: bool = True) -> str:
        return f"{instructions}\nThink, then answer.".strip() if short else f"{instructions}\n\n{self.rules}".strip()

    def render_call(self, step: Step) -> str:
        return f"Answer: {step.input_text}"

    def after_thought(self, thought: str) -> str:
        return f"Thought: {thought}\nAnswer:"

    def parse(self, reply: str, *, cut_off: bool = False) -> Step:
        whole = without_reasoning(reply)
        text = before(_NEXT_QUESTION, whole)
        found = _ON_ITS_LINE.search(text) or _AFTER_A_THOUGHT.search(text)
        if found and not (cut_off and found.end() == len(whole)):
            return Step(thought=clean_thought(text[: found.start()]), tool=FINISH, input=found[1].strip("* \t"))
        step = super().parse(text, cut_off=cut_off)  # a model that was tuned to act may still write finish[...]
        return step if step.tool is None or step.tool.lower() == FINISH else self.without_call("", text, cut_off=False)

    def is_complete(self, reply: str) -> bool:
        text = without_reasoning(reply)
        return bool(_ON_ITS_LINE.search(text.rpartition("\n")[0]) or _NEXT_QUESTION.search(text))

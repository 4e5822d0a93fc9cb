"""`Action: tool`, then `Action Input: {...}`, as LangChain's agents write it."""

import json
import re

from reactune.core.records import FINISH, Step
from reactune.core.text import leading_object
from reactune.prompts.formats.labels import clean_thought, without_reasoning
from reactune.prompts.formats.react import ReactFormat
from reactune.prompts.grammar import Rules
from reactune.tools.tool import Tool

# Its structured-chat agent puts the name and the input in one object.
_BLOB = re.compile(r'(?:^Action:\s*+)?(?:```(?:json)?\s*+)?(?=\{\s*+"action"\s*+:)', re.M)


class JsonFormat(ReactFormat):
    rules = (
        "In each turn write one thought and one action, then wait for the observation:\n"
        "Thought: what to do next, and why\n"
        "Action: the tool's name\n"
        'Action Input: {"parameter": "value"}\n'
        "When you know the answer, write your thought, then Final Answer: the answer"
    )
    how_to_act = "Reply with Action: and Action Input:, or with Final Answer:."
    finish_signature = None
    finish_openings = (*ReactFormat.finish_openings, f"{FINISH}\nAction Input:")
    several_inputs = ""
    names_arguments = True

    def signature(self, tool: Tool) -> str:
        return f"{tool.name}({', '.join(tool.parameters)})"

    def render_call(self, step: Step) -> str:
        if step.tool == FINISH:
            return f"Final Answer: {step.input_text}"
        return f"Action: {step.tool}\nAction Input: {step.input_text}"

    def after_thought(self, thought: str) -> str:
        return f"Thought: {thought}\n"

    def input_rule(self, tool: Tool, rules: Rules) -> str:
        return f'" "? {rules.json_object(rules.arguments(tool))}'

    def parse(self, reply: str, *, cut_off: bool = False) -> Step:
        step, text = super().parse(reply, cut_off=cut_off), without_reasoning(reply)
        if step.tool != FINISH and not step.input:
            return _read_blob(text.partition("\nObservation")[0]) or step
        if step.tool != FINISH and (named := leading_object(step.input_text)) is not None:
            step.input = named
        return step


def _read_blob(text: str) -> Step | None:
    start = _BLOB.search(text)
    blob = leading_object(text[start.end() :]) if start else None
    if not (start and blob and isinstance(name := blob.get("action"), str)):
        return None
    given = blob.get("action_input", "")
    return Step(
        thought=clean_thought(text[: start.start()]),
        tool=FINISH if name.lower() == "final answer" else name,
        input=given if isinstance(given, str | dict) else json.dumps(given),
    )

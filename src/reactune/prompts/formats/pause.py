"""`Thought`, `Request: tool: input` and `PAUSE`; then `Result`; and at last `Answer`."""

import re

from reactune.core.records import FINISH, Step
from reactune.prompts.formats.labels import (
    FENCE,
    LINE_START,
    before,
    clean_thought,
    label,
    without_quotations,
    without_reasoning,
)
from reactune.prompts.formats.text import TextFormat
from reactune.tools.tool import Tool

_MOVE = re.compile(LINE_START + label("(?P<request>request|action)|final answer|answer"), re.I | re.M)
_PAUSE = re.compile(r"(?:^[ \t*`]{0,12}|(?<= ))PAUSE[*`.]{0,4}[ \t]*+$", re.M)
_RESULT = re.compile(LINE_START + label("result|observation"), re.I | re.M)
_NEXT_TURN = re.compile(LINE_START + label("thought|request|question"), re.I | re.M)
_PIECE_OF_PAUSE = re.compile(r"\nP(?:A|AU|AUS)?\s*\Z")
_CALL = re.compile(r"\s*+[`*]*+([^\W\d][\w.-]*+)[`*]*+[ \t]*+(?:[:\uff1a](.*)|\[(.*)\]\s*+|\s*+)", re.DOTALL)


class PauseFormat(TextFormat):
    rules = (
        "In each turn write one thought and one request, then PAUSE, and wait for the result:\n"
        "Thought: what to do next, and why\n"
        "Request: tool: input\n"
        "PAUSE\n"
        "When you know the answer, write your thought, then Answer: the answer"
    )
    how_to_act = "Reply with Request: tool: input, or with Answer:."
    call_label = "Request"
    observation_label = "Result"
    finish_openings = (f"{FINISH}:",)
    stop = ("\nPAUSE", "\nResult:")

    def signature(self, tool: Tool) -> str:
        return f"{tool.name}({', '.join(tool.parameters)})"

    def render_call(self, step: Step) -> str:
        if step.tool == FINISH:
            return f"Answer: {step.input_text}"
        return f"Request: {step.tool}: {step.input_text}".rstrip() + "\nPAUSE"

    def call_opening(self, thought: str, tool: str) -> str:
        return self.render_reply(Step(thought=thought, tool=tool, input="")).removesuffix("\nPAUSE")

    def parse(self, reply: str, *, cut_off: bool = False) -> Step:
        whole = without_reasoning(reply)
        own = before(_PAUSE, before(_RESULT, without_quotations(whole)))
        move, text = _MOVE.search(own), whole[: len(own)]
        following = move and _NEXT_TURN.search(text, move.end())
        rest = text[move.end() : following.start() if following else None] if move else ""
        cut_off = cut_off and text == whole and not following
        thought = clean_thought(text[: move.start()] if move else text)
        if move and not cut_off:
            if not move["request"] and (rest.strip() or not following):
                return Step(thought=thought, tool=FINISH, input=rest.strip())
            if move["request"] and (call := _CALL.fullmatch(_unwrapped(rest))):
                return Step(thought=thought, tool=call[1], input=(call[2] or call[3] or "").strip())
        return self.without_call(thought, text.strip(), cut_off=cut_off)

    def is_complete(self, reply: str) -> bool:
        text = without_reasoning(reply)
        return bool(_RESULT.search(text) or _PAUSE.search(text.rpartition("\n")[0]))


def _unwrapped(request: str) -> str:
    text = before(_PIECE_OF_PAUSE, request)
    text = (FENCE.sub("", text) if text.count("```") % 2 else text).strip()
    return text.strip("`") if text.startswith("`") and text.count("`") == 2 and text.endswith("`") else text

"""`Thought: ...`, then `Action: tool[input]`. Written one way, read in the many ways that models write it."""

import re

from reactune.core.records import FINISH, Step
from reactune.prompts.formats.labels import (
    FENCE,
    LINE_START,
    before,
    clean_thought,
    label,
    may_be_quoted,
    without_quotations,
    without_reasoning,
)
from reactune.prompts.formats.text import TextFormat
from reactune.tools.tool import Tool

_OBSERVATION = re.compile(LINE_START + label("observation|obs"), re.I | re.M)
_MOVE = re.compile(LINE_START + label("(?P<action>action|act)|final answer|answer"), re.I | re.M)
_STEP_LABEL = re.compile(LINE_START + label("thought|action|act|observation|obs"), re.I | re.M)
_ANY_LABEL = re.compile(LINE_START + label("thought|action|act|observation|obs|question"), re.I | re.M)
_ANSWER_LABEL = re.compile(r"[ \t*]{0,12}" + label("final answer"), re.I)
_INLINE_MOVE = re.compile(r"(?<=\s)\*{0,2}" + label("(?P<action>Action)|Final Answer"))
_INLINE_OBSERVATION = re.compile(r"(?<=\s)\*{0,2}" + label("Observation"))
_BARE_CALL = re.compile(r"^(?P<action>)(?=[ \t`]{0,12}[^\W\d][\w.-]{0,63}\[.*\][ \t`]*$)", re.M)
_CALL_THAT_ENDS_A_TURN = re.compile(r"[ \t`*]*+[\w.-]++\[.*\](?:[ \t`*.]*+$|[ \t*]++Observation)", re.M)
_INPUT_LABEL = re.compile(r"\s*+[*_]{0,2}" + label("action input"), re.I)
_BOLD = re.compile(r"\A(?:\*\*)?([^*]+)\*\*\.?\Z")
_TOOL_NAME = re.compile(r"\s*+(?:```\w*\n)?[\s`*]*+([^\W\d][\w.-]*+)[`*]*+[ \t]*+")
# LangChain allows such a name. Only the input's label tells it from a sentence.
_SPACED_NAME = re.compile(r"[ \t]*+[^\W\d][\w.-]*+(?: [\w.-]++){1,7}+(?=" + _INPUT_LABEL.pattern + ")", re.I)
_SECOND_CALL = re.compile(r"\w\[|" + label("Thought|Action|Observation"))
# Brackets inside a JSON object's strings close nothing.
_JSON_INPUT = re.compile(r'\[(\{(?:"(?:[^"\\\n]|\\.)*+"|[^"\[\]\n])*+)(?<=\})\][ \t]*+$', re.M)
_OPEN_STRING = re.compile(r'(?:[^"]|"(?:[^"\\]|\\.)*+")*+".*', re.S)
_STOP_PIECE = re.compile(r"\n[ \t*]{0,12}Obs(?:e|er|erv|erva|ervat|ervati|ervatio|ervation)?\s*\Z")


class ReactFormat(TextFormat):
    rules = (
        "In each turn write one thought and one action, then wait for the observation:\n"
        "Thought: what to do next, and why\n"
        "Action: tool[input]\n"
        "When you know the answer, use Action: finish[answer]"
    )
    how_to_act = "Reply with Action: tool[input], or Action: finish[answer]."
    finish_signature: str | None = f"{FINISH}[answer]"
    finish_openings: tuple[str, ...] = (f"{FINISH}[", f"{FINISH.title()}[", "Final Answer:")
    stop = ("\nObservation",)

    def signature(self, tool: Tool) -> str:
        return f"{tool.name}[{', '.join(tool.parameters)}]"

    def render_call(self, step: Step) -> str:
        return f"Action: {step.tool}[{step.input_text}]"

    def after_thought(self, thought: str) -> str:
        return f"Thought: {thought}\nAction:"

    def call_opening(self, thought: str, tool: str) -> str:
        return self.render_reply(Step(thought=thought, tool=tool, input="")).removesuffix("]").rstrip()

    def parse(self, reply: str, *, cut_off: bool = False) -> Step:
        whole = without_reasoning(reply)
        own = before(_OBSERVATION, without_quotations(whole))
        cut_off = cut_off and len(own) == len(whole)
        own = before(_STOP_PIECE, own)
        move, text = _find_move(own), whole[: len(own)]
        if move and (call := _read_call(move, text[move.end() :], cut_off)):
            return Step(thought=clean_thought(text[: move.start()]), tool=call[0], input=call[1])
        written = before(_INLINE_OBSERVATION, text)
        thought = clean_thought(text[: move.start()] if move else written)
        return self.without_call(thought, written.strip(), cut_off=cut_off)

    def is_complete(self, reply: str) -> bool:
        text = without_quotations(without_reasoning(reply))
        if _OBSERVATION.search(text):
            return True
        lines = text.rpartition("\n")[0]
        move = _MOVE.search(lines)
        if not move or may_be_quoted(text, move.start()):
            return False
        rest = lines[move.end() :]
        name = _TOOL_NAME.match(rest)
        closed = move["action"] and name and _balanced_end(rest[name.end() :]) is not None
        is_open_reply = name and name[1].lower() == FINISH and rest.startswith("[", name.end())
        return bool(closed or (not is_open_reply and _next_label(text[move.end() :])))


def _find_move(text: str) -> re.Match[str] | None:
    labelled = _MOVE.search(text)
    # Without a label at the start of a line, trust only what comes before an invented observation.
    trusted = before(_INLINE_OBSERVATION, text[: labelled.start()] if labelled else text)
    loose = _INLINE_MOVE.search(trusted) or _BARE_CALL.search(trusted)
    # A thought may mention a call in passing. One that ends its line is the move, and what follows is invented.
    return loose if loose and (not labelled or _CALL_THAT_ENDS_A_TURN.match(text, loose.end())) else labelled


def _next_label(rest: str) -> re.Match[str] | None:
    """Where the model went on past its move. An input's own text may have a line that starts with "Question:"."""
    name = _TOOL_NAME.match(rest)
    if not (name and rest.startswith("[", name.end())):
        return _ANY_LABEL.search(rest, 1)
    # A reply to the user may have any line, until its bracket closes.
    end = _balanced_end(rest[name.end() :]) if name[1].lower() == FINISH else None
    return _STEP_LABEL.search(rest, name.end() + (end or 0))


def _read_call(move: re.Match[str], rest: str, cut_off: bool) -> tuple[str, str] | None:
    answer_label = _ANSWER_LABEL.match(rest)
    rest = rest[answer_label.end() :] if answer_label else rest
    if following := _next_label(rest):
        rest, cut_off = rest[: following.start()], False
    if move["action"] and (spaced := _SPACED_NAME.match(rest)):
        rest = "_".join(spaced[0].split()) + rest[spaced.end() :]
    name = _TOOL_NAME.match(rest)
    after = rest[name.end() :] if name else ""
    if (answer_label or move["action"] is None) and not (name and name[1].lower() == FINISH and after.startswith("[")):
        unfenced = rest.removesuffix("\n").removesuffix("```") if rest.count("```") % 2 else rest
        is_answer = not cut_off and (unfenced.strip() or not following)
        return (FINISH, _BOLD.sub(r"\1", unfenced.strip())) if is_answer else None
    if not name:
        return None
    if after.startswith("["):
        text = _bracketed(after, cut_off)
        return None if text is None else (name[1], text)
    if input_label := _INPUT_LABEL.match(after):
        return None if cut_off else (name[1], _unquoted(FENCE.sub("", after[input_label.end() :]).strip()))
    line, newline, _ = after.partition("\n")
    line = line.rstrip("`*. \t")
    if cut_off and not newline:
        return None
    if line.startswith("(") and line.endswith(")"):
        return name[1], _unquoted(line[1:-1])
    return None if line else (name[1], "")


def _unquoted(text: str) -> str:
    return re.sub(r"""^(["'])([^"']*)\1$""", r"\2", text)


def _balanced_end(text: str) -> int | None:
    """Where the bracket that opens `text` closes."""
    if not text.startswith("["):
        return None
    depth = 0
    for bracket in re.finditer(r"[\[\]]", text):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return bracket.start()
    return None


def _bracketed(text: str, cut_off: bool) -> str | None:
    """The input of a call. Its own brackets need not balance, as in `finish[:-]]`."""
    if quoted := _JSON_INPUT.match(text):
        return quoted[1]
    end = _balanced_end(text)
    if end is None:
        closing = re.search(r"\][ \t`*.]*+$", text, re.M)
        return text[1 : closing.start()] if closing and not cut_off else None
    tail = text[end + 1 :].partition("\n")[0]
    if tail.count("]") > tail.count("[") and not _SECOND_CALL.search(tail):
        end += 1 + tail.rindex("]")
    if cut_off and "\n" not in text[end:] and _OPEN_STRING.fullmatch(text, 1, end):
        return None  # that bracket is a part of the string in which the reply was cut
    return text[1:end]

"""Finding the labelled parts of a reply, however a model decorates them."""

import re


def label(names: str) -> str:
    # "Act 2:", "**Thought:**", "**Thought**:"
    return rf"(?:{names})[ \t\xa0]?\d{{0,3}}[*_]{{0,2}}[ \t\xa0]?[:\uff1a](?:[*_]{{1,2}}(?!\w))?"


LINE_START = r"^[ \t>#*_`-]{0,12}(?:\d{1,2}\. [*_]{0,2})?"
_THOUGHT = re.compile(LINE_START + label("thought") + r"[ \t]*", re.I | re.M)
FENCE = re.compile(r"^[ \t]{0,12}```\w*[ \t]*$", re.M)
_FENCES = "```", "~~~"
_QUOTATION = re.compile(
    r"(?<=\n)[ \t]{0,12}(?:(`{3,}+|~{3,}+)[^\n`]*+\n(?:(?![ \t]{0,12}\1).*+\n)*+[ \t]{0,12}\1[`~]*+[ \t]*+$|>.*+)", re.M
)
_OBSERVED = re.compile(LINE_START + label("observation|obs|result"), re.I | re.M)
_REASONING_START = re.compile(r"^[ \t]{0,12}<(think|thinking|reasoning)>", re.M)
# Some templates open the block in the prompt, so that the reply holds only its end.
_REASONING_END = re.compile(r"</think>(?=[ \t]*(?:\n|$|\**(?:Thought|Action|Request|(?:Final )?Answer)))")
_ANY_MOVE = re.compile(LINE_START + label("action|act|request|final answer|answer"), re.I | re.M)


def before(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.search(text)
    return text[: found.start()] if found else text


def without_reasoning(reply: str) -> str:
    text = reply.replace("\r\n", "\n")
    opened = _REASONING_START.search(text)
    if opened and not _ANY_MOVE.search(text, 0, opened.start()):
        return text[: opened.start()] + text[opened.end() :].partition(f"</{opened[1]}>")[2]
    closed = _REASONING_END.search(text)
    return text[closed.end() :] if closed and not opened else text


def without_quotations(text: str) -> str:
    """Blanks, letter for letter, what a thought quotes in a code fence or after ">", if a move of its own follows."""
    blanked = _QUOTATION.sub(lambda quoted: re.sub(".", ".", quoted[0]), text)
    own = _ANY_MOVE.search(before(_OBSERVED, blanked))
    return blanked[: own.start()] + text[own.start() :] if own else text


def may_be_quoted(text: str, place: int) -> bool:
    """Whether what stands there is in a quotation that began after the reply did."""
    opening = text[:place].lstrip()
    return (
        not opening.startswith((*_FENCES, ">"))
        and bool(opening)
        and (any(opening.count(fence) % 2 for fence in _FENCES) or text.startswith(">", place))
    )


def clean_thought(text: str) -> str:
    """A fence that wraps the reply or its action goes. One within the thought stays, as a quotation."""
    is_wrapping = text.lstrip().startswith("```") or len(FENCE.findall(text)) % 2
    return _THOUGHT.sub("", FENCE.sub("", text) if is_wrapping else text).strip()

"""The input and output of a traced request. Tracing tools store them as the app's own library had them."""

from typing import Any

from reactune.logs.exchanges import Exchanges
from reactune.logs.labels import LogLayout
from reactune.logs.traces import usage
from reactune.logs.traces.spans import Span, decoded
from reactune.providers.charges import read_charge
from reactune.providers.replies import events_of, reply_turns


def fill_request(span: Span, given: Any) -> None:
    given = decoded(given)
    if isinstance(given, dict) and (found := Exchanges(LogLayout()).read(given)):
        given, span.tools = found[1].turns, found[1].tools or span.tools
    turns = given if isinstance(given, list) else []
    # LangChain sends a batch of one, and Langfuse lists its tools among the turns.
    turns = turns[0] if turns and isinstance(turns[0], list) else turns
    span.tools = [turn["content"] for turn in turns if _is_a_schema(turn)] or span.tools
    span.asked = [turn for turn in turns if not _is_a_schema(turn)]


def _is_a_schema(turn: Any) -> bool:
    is_tools = isinstance(turn, dict) and turn.get("role") == "tool" and not turn.get("tool_call_id")
    return (
        is_tools
        and isinstance(turn.get("content"), dict)
        and not {"function", "input_schema"}.isdisjoint(turn["content"])
    )


def fill_reply(span: Span, given: Any) -> None:
    value = decoded(given)
    if isinstance(value, dict) and value.get("generations"):
        first, span.charge = value["generations"][0], usage.of_langchain(value)
        first = first[0] if isinstance(first, list) else first
        value = first.get("message") or first.get("text")
    if events := events_of(value):
        span.replied, span.charge = reply_turns(events), read_charge(events)
    elif isinstance(value, dict) and not {"role", "type", "parts"}.isdisjoint(value):
        span.replied = [value]
    elif isinstance(value, list) and all(isinstance(turn, dict) for turn in value):
        span.replied = value
    elif isinstance(given, str) and given:
        span.replied = [{"role": "assistant", "content": value if isinstance(value, str) else given}]

"""The traces that the OpenAI Agents SDK exports."""

from collections.abc import Iterator

from reactune.logs.traces.payloads import fill_reply, fill_request
from reactune.logs.traces.spans import Span
from reactune.providers.charges import read_charge
from reactune.providers.raw_chat import Json

NAME = "OpenAI Agents SDK"


def fits(row: Json) -> bool:
    return row.get("object") in ("trace", "trace.span")


def read(row: Json) -> Iterator[Span]:
    if row["object"] == "trace":
        yield Span("trace", row["id"], session=row.get("group_id") or "")
        return
    data = row["span_data"]
    span = Span(
        row["id"], row["trace_id"], row.get("parent_id") or "", start=row.get("started_at"), end=row.get("ended_at")
    )
    if data["type"] in ("generation", "response"):
        span.tools = data.get("tools")
        fill_request(span, data.get("input"))
        fill_reply(span, data.get("output") or data.get("response"))
        span.charge = span.charge or read_charge([data])
        span.kind = "model" if span.asked else ""
    elif data["type"] in ("agent", "function"):
        span.kind, span.name = "agent" if data["type"] == "agent" else "tool", data["name"]
        span.arguments, span.result = data.get("input"), data.get("output")
        span.has_failed = bool(row.get("error"))
    yield span

"""Langfuse's traces with their observations, or its observations one to a row."""

from collections.abc import Iterator

from reactune.logs.traces import otel_genai, usage
from reactune.logs.traces.payloads import fill_reply, fill_request
from reactune.logs.traces.spans import Span, decoded
from reactune.providers.raw_chat import Json

NAME = "Langfuse"


def fits(row: Json) -> bool:
    is_observation = "type" in row and (
        {"traceId", "startTime"} <= set(row) or {"trace_id", "parent_observation_id"} <= set(row)
    )
    return is_observation or ("id" in (row.get("trace") or row) and isinstance(row.get("observations"), list))


def read(row: Json) -> Iterator[Span]:
    if "observations" not in row:
        yield _span(row)
        return
    trace = row.get("trace") or row
    scores = {
        one["name"]: one.get("stringValue") or one.get("value")
        for one in trace.get("scores") or ()
        if isinstance(one, dict)
    }
    yield Span("trace", trace["id"], session=trace.get("sessionId") or "", scores=scores)
    yield from (_span({"traceId": trace["id"]} | one) for one in row["observations"] if isinstance(one, dict))


def _span(one: Json) -> Span:
    parent = one.get("parentObservationId") or one.get("parent_observation_id") or ""
    span = Span(
        one["id"], one.get("traceId") or one["trace_id"], parent, start=one.get("startTime") or one.get("start_time")
    )
    if isinstance(metadata := decoded(one.get("metadata")), dict):
        otel_genai.fill(span, metadata.get("attributes") or {})
    span.kind, span.has_failed = "", one.get("level") == "ERROR"
    span.session = str(one.get("sessionId") or one.get("session_id") or span.session)
    if one["type"] == "GENERATION":
        fill_request(span, one.get("input"))
        fill_reply(span, one.get("output"))
        span.charge = usage.of_langfuse(one) or span.charge
        span.kind = "model" if span.asked else ""
    elif one["type"] in ("AGENT", "TOOL"):
        span.kind, span.name = one["type"].lower(), span.name or one.get("name") or ""
        span.arguments, span.result = one.get("input"), one.get("output")
    return span

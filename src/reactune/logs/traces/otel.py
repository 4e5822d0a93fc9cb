"""OpenTelemetry's spans and log records: OTLP's JSON, Tempo's batches, Phoenix's exports, or one to a row."""

from collections.abc import Iterator
from typing import Any

from reactune.logs.traces import openinference, otel_events, otel_genai, usage
from reactune.logs.traces.attributes import flattened
from reactune.logs.traces.spans import Span
from reactune.providers.raw_chat import Json

NAME = "OpenTelemetry"
_CONTAINERS = (
    *(
        "resourceSpans",
        "resource_spans",
        "batches",
        "scopeSpans",
        "scope_spans",
        "instrumentationLibrarySpans",
        "spans",
    ),
    *("resourceLogs", "resource_logs", "scopeLogs", "scope_logs", "logRecords", "log_records"),
)
_DETAILS = "gen_ai.client.inference.operation.details"
_KIND = "openinference.span.kind"


def fits(row: Json) -> bool:
    is_span = not {"attributes", "body"}.isdisjoint(row) and not {"spanId", "span_id", "context"}.isdisjoint(row)
    return is_span or "context.span_id" in row or any(isinstance(row.get(name), list) for name in _CONTAINERS)


def read(row: Json) -> Iterator[Span]:
    if lists := [row[name] for name in _CONTAINERS if name in row]:
        for inner in lists[0]:
            yield from read(inner)
        return
    ids = row | (row.get("context") or {})
    # In a table of Phoenix's, each attribute is a column.
    columns = {key.removeprefix("attributes."): one for key, one in row.items() if key.startswith("attributes.")}
    attributes = _pairs(row.get("attributes") or {}) | columns
    span = Span(
        _first(ids, "spanId", "span_id", "context.span_id"),
        _first(ids, "traceId", "trace_id", "context.trace_id"),
        _first(ids, "parentSpanId", "parent_span_id", "parent_id"),
    )
    if event := _first(row | attributes, "eventName", "event_name", "event.name"):
        _fill_from_log_record(span, event, row, attributes)
    else:
        _fill_from_span(span, row, attributes)
    if span.id:
        yield span


def _fill_from_span(span: Span, row: Json, attributes: Json) -> None:
    span.start = _first(row, "startTimeUnixNano", "start_time_unix_nano", "start_time")
    span.end = _first(row, "endTimeUnixNano", "end_time_unix_nano", "end_time")
    status = _first(row | (row["status"] if isinstance(row.get("status"), dict) else {}), "code", "status_code")
    span.has_failed = status == "2" or status.endswith("ERROR")
    events = [(one.get("name"), _pairs(one.get("attributes") or {})) for one in row.get("events") or ()]
    for name, own in events:
        attributes |= own if name == _DETAILS else {}
    flat = flattened(attributes)
    span.charge = usage.of_attributes(flat)
    kind = flat.get(_KIND) or _first(row, "span_kind", "spanKind").upper()
    if (_KIND in flat or kind in openinference.KINDS) and "gen_ai.input.messages" not in attributes:
        openinference.fill(span, flat | {_KIND: kind})
        return
    otel_genai.fill(span, attributes)
    if not span.asked and otel_genai.is_request(attributes):
        for name, own in events:
            asked, replied = otel_events.read(name, None, own)
            span.asked += asked
            span.replied += replied
        span.kind = "model" if span.asked else ""


def _fill_from_log_record(span: Span, event: str, row: Json, attributes: Json) -> None:
    span.start = _first(row, "timeUnixNano", "time_unix_nano", "observedTimeUnixNano", "timestamp")
    if event == _DETAILS:  # it holds a whole request, and so needs no span
        span.id, span.trace = span.id or span.start, span.trace or span.start
        otel_genai.fill(span, attributes)
        span.charge = usage.of_attributes(attributes)
        return
    body = row.get("body")
    if isinstance(body, dict) and len(body) == 1 and next(iter(body)).lower().endswith("value"):
        body = _value(body)
    span.asked_in_logs, span.replied_in_logs = otel_events.read(event, body, attributes)


def _first(fields: Json, *names: str) -> str:
    return next((str(fields[name]) for name in names if fields.get(name)), "")


def _pairs(given: Any) -> Json:
    return given if isinstance(given, dict) else {one["key"]: _value(one.get("value") or {}) for one in given}


def _value(typed: Json) -> Any:
    for kind, value in typed.items():
        if kind.startswith("array"):
            return list(map(_value, value.get("values", ())))
        return _pairs(value.get("values", ())) if kind.startswith("kvlist") else value
    return None

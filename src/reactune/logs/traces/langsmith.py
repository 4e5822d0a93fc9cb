"""LangSmith's runs: whole, nested, or as the `post` and `patch` that its client sends."""

from collections.abc import Iterator

from reactune.logs.traces.payloads import fill_reply, fill_request
from reactune.logs.traces.spans import Span
from reactune.providers.raw_chat import Json

NAME = "LangSmith"


def fits(row: Json) -> bool:
    return "id" in row and not {"run_type", "dotted_order"}.isdisjoint(row)


def read(row: Json) -> Iterator[Span]:
    extra, kind = row.get("extra") or {}, row.get("run_type")
    metadata = extra.get("metadata") or {}
    span = Span(
        row["id"], row.get("trace_id") or row["id"], row.get("parent_run_id") or "", start=row.get("start_time") or ""
    )
    # Its own `session_id` is the project's.
    span.session = str(metadata.get("thread_id") or metadata.get("session_id") or metadata.get("conversation_id") or "")
    if not span.parent:
        span.scores = {name: one.get("avg") for name, one in (row.get("feedback_stats") or {}).items()}
    if kind == "llm":
        span.tools, span.name = (extra.get("invocation_params") or {}).get("tools"), metadata.get("lc_agent_name") or ""
        fill_request(span, row.get("inputs"))
    if kind in ("llm", None):  # a patch does not say what it ends
        fill_reply(span, row.get("outputs"))
    span.kind = "model" if span.asked else "tool" if kind == "tool" else ""
    yield span
    for child in row.get("child_runs") or ():
        yield from read({"trace_id": span.trace, "parent_run_id": span.id} | child)

"""The `gen_ai.*` attributes of a span, in their present form or their first, and those of Google's ADK."""

from typing import Any

from reactune.logs.traces.attributes import listed
from reactune.logs.traces.spans import Span, decoded
from reactune.providers import gemini
from reactune.providers.raw_chat import Json

_ADK = "gcp.vertex.agent"
_REQUESTS = ("chat", "chat.completions", "text_completion", "generate_content")


def fill(span: Span, attributes: Json) -> None:
    def get(*names: str) -> Any:
        return next((attributes[name] for name in names if attributes.get(name)), None)

    span.name, span.session = get("gen_ai.agent.name") or "", str(get("gen_ai.conversation.id", "session.id") or "")
    span.tools = decoded(get("gen_ai.tool.definitions")) or listed(attributes, "llm.request.functions")
    system = decoded(get("gen_ai.system_instructions"))
    span.system = "\n".join(part["content"] for part in system) if isinstance(system, list) else system
    span.asked = decoded(get("gen_ai.input.messages")) or list(map(_turn, listed(attributes, "gen_ai.prompt")))
    replied = decoded(get("gen_ai.output.messages")) or list(map(_turn, listed(attributes, "gen_ai.completion")))[:1]
    span.replied = [{"role": "assistant"} | turn for turn in replied]
    if isinstance(request := decoded(get(f"{_ADK}.llm_request")), dict) and request.get("contents"):
        span.asked, span.tools = gemini.read_request(request)
        span.replied = gemini.read_reply([decoded(get(f"{_ADK}.llm_response")) or {}])
    match get("gen_ai.operation.name"):
        case "execute_tool":
            span.kind, span.name, span.call_id = "tool", get("gen_ai.tool.name") or "", get("gen_ai.tool.call.id") or ""
            span.arguments = get("gen_ai.tool.call.arguments", f"{_ADK}.tool_call_args")
            span.result = get("gen_ai.tool.call.result", f"{_ADK}.tool_response")
        case "invoke_agent":
            span.kind = "agent"
        case _ if span.asked:
            span.kind = "model"
            _forget_stray_ids(span.asked)


def is_request(attributes: Json) -> bool:
    """A span around a request may repeat its events."""
    operation = attributes.get("gen_ai.operation.name")
    return operation in _REQUESTS or (operation is None and "gen_ai.request.model" in attributes)


def _turn(flat: Json) -> Json:
    calls = listed(flat, "tool_calls")
    is_cut = flat.get("finish_reason") in ("length", "content_filter")
    return {name: flat[name] for name in ("role", "content", "tool_call_id") if name in flat} | {
        "tool_calls": calls,
        "weight": int(not is_cut),
    }


def _forget_stray_ids(turns: list[Json]) -> None:
    """One instrumentation gives a call its item's id, and the result the call's. Results are then matched in order."""
    parts = [part for turn in turns for part in turn.get("parts") or ()]
    called = {part.get("id") for part in parts if part.get("type") == "tool_call"}
    for part in parts:
        if called and part.get("type") == "tool_call_response" and part.get("id") not in called:
            part["id"] = None

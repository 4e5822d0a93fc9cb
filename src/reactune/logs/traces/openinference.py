"""The attributes of a span under OpenInference, as Phoenix and Arize store them."""

from reactune.logs.traces.attributes import listed
from reactune.logs.traces.spans import Kind, Span, decoded
from reactune.providers.raw_chat import Json

KINDS: dict[str, Kind] = {"LLM": "model", "TOOL": "tool", "AGENT": "agent"}


def fill(span: Span, attributes: Json) -> None:
    kind = attributes["openinference.span.kind"]
    span.asked = list(map(_turn, listed(attributes, "llm.input_messages")))
    span.replied = list(map(_turn, listed(attributes, "llm.output_messages")))
    span.kind = "" if kind == "LLM" and not span.asked else KINDS.get(kind, "")
    span.tools = [decoded(one.get("tool.json_schema")) for one in listed(attributes, "llm.tools")]
    span.name = attributes.get("tool.name" if kind == "TOOL" else "agent.name") or ""
    span.session, span.call_id = str(attributes.get("session.id") or ""), attributes.get("tool.id") or ""
    span.arguments, span.result = attributes.get("input.value"), attributes.get("output.value")
    if kind == "AGENT" and not span.asked and span.arguments:
        span.asked = [{"role": "user", "content": span.arguments}]


def _turn(flat: Json) -> Json:
    texts = [flat.get("message.content"), *(one[""] for one in listed(flat, "message.content"))]
    for part in listed(flat, "message.contents"):
        if part.get("message_content.type", "text") not in ("text", "tool_use", "reasoning"):
            return {"role": flat.get("message.role"), "content": [{"type": part["message_content.type"]}]}
        if part.get("message_content.type") != "reasoning":
            texts.append(part.get("message_content.text"))
    calls = [
        {
            "id": one.get("tool_call.id"),
            "name": one.get("tool_call.function.name"),
            "arguments": one.get("tool_call.function.arguments"),
        }
        for one in listed(flat, "message.tool_calls")
    ]
    return {
        "role": flat.get("message.role"),
        "content": "\n".join(filter(None, texts)),
        "tool_calls": calls,
        "tool_call_id": flat.get("message.tool_call_id"),
    }

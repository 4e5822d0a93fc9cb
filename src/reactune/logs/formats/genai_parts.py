"""Messages as OpenTelemetry's GenAI conventions write them: a role, and typed parts."""

from reactune.core.text import from_json
from reactune.providers.raw_chat import Json, NotText, call_turn, result_turn


def is_turn(turn: Json) -> bool:
    parts = turn.get("parts")
    return isinstance(parts, list) and any(isinstance(part, dict) and "type" in part for part in parts)


def as_openai(turn: Json) -> list[Json]:
    texts, thoughts, calls, results = [], [], [], []
    for part in turn["parts"]:
        match part["type"]:
            case "text":
                texts.append(part.get("content") or part.get("text") or "")
            case "reasoning" | "thinking":
                thoughts.append(part.get("content") or "")
            case "tool_call":
                calls += call_turn(part.get("id"), part["name"], part.get("arguments"))["tool_calls"]
            case "tool_call_response":
                given = part.get("response", part.get("result"))
                result = from_json(given) if isinstance(given, str) else given
                is_wrapped = (
                    isinstance(result, dict) and result.get("type") == "function_result"
                )  # by Microsoft's agents
                results.append(result_turn(part.get("id"), result.get("result") if is_wrapped else given))
            case _:
                raise NotText
    own = {"role": turn["role"], "content": "\n".join(texts), "reasoning": "\n".join(thoughts), "tool_calls": calls}
    is_whole = turn.get("finish_reason") not in ("length", "content_filter", "error")
    return results + ([own | {"weight": int(is_whole)}] if texts or calls else [])

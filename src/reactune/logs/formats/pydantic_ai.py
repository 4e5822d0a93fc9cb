"""pydantic-ai's messages, as `all_messages_json` writes them."""

from reactune.providers.raw_chat import Json, call_turn, result_turn


def is_turn(turn: Json) -> bool:
    return turn.get("kind") in ("request", "response") and isinstance(turn.get("parts"), list)


def as_openai(turn: Json) -> list[Json]:
    return _reply(turn) if turn["kind"] == "response" else _request(turn)


def _request(turn: Json) -> list[Json]:
    turns = [{"role": "system", "content": turn.get("instructions"), "is_repeated": True}]
    for part in turn["parts"]:
        kind, content = part["part_kind"], part.get("content")
        if part.get("tool_name"):
            has_failed = kind == "retry-prompt" or part.get("outcome", "success") != "success"
            turns.append(result_turn(part.get("tool_call_id"), content, is_error=has_failed))
        else:
            role = "system" if kind == "system-prompt" else "user"
            turns.append({"role": role, "content": str(content) if kind == "retry-prompt" else content})
    return turns


def _reply(turn: Json) -> list[Json]:
    def parts(kind: str) -> list[Json]:
        return [part for part in turn["parts"] if part["part_kind"] == kind]

    if any(part["part_kind"] not in ("text", "thinking", "tool-call") for part in turn["parts"]):
        raise ValueError("a turn holds a file, or the use of a provider's own tool")
    calls = [call_turn(one.get("tool_call_id"), one["tool_name"], one.get("args")) for one in parts("tool-call")]
    reply = {
        "role": "assistant",
        "content": "\n".join(part["content"] for part in parts("text")),
        "reasoning": "\n".join(part["content"] for part in parts("thinking")),
        "tool_calls": [one["tool_calls"][0] for one in calls],
        "weight": int(turn.get("finish_reason") not in ("length", "content_filter", "error")),
    }
    return [reply]

"""Events as OpenHands writes them: each is an action or an observation, and names its source."""

from collections.abc import Iterable
from typing import Any

from reactune.providers.raw_chat import Json, call_turn, result_turn

NAME = "action and observation events"
# The controller's own, which the model neither wrote nor got as a result.
_BOOKKEEPING = ("null", "recall", "change_agent_state", "agent_state_changed", "condensation")
_FAILURES = ("error", "user_rejected")


def is_turn(event: Json) -> bool:
    return "source" in event and isinstance(event.get("action") or event.get("observation"), str)


def tools(events: Iterable[Json]) -> Any:
    return next((one["args"].get("tools") for one in events if one.get("action") == "system"), None)


def as_openai(event: Json) -> list[Json]:
    kind, native = event.get("action") or event["observation"], event.get("tool_call_metadata") or {}
    arguments, call_id = dict(event.get("args") or {}), native.get("tool_call_id")
    if kind in _BOOKKEEPING:
        return []
    if kind in ("message", "system"):
        role = "system" if kind == "system" else "assistant" if event["source"] == "agent" else "user"
        return [{"role": role, "content": arguments.get("content")}]
    if event["source"] == "user":  # a command that the user ran, or its output
        return []
    if not event.get("action"):
        has_cause = bool(call_id) or event.get("cause") is not None
        return [result_turn(call_id, event.get("content"), is_error=kind in _FAILURES)] if has_cause else []
    thought = arguments.pop("thought", "")
    if kind == "finish":
        said = arguments.get("final_thought") or (arguments.get("outputs") or {}).get("content")
        return [{"role": "assistant", "content": said or event.get("message"), "thought": thought}]
    return [call_turn(call_id, *(_as_written(native) or (kind, arguments))) | {"content": thought}]


def _as_written(native: Json) -> tuple[str, Any] | None:
    """The model's own call, which the action is only made from."""
    for choice in (native.get("model_response") or {}).get("choices") or ():
        for call in choice["message"].get("tool_calls") or ():
            if call["id"] == native.get("tool_call_id"):
                return call["function"]["name"], call["function"]["arguments"]
    return None

"""Gemini's Interactions API, whose requests and responses are lists of steps."""

from collections import defaultdict
from itertools import groupby
from typing import Any

from reactune.providers.content_parts import text_of
from reactune.providers.raw_chat import Json, call_turn, result_turn

ROUTE = "/interactions"
_ROLES = {"user_input": "user", "system_input": "system", "model_output": "assistant"}
_STEPS = (*_ROLES, "thought", "function_result")
_PARTS = ("text", "image", "audio", "video", "document")


def is_reply(row: Any) -> bool:
    match row:
        case {"event_type": "interaction.created" | "interaction.completed", "interaction": dict()}:
            return True
        case {"event_type": "step.start" | "step.delta", "index": int()}:
            return True
        case {"status": str(), "steps": [*_, {"type": "model_output" | "function_call" | "thought"}]}:
            return True
    return False


def is_request(request: Json, events: list[Json]) -> bool:
    """One with only a text as its input is known by its response, as it could be for OpenAI's Responses."""
    given = request.get("input")
    has_steps = isinstance(given, list) and any(isinstance(one, dict) and one.get("type") in _STEPS for one in given)
    return "input" in request and (has_steps or any(map(is_reply, events)))


def read_input(given: Any) -> list[Json]:
    """A text, one part, a list of parts or a list of steps, as turns."""
    listed = [{"type": "text", "text": given}] if isinstance(given, str) else given
    turns: list[Json] = []
    for are_parts, run in groupby(listed if isinstance(listed, list) else [listed], lambda one: one["type"] in _PARTS):
        alike = list(run)
        turns += [{"role": "user", "content": alike}] if are_parts else map(_as_turn, alike)
    return turns


def _as_turn(step: Json) -> Json:
    match step["type"]:
        case "thought":
            return {"role": "assistant", "reasoning": text_of(step.get("summary") or [], "text")}
        case "function_call":
            return call_turn(step.get("id"), step["name"], step.get("arguments"))
        case "function_result":
            return result_turn(step.get("call_id"), step.get("result"), is_error=step.get("is_error") is True)
        case kind if kind in _ROLES:
            return {"role": _ROLES[kind], "content": step.get("content") or ""}
    raise ValueError(f"the model saw a {step['type']} on its provider's side, which the log does not hold")


def read_reply(events: list[Json]) -> list[Json]:
    """Of a stream, or of one whole response."""
    bodies = [event.get("interaction", event) for event in events]
    last: Json = next((body for body in reversed(bodies) if "status" in body), {})
    steps = _streamed_steps(events) or last.get("steps") or []
    # A response that was fetched again begins with its input.
    inputs = [number for number, step in enumerate(steps, 1) if step["type"] in ("user_input", "function_result")]
    own = steps[max(inputs, default=0) :]
    is_whole = last.get("status") in ("completed", "requires_action") and not any(step.get("error") for step in own)
    return [_as_turn(step) | {"weight": int(is_whole)} for step in own]


def _streamed_steps(events: list[Json]) -> list[Json]:
    steps = {event["index"]: dict(event["step"]) for event in events if event.get("event_type") == "step.start"}
    deltas: defaultdict[int, list[Json]] = defaultdict(list)
    for event in events:
        if event.get("event_type") == "step.delta":
            deltas[event["index"]].append(event["delta"])
    for index, own in deltas.items():
        step = steps[index]
        if step["type"] == "function_call":
            step["arguments"] = "".join(one.get("arguments") or "" for one in own) or step.get("arguments")
        elif step["type"] == "thought":
            step["summary"] = [*(step.get("summary") or ()), *(one["content"] for one in own if one.get("content"))]
        else:
            parts = [one for one in (*(step.get("content") or ()), *own) if one["type"] in _PARTS]
            step["content"] = text_of(parts, "text") if all(one["type"] == "text" for one in parts) else parts
    return list(steps.values())

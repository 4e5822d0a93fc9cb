"""Records that hold one chat, and keep its turns or its tools under keys of their own.

Each function gives the name of its format and the usual fields, or None for a record of another shape.
"""

from typing import Any

from reactune.core.text import from_json
from reactune.logs.formats import action_events
from reactune.logs.turns import is_turn
from reactune.providers.raw_chat import Json

Found = tuple[str, Json] | None


def with_usual_fields(record: Json) -> tuple[str | None, Json]:
    """The record's keys are in lower case."""
    if record.get("tool_defs") and not record.get("tools"):
        record = record | {"tools": record["tool_defs"]}
    for read in _converse, _prompt_and_completion, _ai_sdk, _events:
        if found := read(record):
            return found[0], record | found[1]
    return None, record


def _prompt_and_completion(record: Json) -> Found:
    """As TRL and verifiers write them."""
    prompt, completion = _turns(record.get("prompt")), _turns(record.get("completion"))
    if record.get("messages") or not completion:
        return None
    # Only the completion is what the record teaches.
    asked = [turn | {"weight": 0} for turn in prompt] or [{"role": "user", "content": record.get("prompt")}]
    return "prompts and completions", {"messages": [*asked, *completion]}


def _converse(record: Json) -> Found:
    """Amazon Bedrock's Converse API: a request, alone or with its response, or an entry of its invocation log."""
    request = _at(record, "input", "inputBodyJson") or _at(record, "request") or record
    response = _at(record, "output", "outputBodyJson") or _at(record, "response") or record
    offered, reply = _at(request, "toolConfig", "tools"), _at(response, "output", "message")
    if not ((offered or reply) and isinstance(messages := _at(request, "messages"), list)):
        return None
    specs = [tool["toolSpec"] for tool in offered or () if "toolSpec" in tool]
    is_whole = _at(response, "stopReason") in (None, "end_turn", "tool_use", "stop_sequence")
    return "Bedrock Converse", {
        "messages": [*messages, reply | {"weight": int(is_whole)}] if reply else messages,
        "system": _at(request, "system"),
        "tools": [spec | {"parameters": _at(spec, "inputSchema", "json")} for spec in specs],
    }


def _ai_sdk(record: Json) -> Found:
    """The arguments and the result of `generateText`, in Vercel's AI SDK."""
    given, said = record.get("input"), _at(record, "output", "response", "messages")
    if record.get("messages") or not (isinstance(given, dict) and isinstance(said, list)):
        return None
    prompt, offered = given.get("messages") or given.get("prompt"), given.get("tools") or []
    asked = prompt if isinstance(prompt, list) else [{"role": "user", "content": prompt}]
    tools = [tool | {"name": name} for name, tool in offered.items()] if isinstance(offered, dict) else offered
    schemas = [tool.get("inputSchema") or tool.get("parameters") for tool in tools]
    schemas = [_at(schema, "jsonSchema") or schema for schema in schemas]
    # A Zod schema is logged as whatever its object held. The calls then tell more.
    has_schemas = all(isinstance(_at(schema, "properties"), dict) for schema in schemas)
    described = [tool | {"parameters": schema} for tool, schema in zip(tools, schemas, strict=True)]
    return "Vercel's AI SDK", {
        "messages": [*asked, *said],
        "system": given.get("system") or given.get("instructions"),
        "tools": described if has_schemas else None,
    }


def _events(record: Json) -> Found:
    """An entry of OpenHands' `output.jsonl`, or a bare list of its events."""
    events = _turns(record.get("messages") or record.get("history"))
    if not (events and action_events.is_turn(events[0])):
        return None
    outcome = _at(record, "report", "resolved")
    fields = {"messages": events, "tools": action_events.tools(events), "resolved": outcome}
    return action_events.NAME, {name: value for name, value in fields.items() if value is not None}


def _turns(value: Any) -> list[Json]:
    listed = from_json(value) if isinstance(value, str) else value
    return listed if isinstance(listed, list) and listed and is_turn(listed[0]) else []


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key, value.get(key.lower())) if isinstance(value, dict) else None
    return value

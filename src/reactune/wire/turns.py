"""One record of an OpenAI, ShareGPT or Alpaca log, as chat turns. What cannot be read raises `ValueError`."""

import json
import re
from typing import Any

from reactune.core.messages import Message, exchange
from reactune.core.records import with_plain_keys
from reactune.core.text import from_json
from reactune.prompts.call_text import find_calls
from reactune.wire.openai_chat import read_call

_ROLES = {
    "system": ("system", "developer"),
    "user": ("user", "human"),
    "assistant": ("assistant", "gpt", "ai", "model", "function_call"),
    "tool": ("tool", "function", "observation", "function_response"),
}
_TOOL_RESPONSE = re.compile(r"<tool_response>")


def record_turns(record: dict[str, Any]) -> list[Message]:
    request = next((one for key in ("request", "body") if isinstance(one := record.get(key), dict)), record)
    listed = request.get("messages", request.get("conversations"))
    if listed is None and "instruction" in record:
        return _alpaca(record)
    listed = from_json(listed) if isinstance(listed, str) else listed
    if not isinstance(listed, list):
        raise ValueError("has no list of 'messages' or 'conversations', and no 'instruction'")
    try:
        return [turn for given in (*listed, *_response(record)) for turn in _turns(with_plain_keys(given))]
    except (AttributeError, LookupError, TypeError):
        raise ValueError("a turn is not laid out as OpenAI's or ShareGPT's are") from None


def _response(record: dict[str, Any]) -> list[Any]:
    response = record.get("response") or record
    if isinstance(response, str):
        return [{"role": "assistant", "content": response}]
    return [choice["message"] for choice in response.get("body", response).get("choices", [])[:1]]


def _alpaca(record: dict[str, Any]) -> list[Message]:
    question = "\n".join(filter(None, (_text(record.get(key)) for key in ("instruction", "input"))))
    try:
        earlier = [turn for asked, said in record.get("history") or () for turn in exchange(_text(asked), _text(said))]
    except TypeError:
        raise ValueError("'history' is not a list of pairs") from None
    system = Message(role="system", content=_text(record.get("system")))
    return [system, *earlier, *exchange(question, _text(record.get("output")))]


def _turns(given: dict[str, Any]) -> list[Message]:
    speaker = str(given.get("role", given.get("from"))).strip().lower()
    role = next((role for role, names in _ROLES.items() if speaker in names), None)
    if role is None:
        raise ValueError("a turn has an unknown role")
    content = given.get("content", given.get("value"))
    if role == "tool":
        text = _text(content) if _is_text(content) else json.dumps(content, ensure_ascii=False)
        results = [part.partition("</tool_response>")[0].strip() for part in _TOOL_RESPONSE.split(text)[1:]] or [text]
        return [Message(role="tool", content=one, call_id=str(given.get("tool_call_id") or "")) for one in results]
    text = _text(content)
    if speaker == "function_call" or (role == "assistant" and "<tool_call>" in text):
        text, calls = find_calls(text)
    else:
        calls = [read_call(one["function"], one.get("id")) for one in given.get("tool_calls") or ()]
        calls += [read_call(given["function_call"], None)] if given.get("function_call") else []
    return [Message.model_validate({"role": role, "content": text, "calls": calls})]


def _is_text(content: Any) -> bool:
    in_parts = isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content)
    return content is None or isinstance(content, str) or (in_parts and bool(content))


def _text(content: Any) -> str:
    if not _is_text(content):
        raise ValueError("a turn holds something other than text")
    return ("\n".join(str(part["text"]) for part in content) if isinstance(content, list) else content or "").strip()

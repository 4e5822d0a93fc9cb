"""A record that holds a chat, or a request to a provider and perhaps its response."""

from collections.abc import MutableMapping
from typing import Any

from reactune.core.spool import Spool
from reactune.core.text import from_json
from reactune.logs.formats import alpaca
from reactune.logs.labels import LogLayout
from reactune.providers import gemini, gemini_interactions
from reactune.providers.charges import read_charge
from reactune.providers.raw_chat import Json, RawChat, system_turns
from reactune.providers.replies import events_of, reply_id, reply_turns
from reactune.providers.responses_items import is_reference, resolved

_MESSAGE_KEYS = ("messages", "conversations", "conversation", "traj", "trajectory")
_NOT_HELD = "it goes on from what its provider had stored, which no earlier record holds"
_REQUEST_KEYS = ("request", "body", "responses_create_params")


def holds_a_request(record: Json, layout: LogLayout) -> bool:
    keys = (*_REQUEST_KEYS, "contents", "input", "instruction")
    return not set(keys).isdisjoint(record) or layout.find(record, "messages", _MESSAGE_KEYS)[1] is not None


class Exchanges:
    """Of one file. A request may go on from an earlier response, or name an item of one, and hold only what is new."""

    def __init__(self, layout: LogLayout, *, on_disk: bool = False) -> None:
        self._layout = layout
        self._by_response: MutableMapping[str, tuple[str | None, list[Any]]] = Spool() if on_disk else {}
        self._items: MutableMapping[str, Json] = Spool() if on_disk else {}

    def read(self, record: Json) -> tuple[str, RawChat] | None:
        """The name of its format, and its chat. None if it has no list of turns."""
        inner = (_decoded(record.get(name)) for name in _REQUEST_KEYS if "messages" not in record)
        request = next((one for one in inner if isinstance(one, dict)), record)
        response = record.get("response") or record
        events = events_of(response)
        reply = (
            reply_turns(events)
            if events or not isinstance(response, str)
            else [{"role": "assistant", "content": response}]
        )
        find = self._layout.find
        tools = find(request, "tools", ("tools", "functions", "model_parameters.tools"))[1]
        if isinstance(listed := _decoded(find(request, "messages", _MESSAGE_KEYS)[1]), list):
            turns = [*system_turns(find(request, "system_prompt", ("system", "system_prompt"))[1]), *listed, *reply]
            is_anthropics = "input_schema" in str(tools) or any("message" in str(one.get("type")) for one in events[:1])
            name = "LiteLLM" if "litellm_call_id" in record else "Anthropic Messages" if is_anthropics else "chats"
        elif "instruction" in record:
            name, turns = "Alpaca", alpaca.as_openai(record)
        elif "contents" in request:
            asked, tools = gemini.read_request(request)
            name, turns = "Gemini", [*asked, *reply]
        elif gemini_interactions.is_request(request, events):
            new = [*gemini_interactions.read_input(request["input"]), *reply]
            said = self._going_on(request.get("previous_interaction_id"), new, reply_id(events))
            name, turns = "Gemini", [*system_turns(request.get("system_instruction")), *said]
        elif isinstance(request.get("input"), list) or (isinstance(request.get("input"), str) and events):
            name = "recorded requests" if "recorded_as" in record else "OpenAI Responses"
            turns = self._responses_turns(request, reply, reply_id(events))
        else:
            return None
        named = [reply_id(events), *(record.get(key) for key in ("id", "trace_id", "request_id", "custom_id"))]
        ids = [str(one) for one in named if one]
        return name, RawChat(turns, tools, record, ids=ids, is_request=bool(events), charge=read_charge(events))

    def _responses_turns(self, request: Json, reply: list[Json], own_id: str) -> list[Any]:
        if request.get("conversation"):
            raise ValueError(_NOT_HELD)
        given = request["input"]
        new = [*([{"role": "user", "content": given}] if isinstance(given, str) else given), *reply]
        for item in new:
            name = item.get("id") if isinstance(item, dict) else None
            if isinstance(name, str) and not is_reference(item):
                self._items[name] = item
        said = self._going_on(request.get("previous_response_id"), resolved(new, self._items), own_id)
        return [*system_turns(request.get("instructions")), *said]

    def _going_on(self, before: str | None, new: list[Any], own_id: str) -> list[Any]:
        """All the turns up to the response `before`, and then the new ones."""
        if before and before not in self._by_response:
            raise ValueError(_NOT_HELD)
        if own_id and own_id not in self._by_response:
            self._by_response[own_id] = before, new
        parts = [new]
        while before:
            before, earlier = self._by_response[before]
            parts.append(earlier)
        return [turn for part in reversed(parts) for turn in part]


def _decoded(value: Any) -> Any:
    return from_json(value) if isinstance(value, str) else value

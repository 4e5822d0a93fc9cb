"""What a caller of the Responses API may name by its id in a later request. Each caller sees only its own."""

from typing import Any

from reactune.providers.raw_chat import Json
from reactune.providers.responses_items import is_reference, resolved
from reactune.server.api.protocol import OURS
from reactune.server.guard import Refusal

# An app names only its last response, but every item of its conversation.
_ITEMS_PER_RESPONSE = 32


class _Latest:
    """Only the event loop adds to it. Any thread may read it."""

    def __init__(self, most: int) -> None:
        self._most, self._values = most, dict[tuple[str, str], Any]()

    def add(self, caller: str, name: str, value: Any) -> None:
        self._values[caller, name] = value
        if len(self._values) > self._most:
            del self._values[next(iter(self._values))]

    def get(self, caller: str, name: str) -> Any:
        return self._values.get((caller, name))


class StoredResponses:
    def __init__(self, most: int) -> None:
        self._responses, self._items = _Latest(most), _Latest(most * _ITEMS_PER_RESPONSE)

    def add(self, caller: str, request: Json, response: Json) -> None:
        """One of the student's, which the provider has never seen."""
        if response.get("object") == "response" and request.get("store") is not False:
            self._responses.add(caller, response["id"], [*_input(request), *response["output"]])
            self.add_items(caller, response["output"])

    def add_items(self, caller: str, items: list[Json]) -> None:
        for item in items:
            if isinstance(item.get("id"), str):
                self._items.add(caller, item["id"], item)

    def items_named_in(self, caller: str, request: Json) -> dict[str, Json]:
        """Those that are still held, by id."""
        found = {item["id"]: self._items.get(caller, item["id"]) for item in filter(is_reference, _input(request))}
        return {name: item for name, item in found.items() if item}

    def for_student(self, caller: str, request: Json) -> Json:
        held = self.items_named_in(caller, request)
        return request | {"input": resolved(_input(request), held)} if held else request

    def for_provider(self, caller: str, request: Json) -> Json:
        """With no id that was made here. A request that has none is returned as it is."""
        held = {name: item for name, item in self.items_named_in(caller, request).items() if _is_ours(name)}
        before, items = request.get("previous_response_id"), resolved(_input(request), held)
        if _is_ours(before):
            earlier = self._responses.get(caller, str(before))
            if earlier is None:
                raise _not_held()
            items = [*earlier, *items]
            request = {name: value for name, value in request.items() if name != "previous_response_id"}
        elif not any(map(_has_our_id, items)):
            return request
        if any(_has_our_id(item) and is_reference(item) for item in items):
            raise _not_held()
        return request | {"input": [_without_id(item) if _has_our_id(item) else item for item in items]}


def _not_held() -> Refusal:
    cause = "That response is no longer held, or was for another key. Send the whole chat."
    return Refusal(400, "previous_response_not_found", cause)


def _input(request: Json) -> list[Any]:
    given = request.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else given if isinstance(given, list) else []


def _is_ours(name: object) -> bool:
    return isinstance(name, str) and name.partition("_")[2].startswith(OURS)


def _has_our_id(item: Any) -> bool:
    return isinstance(item, dict) and _is_ours(item.get("id"))


def _without_id(item: Json) -> Json:
    if item.get("type") == "message" and isinstance(parts := item.get("content"), list):
        return {"role": "assistant", "content": "".join(str(one.get("text")) for one in parts if isinstance(one, dict))}
    return {name: value for name, value in item.items() if name != "id"}

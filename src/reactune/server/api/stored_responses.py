"""What a caller of the Responses API may name by its id in a later request.

The provider must get that text as it was, so it cannot be redacted. It is encrypted instead, under the caller's key and
the id, neither of which is stored. So each caller sees only its own, and the store alone gives nothing away.
"""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from reactune.providers.raw_chat import Json
from reactune.providers.responses_items import is_reference, resolved
from reactune.server.api.protocol import OURS
from reactune.server.guard import Refusal
from reactune.traffic.database import StoreDown

Sealed = dict[str, bytes]
"""By a name that says nothing of the content."""

_KEY_BYTES, _NONCE_BYTES, _BYTES_IN_MEMORY = 16, 12, 2**26


@dataclass(frozen=True)
class History:
    """The items of a conversation, up to a response."""

    items: list[Any] = field(default_factory=list)
    provider_id: str | None = None
    at_provider: int = 0
    """The provider's latest response, and how many of the items it holds with that."""


@dataclass(frozen=True)
class Resolved:
    for_provider: Json
    """With no id that was made here. A request that has none is the very same object."""
    whole: Json
    """With all that it goes on from, where that is held."""
    history: History | None
    """That, with its own input."""


class StoredResponses:
    """Any thread may use it. The latest are in memory too, for a server with no store, or with one that is down."""

    def __init__(self, fetch: Callable[[list[str]], Sealed] | None = None) -> None:
        self._fetch, self._lock = fetch, threading.Lock()
        self._latest: Sealed = {}
        self._bytes = 0

    def add(self, caller: str, asked: History | None, name: str, output: list[Json]) -> Sealed:
        """A response, with the history that it answers. Return what the store is to keep."""
        sealed = self.add_items(caller, output)
        if asked is None:
            return sealed
        items = [*asked.items, *output]
        # Each item is stored once, under a key that follows from its content, however many histories have it.
        contents = [json.dumps(item).encode() for item in items]
        by_key = {_key(caller, content): content for content in contents}
        at_provider = (asked.provider_id, asked.at_provider) if _is_ours(name) else (name, len(items))
        keys = b"".join(_key(caller, content) for content in contents)
        by_key[_key(caller, name.encode())] = json.dumps(at_provider).encode() + b"\n" + keys
        return sealed | self._seal(by_key)

    def add_items(self, caller: str, items: list[Json]) -> Sealed:
        named = (item for item in items if isinstance(item.get("id"), str))
        return self._seal({_item_key(caller, item["id"]): json.dumps(item).encode() for item in named})

    def items_named_in(self, caller: str, request: Json) -> dict[str, Json]:
        """Those that are held, by id."""
        names = [item["id"] for item in filter(is_reference, _input(request))]
        found = self._open([_item_key(caller, name) for name in names], is_needed=any(map(_is_ours, names)))
        return {name: json.loads(content) for name, content in zip(names, found, strict=True) if content}

    def resolve(self, caller: str, request: Json) -> Resolved:
        before, given = request.get("previous_response_id"), _input(request)
        earlier = self._history(caller, before) if isinstance(before, str) else History()
        held = self.items_named_in(caller, request)
        alone = {name: value for name, value in request.items() if name != "previous_response_id"}
        history, whole = None, request
        if earlier and "input" in request:
            history = History([*earlier.items, *resolved(given, held)], earlier.provider_id, earlier.at_provider)
            whole = alone | {"input": history.items} if before or held else request
        items = resolved(given, {name: item for name, item in held.items() if _is_ours(name)})
        if _is_ours(before):
            if not earlier:
                raise _not_held()
            items = [*earlier.items[earlier.at_provider :], *items]
            request = alone | ({"previous_response_id": earlier.provider_id} if earlier.provider_id else {})
        elif not any(map(_has_our_id, items)):
            return Resolved(request, whole, history)
        if any(_has_our_id(item) and is_reference(item) for item in items):
            raise _not_held()
        items = [_without_id(item) if _has_our_id(item) else item for item in items]
        return Resolved(request | {"input": items}, whole, history)

    def _history(self, caller: str, name: str) -> History | None:
        [record] = self._open([_key(caller, name.encode())], is_needed=_is_ours(name))
        if not record:
            return None
        at_provider, _, keys = record.partition(b"\n")
        each = [keys[start : start + _KEY_BYTES] for start in range(0, len(keys), _KEY_BYTES)]
        contents = self._open(each, is_needed=_is_ours(name))
        return History([json.loads(one) for one in contents], *json.loads(at_provider)) if all(contents) else None

    def _seal(self, by_key: dict[bytes, bytes]) -> Sealed:
        sealed = {}
        for key, content in by_key.items():
            nonce = os.urandom(_NONCE_BYTES)
            sealed[_name(key)] = nonce + AESGCM(key).encrypt(nonce, content, None)
        with self._lock:
            for name, value in sealed.items():
                self._bytes += len(value) - len(self._latest.pop(name, b""))
                self._latest[name] = value
            while self._bytes > _BYTES_IN_MEMORY:
                self._bytes -= len(self._latest.pop(next(iter(self._latest))))
        return sealed

    def _open(self, keys: Sequence[bytes], *, is_needed: bool) -> list[bytes]:
        """Empty for what is not held. Unless it `is_needed`, the provider can do without it."""
        names = list(map(_name, keys))
        found = {name: sealed for name in names if (sealed := self._latest.get(name))}
        if self._fetch and names:
            try:
                found = self._fetch(names)  # memory may hold what has since been forgotten
            except StoreDown:
                if is_needed and found.keys() != set(names):
                    raise Refusal(
                        503, "store_down", "That response is in the store of traffic, which is down."
                    ) from None
        return [_opened(key, found[name]) if name in found else b"" for key, name in zip(keys, names, strict=True)]


def _key(caller: str, content: bytes) -> bytes:
    return hashlib.sha256(caller.encode() + content).digest()[:_KEY_BYTES]


def _item_key(caller: str, name: str) -> bytes:
    return _key(caller, f"item {name}".encode())


def _name(key: bytes) -> str:
    return hashlib.sha256(key).hexdigest()[:24]


def _opened(key: bytes, sealed: bytes) -> bytes:
    return AESGCM(key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)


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

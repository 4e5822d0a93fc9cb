"""Which requests may run, and which caches must go, so that all keys and values fit a number of tokens.

A request is admitted with room for its longest reply, so nothing is stopped halfway. A conversation that loses its
cache only has its prompt read again.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from reactune.models.base import CacheHandle
from reactune.models.torch_engine.requests import MOST_PREFIXES, Limits, Request

# A conversation is idle while its tool runs. If whoever waits could take its place at once, each would lose its
# cache at every turn. This is about what a GPU takes to read a long conversation again.
GRACE_SECONDS = 1.0
_SECONDS_LOWERED = 300  # the memory may have been another program's, for a while
_LEAST_PREFILL_TOKENS = 32


@dataclass
class _Held:
    tokens: int
    prefix: str
    last_used: float


class CacheBudget:
    def __init__(self, limits: Limits, *, is_padded: bool) -> None:
        """`limits` are the engine's own. A padded engine copies what it decodes, and each cache includes its prefix."""
        self.limits, self._usual_limits, self._is_padded = limits, replace(limits), is_padded
        self._conversations: WeakKeyDictionary[CacheHandle, _Held] = WeakKeyDictionary()
        self._prefixes: dict[str, CacheHandle] = {}
        """The least recently used comes first."""
        self._running: list[Request] = []
        self._lowered_at = 0.0
        self.evictions = self.times_out_of_memory = 0

    @property
    def tokens_held(self) -> int:
        own = sum(held.tokens for held in self._conversations.values())
        return own + sum(map(len, self._prefixes)) + self._tokens_of_batch(self._running)

    def admit(self, requests: Sequence[Request]) -> list[Request]:
        """Those to run in the next step. Conversations that have their cache go first, and otherwise the oldest."""
        self._retire(set(requests))
        if time.monotonic() - self._lowered_at > _SECONDS_LOWERED:
            self._restore_limits()
        running = set(self._running)
        queue = sorted((one for one in requests if one not in running), key=lambda one: one.handle.cache is None)
        while queue and self._make_room(queue):
            self._start(queue.pop(0))
        for prefix in self._unused_prefixes()[:-MOST_PREFIXES]:
            self._drop_prefix(prefix)
        return list(self._running)

    def lower(self) -> bool:
        """Memory ran out: drop every cache, and lower the limits. False if one request alone could not do with less."""
        was_alone = len(self._conversations) == 1 and len(self._prefixes) <= 1
        self.limits.cache_tokens = min(self.limits.cache_tokens, self.tokens_held) * 3 // 4
        self._lowered_at, self._running = time.monotonic(), []
        self.times_out_of_memory += 1
        for handle in list(self._conversations):
            self._evict(handle)
        for prefix in list(self._prefixes):
            self._drop_prefix(prefix)
        if was_alone and self.limits.prefill_tokens <= _LEAST_PREFILL_TOKENS:
            self._restore_limits()  # for the others, which are not to blame
            return False
        if was_alone:
            self.limits.prefill_tokens //= 4
        return True

    def _restore_limits(self) -> None:
        self.limits.cache_tokens = self._usual_limits.cache_tokens
        self.limits.prefill_tokens = self._usual_limits.prefill_tokens

    def _retire(self, wanted: set[Request]) -> None:
        """Those that have ended give back the room that their replies did not use."""
        for request in self._running:
            if request in wanted:
                continue
            if request.handle.cache is None:
                self._conversations.pop(request.handle, None)
            else:
                tokens = self._own_tokens(request, len(request.output))
                self._conversations[request.handle] = _Held(tokens, request.opening, time.monotonic())
        self._running = [request for request in self._running if request in wanted]

    def _start(self, request: Request) -> None:
        request.prefix = self._prefixes.pop(request.opening, CacheHandle())
        self._prefixes[request.opening] = request.prefix
        tokens = self._own_tokens(request, request.max_tokens)
        self._conversations[request.handle] = _Held(tokens, request.opening, time.monotonic())
        self._running.append(request)

    def _make_room(self, queue: Sequence[Request]) -> bool:
        """For the first. It may take from conversations that have long been idle, and then from those behind it."""
        first = queue[0]
        if self._fits(first):
            return True
        active = {request.handle for request in (*queue, *self._running)}
        idle = sorted(set(self._conversations) - active, key=lambda handle: self._conversations[handle].last_used)
        stale = [one for one in idle if time.monotonic() - self._conversations[one].last_used >= GRACE_SECONDS]
        behind = [request.handle for request in reversed(queue[1:]) if request.handle in self._conversations]
        victims = [*stale, *behind]
        while not self._fits(first):
            if unused := [prefix for prefix in self._unused_prefixes() if prefix != first.opening]:
                self._drop_prefix(unused[0])
            elif victims:
                self._evict(victims.pop(0))
            else:  # the budget is an estimate, so one that is over it is still tried, alone
                return set(self._conversations) <= {first.handle}
        return True

    def _fits(self, request: Request) -> bool:
        held = self._conversations.get(request.handle)
        more = self._own_tokens(request, request.max_tokens) - (held.tokens if held else 0)
        if request.opening not in self._prefixes:
            more += len(request.opening)
        more += self._tokens_of_batch([*self._running, request]) - self._tokens_of_batch(self._running)
        return self.tokens_held + more <= self.limits.cache_tokens

    def _own_tokens(self, request: Request, reply_tokens: int) -> int:
        return len(request.prompt) + reply_tokens - (0 if self._is_padded else request.shared_tokens)

    def _tokens_of_batch(self, requests: Sequence[Request]) -> int:
        """Twice a padded batch, as it is copied whenever a request joins."""
        if not (self._is_padded and requests):
            return 0
        return 2 * len(requests) * max(len(request.prompt) + request.max_tokens for request in requests)

    def _unused_prefixes(self) -> list[str]:
        used = {held.prefix for held in self._conversations.values()}
        return [prefix for prefix in self._prefixes if prefix not in used]

    def _drop_prefix(self, prefix: str) -> None:
        self._prefixes.pop(prefix).cache = None

    def _evict(self, handle: CacheHandle) -> None:
        del self._conversations[handle]
        handle.cache = None
        self.evictions += 1

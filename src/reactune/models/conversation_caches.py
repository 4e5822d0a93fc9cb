"""A served model keeps each conversation's cache, although every request brings that conversation anew."""

from collections.abc import Sequence
from itertools import accumulate

from reactune.core.messages import Message, Reply
from reactune.models.base import CacheHandle, Model, Sampling

# About 1.5 GB for a model of 135M parameters in bf16, and 10 GB for one of 8B.
_MOST_TOKENS = 65_536
# A cache has room to grow, and a conversation may have an opening of its own.
_TOKENS_OF_OVERHEAD = 256


class ConversationCaches:
    """An engine checks a cache against the prompt, so a wrong match here would cost only time."""

    def __init__(self, model: Model) -> None:
        self.name, self._model = model.name, model
        self._idle: dict[int, tuple[CacheHandle, int]] = {}
        """By the messages that each has read, with its size. The oldest comes first."""
        self._tokens = 0

    async def generate(self, messages: Sequence[Message], sampling: Sampling, handle: CacheHandle) -> Reply:
        names = list(accumulate(messages, lambda name, one: hash((name, one.role, one.content)), initial=0))
        longest = next((name for name in reversed(names) if name in self._idle), None)
        own = CacheHandle() if longest is None else self._take(longest)
        own.shared_messages = handle.shared_messages
        reply = await self._model.generate(messages, sampling, own)
        if names[-1] in self._idle:
            self._take(names[-1])
        self._idle[names[-1]] = own, reply.prompt_tokens + reply.completion_tokens + _TOKENS_OF_OVERHEAD
        self._tokens += self._idle[names[-1]][1]
        while self._tokens > _MOST_TOKENS and len(self._idle) > 1:
            self._take(next(iter(self._idle)))
        return reply

    def _take(self, name: int) -> CacheHandle:
        handle, size = self._idle.pop(name)
        self._tokens -= size
        return handle

    async def aclose(self) -> None:
        """The model is its opener's to close."""

"""A model that is asked the same thing only once."""

from collections.abc import Sequence

from reactune.core.messages import Message, Reply
from reactune.core.text import digest
from reactune.models.base import CacheHandle, Model, Sampling


class CachedModel:
    """Plays of one task then cost only where they part, and differ only there. A reply's tokens count each time."""

    def __init__(self, model: Model) -> None:
        self.name, self._model = model.name, model
        self._replies: dict[str, Reply] = {}

    async def generate(self, messages: Sequence[Message], sampling: Sampling, handle: CacheHandle) -> Reply:
        key = digest(messages, sampling.max_tokens, sampling.opening, sampling.temperature and sampling.seed)
        if key not in self._replies:
            self._replies[key] = await self._model.generate(messages, sampling, handle)
        return self._replies[key]

    async def aclose(self) -> None:
        await self._model.aclose()

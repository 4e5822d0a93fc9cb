"""One episode as one sequence of tokens, in which each reply stands just as it was sampled."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from reactune.core.messages import Message, Reply
from reactune.models.base import CacheHandle, Sampling
from reactune.models.torch_engine.local import LocalModel


@dataclass
class Transcript:
    """A model for one episode.

    The loop shows a model its earlier replies tidied and tokenised anew. A policy gradient needs the tokens that were
    sampled, after the context that they were sampled in. So only what follows the last reply is taken from the loop.
    """

    model: LocalModel
    name: str = ""
    tokens: list[int] = field(default_factory=list)
    sampled: list[int] = field(default_factory=list)
    """1 for each token that the model chose, and 0 for the rest."""
    _turns_shown: int = 0

    async def generate(self, messages: Sequence[Message], sampling: Sampling, handle: CacheHandle) -> Reply:
        shown, end = self.model.template.prompt_ids(messages), self.model.template.end_of_turn
        ends = [place for place, token in enumerate(shown) if token == end]
        # The loop stops a reply at the end of its call, which may be before it has closed its turn.
        news = shown[ends[self._turns_shown] + (self.tokens[-1] == end) :] if self.tokens else shown
        reply = await self.model.complete(self.tokens + news, messages, sampling, handle)
        self.tokens += [*news, *reply.token_ids]
        self.sampled += [0] * len(news) + [1] * len(reply.token_ids)
        self._turns_shown = len(ends)
        return reply

    async def aclose(self) -> None:
        """The model is shared with other episodes."""

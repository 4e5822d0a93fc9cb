"""A request's `max_tokens` and `stop`."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from reactune.core.messages import Message, Reply
from reactune.core.records import FINISH, Episode, Step, final_answer
from reactune.models.api.meter import estimate_tokens
from reactune.models.base import CacheHandle, Model, OutOfTokens, Sampling
from reactune.rollout.policies.base import Policy


class TokenLimit:
    """A model that writes only so many tokens, over all the steps of a request."""

    def __init__(self, model: Model, tokens: int) -> None:
        self.name, self._model, self._left, self._turn = model.name, model, tokens, asyncio.Lock()

    async def generate(self, messages: Sequence[Message], sampling: Sampling, handle: CacheHandle) -> Reply:
        async with self._turn:  # votes are drawn at once, and each could take all that is left
            if self._left <= 0:
                raise OutOfTokens
            reply = await self._model.generate(
                messages, replace(sampling, max_tokens=min(sampling.max_tokens, self._left)), handle
            )
            self._left -= reply.completion_tokens or estimate_tokens(reply.text)
        return reply

    async def aclose(self) -> None:
        """The model is the server's."""


class StopAt(Policy):
    """Ends the answer at a stop string. Thoughts and calls are not the client's text, and stay whole."""

    def __init__(self, policy: Policy, stop: str | list[str]) -> None:
        self._policy, self._stops = policy, list(filter(None, [stop] if isinstance(stop, str) else stop))

    async def next_steps(self, episode: Episode) -> list[Step]:
        return list(map(self._stopped, await self._policy.next_steps(episode)))

    async def back_off(self, episode: Episode) -> list[Step]:
        return list(map(self._stopped, await self._policy.back_off(episode)))

    def _stopped(self, step: Step) -> Step:
        if str(step.tool).lower() == FINISH:
            answer = final_answer(step)
            step.input = min((answer.partition(stop)[0] for stop in self._stops), key=len, default=answer)
        return step

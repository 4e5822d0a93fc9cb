"""A transformers model in this process. Concurrent calls are gathered into batches."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import torch

from reactune.core.errors import ReactuneError
from reactune.core.messages import Message
from reactune.core.text import common_length
from reactune.models import hardware
from reactune.models.base import CacheHandle, OutsideFault, Sampling
from reactune.models.template import ChatTemplate
from reactune.models.token_model import Ended, TokenModel, Written
from reactune.models.torch_engine import lookup, prepacking
from reactune.models.torch_engine.engine import PackedEngine, has_plain_attention
from reactune.models.torch_engine.padded_engine import PaddedEngine
from reactune.models.torch_engine.requests import MOST_PREFIXES, Engine, Request
from reactune.models.weights import context_limit, end_tokens


def engine_for(network: Any) -> Engine:
    if has_plain_attention(network.config):
        return PackedEngine(network, pooled=network.device.type != "cpu")
    return PaddedEngine(network)


class LocalModel(TokenModel):
    def __init__(
        self, name: str, network: Any, template: ChatTemplate, *, context_tokens: int | None = None, lent: bool = False
    ) -> None:
        """A network that is only `lent`, as by a trainer, keeps its layers as they are."""
        ends = end_tokens(network.generation_config, template)
        super().__init__(name, template, ends, context_limit(network.config, context_tokens))
        if not lent:
            prepacking.prepack(network)
        self.engine = engine_for(network)
        self._opening = lru_cache(maxsize=MOST_PREFIXES)(self._find_opening)
        self._waiting: dict[Request, asyncio.Future[None]] = {}
        self._driver: asyncio.Task[None] | None = None
        self._thread, self._recent = ThreadPoolExecutor(1), ""
        hardware.dismiss_workers()

    async def _write(
        self, prompt: list[int], messages: Sequence[Message], sampling: Sampling, handle: CacheHandle, ended: Ended
    ) -> Written:
        def is_done(output: list[int]) -> bool:
            if len(output) >= sampling.max_tokens or ended(output):
                return True
            hopeless = sampling.is_hopeless
            return bool(hopeless and hopeless(list(map(self._text_of, output)), request.logprobs or ()))

        opening = self._opening(tuple(messages[: handle.shared_messages]))
        request = Request(
            prompt,
            shared_tokens=common_length(opening, prompt[:-1]),
            handle=handle,
            temperature=sampling.temperature,
            generator=torch.Generator().manual_seed(sampling.seed),
            is_done=is_done,
            logprobs=[] if sampling.logprobs else None,
            most_alternatives=sampling.alternatives,
            recent=self._recent,
        )
        await self._run(request)
        if isinstance(request.error, torch.OutOfMemoryError):
            raise ReactuneError("Out of memory. Lower collect.concurrency and compare.concurrency.")
        if request.error:
            raise OutsideFault(f"{type(request.error).__name__}: {request.error}") from request.error
        self._recent = lookup.remember(self._recent, prompt, request.output)
        return request.output, request.logprobs or [], request.alternatives

    def _find_opening(self, shared: tuple[Message, ...]) -> list[int]:
        """The tokens that begin every prompt that opens with these messages."""
        if not shared:
            return []
        prompts = [self.template.prompt_ids([*shared, Message(role="user", content=text)]) for text in "AB"]
        return prompts[0][: common_length(*prompts)]

    async def _run(self, request: Request) -> None:
        finished = self._waiting[request] = asyncio.get_running_loop().create_future()
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        try:
            await finished
        finally:
            del self._waiting[request]

    async def _drive(self) -> None:
        loop = asyncio.get_running_loop()
        while batch := {request: future for request, future in self._waiting.items() if not future.done()}:
            await loop.run_in_executor(self._thread, self.engine.step, list(batch))
            for request, future in batch.items():
                if request.done and not future.done():
                    future.set_result(None)

    async def aclose(self) -> None:
        if self._driver:
            self._driver.cancel()
        self._thread.shutdown()
        del self.engine
        hardware.release_memory()

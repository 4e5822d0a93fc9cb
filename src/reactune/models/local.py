"""A transformers model in this process. Concurrent calls are gathered into batches."""

import asyncio
import gc
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import torch

from reactune.core.errors import ReactuneError
from reactune.core.messages import Message, Reply
from reactune.core.text import common_length
from reactune.models import hardware
from reactune.models.base import CacheHandle, ContextFull, OutsideFault, Sampling
from reactune.models.engine import PackedEngine, has_plain_attention
from reactune.models.padded_engine import PaddedEngine
from reactune.models.requests import MOST_PREFIXES, Engine, Request
from reactune.models.template import ChatTemplate
from reactune.models.weights import end_tokens


def engine_for(network: Any) -> Engine:
    if has_plain_attention(network.config):
        return PackedEngine(network, pooled=network.device.type != "cpu")
    return PaddedEngine(network)


class LocalModel:
    def __init__(self, name: str, network: Any, template: ChatTemplate, *, context_tokens: int | None = None) -> None:
        self.name = name
        self.template = template
        self.engine = engine_for(network)
        limits = (context_tokens, getattr(network.config.get_text_config(), "max_position_embeddings", None))
        self._context_tokens = min(filter(None, limits), default=2**20)
        self._ends = set(end_tokens(network, template))
        self._opening = lru_cache(maxsize=MOST_PREFIXES)(self._find_opening)
        self._waiting: dict[Request, asyncio.Future[None]] = {}
        self._driver: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1)
        hardware.dismiss_workers()

    async def generate(self, messages: Sequence[Message], sampling: Sampling, handle: CacheHandle) -> Reply:
        prompt = self.template.prompt_ids(messages) + self.template.text_ids(sampling.opening)
        return await self.complete(prompt, messages, sampling, handle)

    async def complete(
        self, prompt: list[int], messages: Sequence[Message], sampling: Sampling, handle: CacheHandle
    ) -> Reply:
        """Go on from these tokens, which stand for the messages."""
        room = min(sampling.max_tokens, self._context_tokens - len(prompt))
        if room <= 0:
            raise ContextFull

        def ended(output: list[int]) -> bool:
            if output[-1] in self._ends:
                return True
            return bool(sampling.is_complete and sampling.is_complete(sampling.opening + self.template.decode(output)))

        opening = self._opening(tuple(messages[: handle.shared_messages]))
        request = Request(
            prompt,
            shared_tokens=common_length(opening, prompt[:-1]),
            handle=handle,
            temperature=sampling.temperature,
            generator=torch.Generator().manual_seed(sampling.seed),
            is_done=lambda output: len(output) >= room or ended(output),
        )
        await self._run(request)
        if isinstance(request.error, torch.OutOfMemoryError):
            raise ReactuneError("Out of memory. Lower collect.concurrency and compare.concurrency.")
        if request.error:
            raise OutsideFault(f"{type(request.error).__name__}: {request.error}") from request.error
        output = request.output
        cut_off = not ended(output)
        if cut_off and room < sampling.max_tokens:
            raise ContextFull
        written = output[:-1] if output[-1] in self._ends else output
        tools = [] if cut_off else [tool for message in messages for tool in message.tools]  # half a call may parse
        thought, calls = self.template.calls_in(written, tools)
        text = thought if calls else self.template.decode(written)
        return Reply(sampling.opening + text, cut_off, len(prompt), len(output), tuple(output), tuple(calls))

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
        # The next model may need all of this one's memory.
        del self.engine
        gc.collect()
        torch.cuda.empty_cache()

"""Decoding. Each `step` advances the running requests; requests may join and leave between steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Protocol

import torch
from transformers import AttentionInterface, DynamicCache

from reactune.core.text import common_length
from reactune.models import lookup, prepacking
from reactune.models.attention import Cache, Span, packed_attention
from reactune.models.base import CacheHandle

# Each kind of task may have its own exemplars. Kinds take turns, so room for one too few would miss every time.
MOST_PREFIXES = 32
PREFILL_TOKENS_PER_STEP = 512
# With more than these, a CPU has no time to spare for guesses.
_MOST_GUESSERS_ON_CPU = 8

# Architectures whose layers mix tokens only by plain causal attention. A test checks each one.
PACKED_ARCHITECTURES = frozenset({"llama", "mistral", "qwen2", "qwen3"})


@dataclass(eq=False)
class Request:
    prompt: list[int]
    shared_tokens: int
    handle: CacheHandle
    temperature: float
    generator: torch.Generator
    is_done: Callable[[list[int]], bool]
    output: list[int] = field(default_factory=list)
    done: bool = False
    error: Exception | None = None

    def fail(self, error: Exception) -> None:
        self.error, self.done, self.handle.cache = error, True, None

    def choose(self, logits: torch.Tensor) -> None:
        try:
            self._choose(logits)
        except Exception as error:
            self.fail(error)

    def _choose(self, logits: torch.Tensor) -> None:
        if self.temperature:
            # Its own generator keeps a sample from depending on who shares its batch.
            chances = (logits.cpu() / self.temperature).softmax(-1)
            self.output.append(int(torch.multinomial(chances, 1, generator=self.generator)))
        else:
            self.output.append(int(logits.argmax()))
        self.done = self.is_done(self.output)

    @cached_property
    def _prompt_text(self) -> str:
        return lookup.as_text(self.prompt)

    def guess(self) -> list[int]:
        return lookup.guess(self._prompt_text + lookup.as_text(self.output))


@dataclass
class _Work:
    """Tokens to add to a cache, and how many of the last ones need their logits."""

    cache: Cache
    tokens: list[int]
    scored: int


class Engine(Protocol):
    def step(self, requests: Sequence[Request]) -> None:
        """A request that fails is done, with its `error`. The others go on."""


def has_plain_attention(config: Any) -> bool:
    """Whether sequences can be laid end to end in one forward pass."""
    rope = str((getattr(config, "rope_parameters", None) or {}).get("rope_type"))
    # These two kinds of rotary embedding change with the longest sequence of the batch.
    plain = not getattr(config, "sliding_window", None) and rope not in ("dynamic", "longrope")
    return plain and config.model_type in PACKED_ARCHITECTURES


def engine_for(network: Any) -> Engine:
    return PackedEngine(network) if has_plain_attention(network.config) else SerialEngine(network)


class PackedEngine:
    """Continuous batching over one shared prefix and a cache per conversation.

    Each pass also checks a few guessed tokens. A guess is kept only where the model chooses it too, so the text is
    the same as without them, sampled or greedy.
    """

    def __init__(self, network: Any) -> None:
        AttentionInterface.register("reactune_packed", packed_attention)
        network.set_attn_implementation("reactune_packed")
        prepacking.prepack(network)
        self._network, self._device = network, network.device
        self._prefix = lru_cache(maxsize=MOST_PREFIXES)(self._compute_prefix)
        self.tokens_computed = 0

    def step(self, requests: Sequence[Request]) -> None:
        try:
            self._step(requests)
            return
        except Exception as error:
            if len(requests) == 1:
                requests[0].fail(error)
                return
        for request in requests:  # a pass that failed has added to no cache, so each can be tried alone
            self.step([request])

    @torch.inference_mode()
    def _step(self, requests: Sequence[Request]) -> None:
        work: dict[Request, _Work] = {}
        budget = PREFILL_TOKENS_PER_STEP
        guessing = len(requests) <= _MOST_GUESSERS_ON_CPU or self._device.type != "cpu"
        for request in requests:
            if request.output:
                tokens = request.output[-1:] + (request.guess() if guessing else [])
                work[request] = _Work(request.handle.cache, tokens, len(tokens))
            elif budget:
                cache = self._cache_for(request)
                unread = request.prompt[cache.offset + len(cache.tokens) :]
                work[request] = _Work(cache, unread[:budget], int(len(unread) <= budget))
                budget -= len(unread[:budget])
        for (request, one), logits in zip(work.items(), self._forward(list(work.values())), strict=True):
            for guesses_left, row in zip(reversed(range(one.scored)), logits, strict=True):
                request.choose(row)
                if guesses_left and (request.done or request.output[-1] != one.tokens[-guesses_left]):
                    del one.cache.tokens[-guesses_left:]
                    break

    def _cache_for(self, request: Request) -> Cache:
        """The conversation's cache, cut back to where it agrees with the prompt."""
        shared = request.prompt[: request.shared_tokens]
        cache: Cache | None = request.handle.cache
        # A conversation holds on to its prefix, however many others have been computed since.
        if cache is None or (cache.prefix.tokens if cache.prefix else []) != shared:
            cache = request.handle.cache = Cache(self._prefix(tuple(shared)) if shared else None)
        # The last prompt token is always computed, for its logits.
        del cache.tokens[common_length(cache.tokens, request.prompt[cache.offset : -1]) :]
        return cache

    def _compute_prefix(self, tokens: tuple[int, ...]) -> Cache:
        cache = Cache()
        for start in range(0, len(tokens), PREFILL_TOKENS_PER_STEP):
            self._forward([_Work(cache, list(tokens[start : start + PREFILL_TOKENS_PER_STEP]), 0)])
        cache.trim()
        return cache

    def _forward(self, work: Sequence[_Work]) -> Sequence[torch.Tensor]:
        """Extend each cache by its tokens. Return each one's logits."""
        ids: list[int] = []
        positions: list[int] = []
        scored: list[int] = []
        spans = []
        for one in work:
            first = one.cache.offset + len(one.cache.tokens)
            spans.append(Span(one.cache, len(ids), len(ids) + len(one.tokens)))
            ids += one.tokens
            positions += range(first, first + len(one.tokens))
            scored += range(len(ids) - one.scored, len(ids))
        device = self._device
        logits: torch.Tensor = self._network(
            input_ids=torch.tensor([ids], device=device),
            position_ids=torch.tensor([positions], device=device),
            logits_to_keep=torch.tensor(scored or [0], device=device),
            use_cache=False,
            spans=spans,
        ).logits[0, : len(scored)]
        for one in work:
            one.cache.tokens += one.tokens
        self.tokens_computed += len(ids)
        # One copy from a GPU, and not one for each token chosen.
        return torch.split(logits.float().cpu(), [one.scored for one in work])


class SerialEngine:
    """Any other architecture: one request at a time, through the model's own attention and cache."""

    def __init__(self, network: Any) -> None:
        self._network = network

    @torch.inference_mode()
    def step(self, requests: Sequence[Request]) -> None:
        request = requests[0]
        handle = request.handle
        try:
            if not request.output:
                handle.cache = DynamicCache(config=self._network.config)
            ids = torch.tensor([request.output[-1:] or request.prompt], device=self._network.device)
            result = self._network(input_ids=ids, cache=handle.cache, use_cache=True, logits_to_keep=1)
        except Exception as error:
            request.fail(error)
            return
        request.choose(result.logits[0, -1].float())
        if request.done:
            handle.cache = None

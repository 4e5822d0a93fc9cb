"""Decoding. Each `step` advances the running requests; requests may join and leave between steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Protocol

import torch
from transformers import AttentionInterface, DynamicCache

from reactune.data.text import common_length
from reactune.models.attention import Cache, Span, packed_attention
from reactune.models.base import Conversation

PREFILL_TOKENS_PER_STEP = 512

# Architectures whose layers mix tokens only by plain causal attention. A test checks each one.
PACKED_ARCHITECTURES = frozenset({"llama", "mistral", "qwen2", "qwen3"})


@dataclass(eq=False)
class Request:
    prompt: list[int]
    shared_tokens: int
    conversation: Conversation
    temperature: float
    generator: torch.Generator
    is_done: Callable[[list[int]], bool]
    output: list[int] = field(default_factory=list)
    done: bool = False

    def choose(self, logits: torch.Tensor) -> None:
        if self.temperature:
            # Its own generator keeps a sample from depending on who shares its batch.
            chances = (logits.cpu() / self.temperature).softmax(-1)
            self.output.append(int(torch.multinomial(chances, 1, generator=self.generator)))
        else:
            self.output.append(int(logits.argmax()))
        self.done = self.is_done(self.output)


class Engine(Protocol):
    def step(self, requests: Sequence[Request]) -> None: ...


def engine_for(network: Any) -> Engine:
    config = network.config
    rope = str((getattr(config, "rope_parameters", None) or {}).get("rope_type"))
    # These two kinds of rotary embedding change with the longest sequence of the batch.
    plain = not getattr(config, "sliding_window", None) and rope not in ("dynamic", "longrope")
    return PackedEngine(network) if plain and config.model_type in PACKED_ARCHITECTURES else SerialEngine(network)


class PackedEngine:
    """Continuous batching over one shared prefix and a cache per conversation."""

    def __init__(self, network: Any) -> None:
        AttentionInterface.register("reactune_packed", packed_attention)
        network.set_attn_implementation("reactune_packed")
        self._network = network
        self._prefix = lru_cache(maxsize=8)(self._compute_prefix)
        self.tokens_computed = 0

    @torch.inference_mode()
    def step(self, requests: Sequence[Request]) -> None:
        work: list[tuple[Cache, list[int]]] = []
        choosing: list[Request | None] = []
        budget = PREFILL_TOKENS_PER_STEP
        for request in requests:
            if request.output:
                work.append((request.conversation.cache, request.output[-1:]))
                choosing.append(request)
            elif budget:
                cache = self._cache_for(request)
                unread = request.prompt[cache.offset + len(cache.tokens) :]
                work.append((cache, unread[:budget]))
                choosing.append(request if len(unread) <= budget else None)
                budget -= len(unread[:budget])
        for chooser, logits in zip(choosing, self._forward(work), strict=True):
            if chooser:
                chooser.choose(logits)

    def _cache_for(self, request: Request) -> Cache:
        """The conversation's cache, cut back to where it agrees with the prompt."""
        shared = tuple(request.prompt[: request.shared_tokens])
        prefix = self._prefix(shared) if shared else None
        cache: Cache | None = request.conversation.cache
        if cache is None or cache.prefix is not prefix:
            cache = request.conversation.cache = Cache(prefix)
        # The last prompt token is always computed, for its logits.
        del cache.tokens[common_length(cache.tokens, request.prompt[cache.offset : -1]) :]
        return cache

    def _compute_prefix(self, tokens: tuple[int, ...]) -> Cache:
        cache = Cache()
        for start in range(0, len(tokens), PREFILL_TOKENS_PER_STEP):
            self._forward([(cache, list(tokens[start : start + PREFILL_TOKENS_PER_STEP]))])
        return cache

    def _forward(self, work: Sequence[tuple[Cache, list[int]]]) -> torch.Tensor:
        """Extend each cache by its tokens. Return the logits after each one's last."""
        ids: list[int] = []
        positions: list[int] = []
        spans = []
        for cache, tokens in work:
            first = cache.offset + len(cache.tokens)
            spans.append(Span(cache, len(ids), len(ids) + len(tokens)))
            ids += tokens
            positions += range(first, first + len(tokens))
        device = self._network.device
        logits: torch.Tensor = self._network(
            input_ids=torch.tensor([ids], device=device),
            position_ids=torch.tensor([positions], device=device),
            logits_to_keep=torch.tensor([span.end - 1 for span in spans], device=device),
            use_cache=False,
            spans=spans,
        ).logits[0]
        for cache, tokens in work:
            cache.tokens += tokens
        self.tokens_computed += len(ids)
        return logits.float()


class SerialEngine:
    """Any other architecture: one request at a time, through the model's own attention and cache."""

    def __init__(self, network: Any) -> None:
        self._network = network

    @torch.inference_mode()
    def step(self, requests: Sequence[Request]) -> None:
        request = requests[0]
        conversation = request.conversation
        if not request.output:
            conversation.cache = DynamicCache(config=self._network.config)
        ids = torch.tensor([request.output[-1:] or request.prompt], device=self._network.device)
        result = self._network(input_ids=ids, cache=conversation.cache, use_cache=True, logits_to_keep=1)
        request.choose(result.logits[0, -1].float())
        if request.done:
            conversation.cache = None

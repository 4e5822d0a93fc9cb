"""Decoding for models of plain attention, with the new tokens of all requests laid end to end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AttentionInterface

from reactune.core.text import common_length
from reactune.models import hardware
from reactune.models.torch_engine.attention import Cache, Span, packed_attention
from reactune.models.torch_engine.pooled_attention import Pool, pooled_attention
from reactune.models.torch_engine.requests import Limits, Request

# A pass over so few tokens waits for the weights anyway. In a fuller one, only the likeliest guesses pay.
_SPARE_TOKENS = 24
_LEAST_GUESSED = 2

# Architectures whose attention is the plain causal one. A test checks each.
PACKED_ARCHITECTURES = frozenset(
    {"llama", "mistral", "qwen2", "qwen3", "smollm3", "granite", "granitemoehybrid", "phi3", "gemma"}
)

for attention in (packed_attention, pooled_attention):
    AttentionInterface.register(attention.__name__, attention)


@dataclass
class _Work:
    """Tokens to add to a cache, and how many of the last ones need their logits."""

    cache: Cache
    tokens: list[int]
    scored: int


def has_plain_attention(config: Any) -> bool:
    """Whether sequences can be laid end to end in one forward pass."""
    layers = set(getattr(config, "layer_types", None) or ())
    is_windowed = not layers and getattr(config, "sliding_window", None)
    # This kind of rotary embedding changes with the longest sequence of the batch.
    is_long_rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope"
    return (
        config.model_type in PACKED_ARCHITECTURES and layers <= {"full_attention"} and not (is_windowed or is_long_rope)
    )


def _is_decoding(request: Request) -> bool:
    """Whether its cache holds all but the last token chosen."""
    cache: Cache | None = request.handle.cache
    if not (cache and request.output):
        return False
    return cache.offset + len(cache.tokens) == len(request.prompt) + len(request.output) - 1


class PackedEngine:
    """Continuous batching over one shared prefix and a cache per conversation.

    Each pass also checks a few guessed tokens. A guess is kept only where the model chooses it too, so the text is
    the same as without them, sampled or greedy.
    """

    def __init__(self, network: Any, limits: Limits, *, pooled: bool) -> None:
        """`pooled` is for an accelerator, where an operation costs more than the arithmetic in it."""
        network.set_attn_implementation((pooled_attention if pooled else packed_attention).__name__)
        self._pool = Pool(network.device, limits) if pooled else None
        self._network, self._device, self._limits = network, network.device, limits
        self.tokens_computed = 0

    def clear(self) -> None:
        if self._pool:
            self._pool = Pool(self._device, self._limits)

    def step(self, requests: Sequence[Request]) -> None:
        try:
            self._step(requests)
            return
        except Exception as error:
            if hardware.is_out_of_memory(error):
                raise
            if len(requests) == 1:
                requests[0].fail(error)
                return
        for request in requests:  # a pass that failed has added to no cache, so each can be tried alone
            self.step([request])

    @torch.inference_mode()
    def _step(self, requests: Sequence[Request]) -> None:
        work: dict[Request, _Work] = {}
        budget = self._limits.prefill_tokens
        guessed = max(_LEAST_GUESSED, _SPARE_TOKENS // len(requests))
        for request in requests:
            if _is_decoding(request):
                tokens = request.output[-1:] + request.guess()[:guessed]
                work[request] = _Work(request.handle.cache, tokens, len(tokens))
            elif budget:
                tokens = request.prompt + request.output  # it has output if its cache was dropped halfway
                cache = self._cache_for(request, tokens)
                unread = tokens[cache.offset + len(cache.tokens) :]
                if len(unread) > budget:
                    work[request] = _Work(cache, unread[:budget], 0)
                else:  # a reply's first tokens are the easiest to guess, and may settle whether it is of any use
                    guesses = request.guess()[:guessed]
                    work[request] = _Work(cache, unread + guesses, 1 + len(guesses))
                budget -= len(unread[:budget])
        for (request, one), logits in zip(work.items(), self._forward(list(work.values())), strict=True):
            for guesses_left, row in zip(reversed(range(one.scored)), logits, strict=True):
                request.choose(row)
                if guesses_left and (request.done or request.output[-1] != one.tokens[-guesses_left]):
                    del one.cache.tokens[-guesses_left:]
                    break

    def _cache_for(self, request: Request, tokens: list[int]) -> Cache:
        """The conversation's cache, cut back to where it agrees with the tokens."""
        if request.shared_tokens and request.prefix.cache is None:
            request.prefix.cache = self._compute_prefix(tokens[: request.shared_tokens])
        cache: Cache | None = request.handle.cache
        if cache is None or cache.prefix is not request.prefix.cache:
            cache = request.handle.cache = Cache(request.prefix.cache)
        # The last token is always computed, for its logits.
        del cache.tokens[common_length(cache.tokens, tokens[cache.offset : -1]) :]
        return cache

    def _compute_prefix(self, tokens: list[int]) -> Cache:
        cache, at_once = Cache(), self._limits.prefill_tokens
        for start in range(0, len(tokens), at_once):
            self._forward([_Work(cache, tokens[start : start + at_once], 0)])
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
            spans=self._pool.plan(spans) if self._pool else spans,
        ).logits[0, : len(scored)]
        for one in work:
            one.cache.tokens += one.tokens
        self.tokens_computed += len(ids)
        # One copy from a GPU, and not one for each token chosen.
        return torch.split(logits.float().cpu(), [one.scored for one in work])

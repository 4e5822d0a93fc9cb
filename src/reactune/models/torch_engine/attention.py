"""Attention on a CPU for many sequences laid end to end in one forward pass, with no padding.

Each sequence attends to a prefix that is stored once for all of them, and to its own cache. The two
softmaxes are computed apart and merged exactly by their log-sum-exp weights.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

_GROWTH = 128
_ROWS_PER_CHUNK = 128
_LEAST_ROWS_FOR_BF16 = 32


@dataclass(eq=False)
class Cache:
    """The keys and values of `tokens`, which follow those of `prefix`."""

    prefix: Cache | None = None
    tokens: list[int] = field(default_factory=list)
    _layers: dict[int, Tensor] = field(default_factory=dict)

    @property
    def offset(self) -> int:
        return len(self.prefix.tokens) if self.prefix else 0

    def write(self, layer: int, pairs: Tensor) -> Tensor:
        """Store `pairs`, shaped (2, 1, heads, new tokens, width), after the tokens held. Return them all."""
        start = len(self.tokens)
        end = start + pairs.shape[3]
        held = self._layers.get(layer)
        if held is None or held.shape[3] < end:
            grown = pairs.new_empty(*pairs.shape[:3], end + _GROWTH, pairs.shape[4])
            if held is not None:
                grown[:, :, :, :start] = held[:, :, :, :start]
            held = self._layers[layer] = grown
        held.narrow(3, start, end - start).copy_(pairs)
        return held.narrow(3, 0, end)

    def trim(self) -> None:
        """Give up the room to grow, so that what is read is contiguous."""
        self._layers = {layer: self.read(layer).contiguous() for layer in self._layers}

    def read(self, layer: int) -> Tensor:
        return self._layers[layer][:, :, :, : len(self.tokens)]


@dataclass
class Span:
    """One sequence's new tokens, and where they stand in the forward pass."""

    cache: Cache
    start: int
    end: int
    _mask: Tensor | None = None

    @property
    def length(self) -> int:
        return self.end - self.start

    def causal_mask(self, group: int, like: Tensor) -> Tensor | None:
        new, held = self.length, len(self.cache.tokens)
        if new > 1 and self._mask is None:
            self._mask = like.new_full((new, held + new), -torch.inf).triu(held + 1).repeat_interleave(group, 0)
        return self._mask


def attend_fused(query: Tensor, pairs: Tensor, scale: float, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    # The kernel behind scaled_dot_product_attention, which alone also returns the log-sum-exp.
    keys, values = pairs.unbind()
    return torch._scaled_dot_product_flash_attention_for_cpu(query, keys, values, attn_mask=mask, scale=scale)


def attend_in_bf16(query: Tensor, pairs: Tensor, scale: float, mask: None) -> tuple[Tensor, Tensor]:
    """The fused CPU kernel is no faster in bf16 than in fp32. This rounds the scores, as eager attention does."""
    mixed, weights = [], []
    for rows in (query * scale).split(_ROWS_PER_CHUNK, 2):  # so that the scores stay in the CPU's cache
        scores = rows @ pairs[0].mT
        chances = scores.softmax(-1)
        mixed.append(chances @ pairs[1])
        weights.append(scores.amax(-1).float() - chances.amax(-1).float().log())
    return torch.cat(mixed, 2), torch.cat(weights, 2)


def packed_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **options: Any
) -> tuple[Tensor, None]:
    """A transformers attention function. The model's forward call passes it `spans`."""
    spans: list[Span] = options["spans"]
    _, heads, length, width = query.shape
    scale = options.get("scaling") or width**-0.5
    # Query heads that share a key head become extra rows, so that keys are never repeated.
    group = heads // key.shape[1]
    rows = query.unflatten(1, (-1, group)).transpose(2, 3).flatten(2, 3).contiguous()
    pairs = torch.stack((key, value))

    results = []
    for prefix, members in groupby(spans, lambda span: span.cache.prefix):
        run = list(members)
        own = [
            attend_fused(
                rows.narrow(2, span.start * group, span.length * group),
                span.cache.write(module.layer_idx, pairs.narrow(3, span.start, span.length)),
                scale,
                span.causal_mask(group, query),
            )
            for span in run
        ]
        mixed = torch.cat([part for part, _ in own], 2)
        if prefix is not None:
            run_rows = rows[:, :, run[0].start * group : run[-1].end * group]
            is_large = query.dtype == torch.bfloat16 and run_rows.shape[2] >= _LEAST_ROWS_FOR_BF16
            shared, shared_weight = (attend_in_bf16 if is_large else attend_fused)(
                run_rows, prefix.read(module.layer_idx), scale, None
            )
            share = torch.sigmoid(shared_weight - torch.cat([weight for _, weight in own], 2))
            mixed = torch.lerp(mixed.float(), shared.float(), share.unsqueeze(-1)).to(query.dtype)
        results.append(mixed)
    return torch.cat(results, 2).unflatten(2, (length, group)).transpose(1, 2).flatten(2, 3), None

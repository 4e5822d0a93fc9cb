"""Attention on an accelerator, in a number of operations that does not grow with the batch.

The keys and values of all sequences lie in one tensor for each layer, a slot to a token. Each pass gathers them into
a padded batch. A shared prefix has its slots once.
"""

import weakref
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reactune.models.torch_engine.attention import Cache, Span
from reactune.models.torch_engine.lookup import MOST_GUESSED

# Spans up to this long are decoding. They are batched apart, so that none is padded to the length of a prompt.
_LONGEST_SHORT_SPAN = 1 + MOST_GUESSED


@dataclass
class _Batch:
    queries: Tensor
    """For each sequence, the places of its new tokens in the pass."""
    slots: Tensor
    visible: Tensor


@dataclass
class Plan:
    pool: "Pool"
    new_slots: Tensor
    batches: list[_Batch]
    order: Tensor
    """Where each token of the pass stands among the batches' results."""


class Pool:
    def __init__(self, device: torch.device) -> None:
        self.size, self._device = 0, device
        self._layers: dict[int, Tensor] = {}
        self._free: list[int] = []
        self._slots: weakref.WeakKeyDictionary[Cache, array[int]] = weakref.WeakKeyDictionary()

    def plan(self, spans: Sequence[Span]) -> Plan:
        seen = [self._seen_by(span) for span in spans]
        new = np.concatenate([slots[-span.length :] for span, slots in zip(spans, seen, strict=True)])
        batches, order, done = [], np.zeros(len(new), np.int64), 0
        for short in (True, False):
            members = [n for n, span in enumerate(spans) if (span.length <= _LONGEST_SHORT_SPAN) == short]
            if not members:
                continue
            width = max(spans[n].length for n in members)
            queries, last = np.zeros((2, len(members), width), np.int64)
            slots = np.zeros((len(members), max(len(seen[n]) for n in members)), np.int64)
            for row, n in enumerate(members):
                start, end = spans[n].start, spans[n].end
                slots[row, : len(seen[n])] = seen[n]
                queries[row, : end - start] = range(start, end)
                last[row, : end - start] = range(len(seen[n]) - (end - start), len(seen[n]))
                order[start:end] = range(done, done + end - start)
                done += width
            visible = torch.arange(slots.shape[1], device=self._device) <= self._tensor(last)[:, None, :, None]
            batches.append(_Batch(self._tensor(queries), self._tensor(slots), visible))
        return Plan(self, self._tensor(new), batches, self._tensor(order))

    def _tensor(self, values: Any) -> Tensor:
        return torch.from_numpy(values).to(self._device)

    def _seen_by(self, span: Span) -> Any:
        """The slots of its prefix, its cache and its new tokens. A cache keeps its own for as long as it lives."""
        cache, length = span.cache, len(span.cache.tokens) + span.length
        if cache not in self._slots:
            weakref.finalize(cache, self._free.extend, self._slots.setdefault(cache, array("q")))
        own = self._slots[cache]
        while len(own) < length:
            own.append(self._free.pop() if self._free else self.size)
            self.size = max(self.size, own[-1] + 1)
        return np.concatenate([self._slots[cache.prefix], own[:length]] if cache.prefix else [own[:length]])

    def write(self, layer: int, slots: Tensor, pairs: Tensor) -> Tensor:
        """Store `pairs`, shaped (tokens, 2, heads, width). Return all of the layer's."""
        held = self._layers.get(layer, pairs[:0])
        if len(held) < self.size:
            held = self._layers[layer] = torch.cat(
                [held, held.new_zeros(self.size * 3 // 2 - len(held), *held.shape[1:])]
            )
        return held.index_copy_(0, slots, pairs)


def pooled_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **options: Any
) -> tuple[Tensor, None]:
    """A transformers attention function. The model's forward call passes it a `Plan` as `spans`."""
    plan: Plan = options["spans"]
    held = plan.pool.write(module.layer_idx, plan.new_slots, torch.stack((key[0], value[0])).permute(2, 0, 1, 3))
    group, tokens = query.shape[1] // key.shape[1], query[0].transpose(0, 1)
    results = []
    for batch in plan.batches:
        keys, values = held[batch.slots].permute(2, 0, 3, 1, 4)
        # Query heads that share a key head become extra rows, so that keys are never repeated.
        rows = tokens[batch.queries].transpose(1, 2).unflatten(1, (-1, group)).flatten(2, 3)
        visible = batch.visible.repeat(1, 1, group, 1)
        mixed = torch.nn.functional.scaled_dot_product_attention(
            rows, keys, values, visible, scale=options.get("scaling")
        )
        results.append(mixed.unflatten(2, (group, -1)).flatten(1, 2).transpose(1, 2).flatten(0, 1))
    return torch.cat(results)[plan.order][None], None

"""Attention on an accelerator, in a number of operations that hardly grows with the batch.

The keys and values of all sequences lie in one tensor for each layer, a slot to a token. Each pass gathers them into
a few padded batches of a bounded size. A shared prefix has its slots once.
"""

import sys
import weakref
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from reactune.models.torch_engine.attention import Cache, Span
from reactune.models.torch_engine.lookup import MOST_GUESSED
from reactune.models.torch_engine.requests import Limits

# Spans up to this long are decoding. They are batched apart, so that none is padded to the length of a prompt.
_LONGEST_SHORT_SPAN = 1 + MOST_GUESSED
# A longer span is worth a call of its own, which needs no mask and so can use flash attention. MPS has none.
_LONGEST_BATCHED_SPAN = 256
# Of one batch, with its padding. These bound the memory of the gathered keys, and of the mask.
_MOST_KEYS = 2**19
_MOST_PAIRS = 2**24
# Kernels want aligned masks, and MPS compiles a graph for each shape.
_KEYS_ROUNDED_TO = 128


@dataclass
class _Batch:
    queries: Tensor
    """For each sequence, the places of its new tokens in the pass."""
    slots: Tensor
    last: Tensor
    """For each query, the last key that it sees."""
    _mask: Tensor | None = None

    def attend(self, tokens: Tensor, held: Tensor, scale: float | None) -> Tensor:
        pairs = held.index_select(0, self.slots.flatten()).unflatten(0, self.slots.shape)
        keys, values = pairs.permute(2, 0, 3, 1, 4)
        group = tokens.shape[1] // keys.shape[1]
        if self._mask is None:
            is_hidden = torch.arange(keys.shape[2], device=keys.device) > self.last.repeat(1, group)[:, None, :, None]
            self._mask = keys.new_zeros(is_hidden.shape).masked_fill_(is_hidden, -torch.inf)
        # Query heads that share a key head become extra rows, so that keys are never repeated.
        rows = tokens[self.queries].transpose(1, 2).unflatten(1, (-1, group)).flatten(2, 3)
        mixed = scaled_dot_product_attention(rows, keys, values, self._mask, scale=scale)
        return torch.unflatten(mixed, 2, (group, -1)).flatten(1, 2).transpose(1, 2).flatten(0, 1)


@dataclass
class _LongSpan:
    start: int
    end: int
    slots: Tensor

    def attend(self, tokens: Tensor, held: Tensor, scale: float | None) -> Tensor:
        # Each key head is one item of a batch, which the query heads of its group all see, with no copy.
        rows = tokens[self.start : self.end].unflatten(1, (held.shape[2], -1)).permute(1, 2, 0, 3)
        pairs = held.index_select(0, self.slots).permute(1, 2, 0, 3)
        keys, values = pairs.unsqueeze(2).expand(-1, -1, rows.shape[1], -1, -1)
        causal = causal_lower_right(self.end - self.start, len(self.slots))
        return scaled_dot_product_attention(rows, keys, values, causal, scale=scale).flatten(0, 1).transpose(0, 1)


@dataclass
class Plan:
    pool: "Pool"
    new_slots: Tensor
    parts: list[_Batch | _LongSpan]
    order: Tensor
    """Where each token of the pass stands among the parts' results."""


class Pool:
    def __init__(self, device: torch.device, limits: Limits) -> None:
        self.size = self.capacity = 0
        self._device, self._limits = device, limits
        self._longest_batched = sys.maxsize if device.type == "mps" else _LONGEST_BATCHED_SPAN
        self._layers: dict[int, Tensor] = {}
        self._free: list[int] = []
        self._slots: weakref.WeakKeyDictionary[Cache, array[int]] = weakref.WeakKeyDictionary()

    def plan(self, spans: Sequence[Span]) -> Plan:
        seen = [self._seen_by(span) for span in spans]
        if self.size > self.capacity:
            self._grow()
        new = np.concatenate([slots[-span.length :] for span, slots in zip(spans, seen, strict=True)])
        parts: list[_Batch | _LongSpan] = []
        order, done = np.zeros(len(new), np.int64), 0
        for members in _groups([span.length for span in spans], [len(slots) for slots in seen], self._longest_batched):
            parts.append(self._part([spans[n] for n in members], [seen[n] for n in members]))
            width = max(spans[n].length for n in members)
            for n in members:
                order[spans[n].start : spans[n].end] = np.arange(done, done + spans[n].length)
                done += width
        return Plan(self, self._tensor(new), parts, self._tensor(order))

    def _part(self, spans: Sequence[Span], seen: Sequence[Any]) -> _Batch | _LongSpan:
        width = max(span.length for span in spans)
        if width > self._longest_batched:
            return _LongSpan(spans[0].start, spans[0].end, self._tensor(seen[0]))
        queries, last = np.zeros((2, len(spans), width), np.int64)
        slots = np.zeros((len(spans), _rounded(max(map(len, seen)))), np.int64)
        for row, (span, own) in enumerate(zip(spans, seen, strict=True)):
            slots[row, : len(own)] = own
            queries[row, : span.length] = np.arange(span.start, span.end)
            last[row, : span.length] = np.arange(len(own) - span.length, len(own))
        return _Batch(self._tensor(queries), self._tensor(slots), self._tensor(last))

    def _tensor(self, values: Any) -> Tensor:
        return torch.from_numpy(values).to(self._device)

    def _seen_by(self, span: Span) -> Any:
        """The slots of its prefix, its cache and its new tokens. A cache's slots are freed with it."""
        cache, length = span.cache, len(span.cache.tokens) + span.length
        if cache not in self._slots:
            weakref.finalize(cache, self._free.extend, self._slots.setdefault(cache, array("q")))
        own = self._slots[cache]
        self._free.extend(own[length:])
        del own[length:]
        while len(own) < length:
            own.append(self._free.pop() if self._free else self.size)
            self.size = max(self.size, own[-1] + 1)
        return np.concatenate([self._slots[cache.prefix], own] if cache.prefix else [own])

    def _grow(self) -> None:
        """Only as far as it is used, since another model may be opened later."""
        self.capacity = _rounded(max(self.size, min(2 * self.size, self._limits.cache_tokens)))
        for layer in self._layers:
            held = self._layers[layer]
            self._layers[layer] = held.new_zeros(self.capacity, *held.shape[1:])
            self._layers[layer][: len(held)] = held
        torch.cuda.empty_cache()  # the old tensors are too small to be of use again

    def write(self, layer: int, slots: Tensor, pairs: Tensor) -> Tensor:
        """Store `pairs`, shaped (tokens, 2, heads, width). Return all of the layer's."""
        if layer not in self._layers:
            self._layers[layer] = pairs.new_zeros(self.capacity, *pairs.shape[1:])
        return self._layers[layer].index_copy_(0, slots, pairs)


def _rounded(keys: int) -> int:
    return -(-keys // _KEYS_ROUNDED_TO) * _KEYS_ROUNDED_TO


def _groups(queries: Sequence[int], keys: Sequence[int], longest_batched: int) -> Iterator[list[int]]:
    """Given the numbers of each span's queries and keys, the spans that are attended to in one call."""
    longest_first = sorted(range(len(keys)), key=lambda n: -keys[n])
    yield from ([n] for n in longest_first if queries[n] > longest_batched)
    for least, most in ((1, _LONGEST_SHORT_SPAN), (_LONGEST_SHORT_SPAN + 1, longest_batched)):
        left = [n for n in longest_first if least <= queries[n] <= most]
        while left:
            length, width = keys[left[0]], max(queries[n] for n in left)
            count = max(1, min(_MOST_KEYS // length, _MOST_PAIRS // (length * width)))
            yield left[:count]
            del left[:count]


def pooled_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **options: Any
) -> tuple[Tensor, None]:
    """A transformers attention function. The model's forward call passes it a `Plan` as `spans`."""
    plan: Plan = options["spans"]
    held = plan.pool.write(module.layer_idx, plan.new_slots, torch.stack((key[0], value[0])).permute(2, 0, 1, 3))
    tokens = query[0].transpose(0, 1)
    results = [part.attend(tokens, held, options.get("scaling")) for part in plan.parts]
    return torch.cat(results)[plan.order][None], None

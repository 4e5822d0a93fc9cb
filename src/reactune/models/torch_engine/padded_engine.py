"""Decoding for any other architecture, through the model's own attention and cache.

Prompts are read one at a time, each from a saved copy of the cache of its opening, since a recurrent state cannot be
cut back. Their caches are then padded on the left and decoded as one batch.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, cache_utils

from reactune.models import hardware
from reactune.models.torch_engine.requests import Limits, Request

# Some templates cue a reply with words that they leave out of the history, so a copy ends before the cue.
_LONGEST_CUE = 8
_JOINABLE = (
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
    cache_utils.DummyLayer,
)


@dataclass(frozen=True)
class _Saved:
    tokens: list[int]
    cache: Any


@dataclass
class _Batch:
    requests: list[Request]
    cache: Any

    @property
    def lengths(self) -> list[int]:
        """Of what the cache holds for each. The last token chosen is still to be read."""
        return [len(one.prompt) + len(one.output) - 1 for one in self.requests]


class PaddedEngine:
    def __init__(self, network: Any, limits: Limits) -> None:
        self._network, self._limits, config = network, limits, network.config.get_text_config()
        self._empty = _Saved([], DynamicCache(config=network.config))
        self._most = None if all(type(layer) in _JOINABLE for layer in self._empty.cache.layers) else 1
        rope = getattr(config, "rope_parameters", None) or {}
        # Past this length every position turns otherwise, so nothing is shared between the two sides of it.
        self._rope_changes = (
            rope["original_max_position_embeddings"] if rope.get("rope_type") == "longrope" else math.inf
        )
        self._batch: _Batch | None = None
        self.tokens_computed = 0

    def clear(self) -> None:
        self._batch = None

    @torch.inference_mode()
    def step(self, requests: Sequence[Request]) -> None:
        side = self._is_long(len(requests[0].prompt) + len(requests[0].output))
        chosen = [one for one in requests if self._is_long(len(one.prompt) + len(one.output)) == side]
        try:
            self._step(chosen[: self._most])
        except Exception as error:
            self._batch = None  # it may be half updated, so each request is read again
            if hardware.is_out_of_memory(error):
                raise
            if len(chosen) == 1:
                chosen[0].fail(error)
            for request in chosen:
                if not request.done:
                    self.step([request])

    def _step(self, requests: Sequence[Request]) -> None:
        parts = [part] if (part := self._going_on(requests)) else []
        running = set(part.requests if part else ())
        for request in requests:
            if request not in running:
                cache, logits = self._prefill(request)
                request.choose(logits)
                if not request.done and not self._changes_side(request):
                    parts.append(_Batch([request], cache))
        self._batch = batch = _join(parts) if parts else None
        if batch:
            lengths, device = torch.tensor(batch.lengths), self._network.device
            longest = max(batch.lengths)
            logits = self._forward(
                [one.output[-1:] for one in batch.requests],
                batch.cache,
                position_ids=lengths[:, None].to(device),
                attention_mask=(torch.arange(longest + 1) >= longest - lengths[:, None]).long().to(device),
            )
            for request, row in zip(batch.requests, logits, strict=True):
                request.choose(row)
            if all(request.done for request in batch.requests):
                self._batch = None

    def _going_on(self, requests: Sequence[Request]) -> _Batch | None:
        """The running batch, less those that have left it."""
        batch, wanted = self._batch, set(requests)
        rows = [
            n for n, one in enumerate(batch.requests if batch else ()) if one in wanted and not self._changes_side(one)
        ]
        if not (batch and rows):
            return None
        if len(rows) == len(batch.requests):
            return batch
        batch.cache.reorder_cache(torch.tensor(rows))
        left = _Batch([batch.requests[n] for n in rows], batch.cache)
        _lay_out(left.cache, [left])
        return left

    def _is_long(self, length: int) -> bool:
        return length > self._rope_changes

    def _changes_side(self, request: Request) -> bool:
        return len(request.prompt) + len(request.output) == self._rope_changes + 1

    def _prefill(self, request: Request) -> tuple[Any, Tensor]:
        tokens, handle = request.prompt + request.output, request.handle
        shared, body = tokens[: request.shared_tokens], request.prompt[:-_LONGEST_CUE]

        def serves(opening: list[int]) -> bool:
            return bool(opening) and self._is_long(len(opening)) == self._is_long(len(tokens))

        saved = handle.cache
        if not (saved and serves(saved.tokens) and tokens[:-1][: len(saved.tokens)] == saved.tokens):
            if serves(shared) and request.prefix.cache is None:
                request.prefix.cache = self._read(self._empty, shared)[0]
            saved = request.prefix.cache if serves(shared) else self._empty
        if serves(body) and len(body) > len(saved.tokens):
            saved = handle.cache = self._read(saved, body)[0]
        whole, logits = self._read(saved, tokens)
        return whole.cache, logits

    def _read(self, saved: _Saved, tokens: list[int]) -> tuple[_Saved, Tensor]:
        # Keys and values are replaced as they grow, and never written to, so a copy can share them.
        same = [getattr(layer, name, None) for layer in saved.cache.layers for name in ("keys", "values")]
        cache = copy.deepcopy(saved.cache, {id(one): one for one in same})
        at_once = len(tokens) if self._is_long(len(tokens)) else self._limits.prefill_tokens
        for start in range(len(saved.tokens), len(tokens), at_once):
            part = tokens[start : start + at_once]
            positions = torch.arange(start, start + len(part), device=self._network.device)[None]
            logits = self._forward([part], cache, position_ids=positions)[0]
        return _Saved(tokens, cache), logits

    def _forward(self, ids: list[list[int]], cache: Any, **inputs: Tensor) -> Tensor:
        self.tokens_computed += sum(map(len, ids))
        given = torch.tensor(ids, device=self._network.device)
        logits: Tensor = self._network(input_ids=given, cache=cache, use_cache=True, logits_to_keep=1, **inputs).logits
        return logits[:, -1].float().cpu()


def _join(parts: Sequence[_Batch]) -> _Batch:
    longest = max(parts, key=lambda part: max(part.lengths))
    if len(parts) > 1:
        _lay_out(longest.cache, parts)
    return _Batch([request for part in parts for request in part.requests], longest.cache)


def _lay_out(cache: Any, parts: Sequence[_Batch]) -> None:
    """Give `cache` the rows of all the parts, padded on the left to the longest that is still wanted."""
    longest = max(length for part in parts for length in part.lengths)
    for layer, *layers in zip(cache.layers, *(part.cache.layers for part in parts), strict=True):
        if getattr(layer, "keys", None) is not None:
            held = min(longest, layer.keys.shape[-2])
            for name in ("keys", "values"):
                tensors = [getattr(one, name) for one in layers]
                padded = [torch.nn.functional.pad(one, (0, 0, held - one.shape[-2], 0)) for one in tensors]
                setattr(layer, name, torch.cat(padded))
        if hasattr(layer, "cumulative_length"):
            layer.cumulative_length = longest
        if hasattr(layer, "cumulative_length_linear"):
            layer.cumulative_length_linear.fill_(longest)
        for name in ("conv_states", "recurrent_states"):
            for index, state in getattr(layer, name, {}).items():
                if state is not None:
                    getattr(layer, name)[index] = torch.cat([getattr(one, name)[index] for one in layers])

"""Causal attention from plain matrix products, a tile of queries at a time.

On a CPU in bf16, torch's fused kernel multiplies at a fraction of the speed of these. As in that kernel, the scores
are computed again in the backward pass, so memory grows only in proportion to the tokens.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

_ROWS = 512  # of a tile's scores, which should stay in the processor's cache


def attend(query: Tensor, seen: list[Tensor], scale: float) -> Tensor:
    """The queries, (1, heads, tokens, width), stand for the last of the tokens seen. The result has their shape.

    Each part of `seen` holds keys and values: (2, key heads, tokens, width).
    """
    grouped = (query[0] * scale).unflatten(0, (seen[0].shape[1], -1))
    mixed: Tensor = _Attention.apply(grouped, *seen)  # type: ignore[no-untyped-call]
    return mixed.view(query.shape)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, query: Tensor, *seen: Tensor) -> Tensor:
        context.save_for_backward(query, *seen)  # in parts, since many rows share the first
        keys, values = torch.cat(seen, 2)
        mixed = query.new_empty(query.shape)
        for tile, visible, weights in _weights(query, keys):
            mixed[tile] = (weights @ values[visible]).view_as(mixed[tile])
        return mixed

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        query, *seen = context.saved_tensors
        keys, values = pairs = torch.cat(seen, 2)
        of_query = torch.empty_like(query)
        of_keys, of_values = of_pairs = pairs.new_zeros(pairs.mT.shape, dtype=torch.float32)  # sums of many tiles
        for tile, visible, weights in _weights(query, keys):
            (head, span), of_mixed = visible, gradient[tile].flatten(0, 1)
            of_scores = torch._softmax_backward_data(of_mixed @ values[visible].T, weights, -1, weights.dtype)
            of_query[tile] = (of_scores @ keys[visible]).view_as(of_query[tile])
            # A product is slow where its left side is transposed, so the small side is the one to turn.
            of_keys[head, :, span] += query[tile].flatten(0, 1).T.contiguous() @ of_scores
            of_values[head, :, span] += of_mixed.T.contiguous() @ weights
        return of_query, *of_pairs.mT.to(pairs.dtype).split([part.shape[2] for part in seen], 2)


def _weights(query: Tensor, keys: Tensor) -> Iterator[tuple[tuple[int, slice, slice], tuple[int, slice], Tensor]]:
    """For each tile: where its queries are, where the keys that they see are, and the softmax of their scores.

    The query heads that share a key head make the rows of one tile.
    """
    heads, group, length, _ = query.shape
    size, count = max(1, _ROWS // group), keys.shape[1]
    first = count - length
    # Tiles end at round positions, so that the same shapes come back and their compiled products serve again.
    ends = [first, *range(first - first % size + size, count, size), count]
    later = query.new_full((size, size), -torch.inf).triu(1)
    for start, end in pairwise(ends):
        for head in range(heads):
            tile, visible = (head, slice(None), slice(start - first, end - first)), (head, slice(end))
            scores = query[tile].flatten(0, 1) @ keys[visible].T
            scores.view(group, end - start, end)[:, :, start:] += later[: end - start, : end - start]
            yield tile, visible, scores.softmax(-1)

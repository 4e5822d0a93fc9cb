"""A batch of rows as one sequence, with no padding, in which the tokens that open all of them stand once.

Attention is computed in blocks, each against only what comes before it in its row. The loss and the gradients are
those of the padded batch.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from reactune.core.text import common_length
from reactune.rollout.rows import IGNORED

ATTENTION = "reactune_blocks"
_LEAST_BLOCK = 96
_MOST_BLOCKS = 4
_LONGEST_UNFUSED = 1024


@dataclass
class _Block:
    length: int
    earlier: list[int]
    """The blocks before it in its row."""
    _mask: Tensor | None = None

    def mask(self, keys: int, group: int, like: Tensor) -> Tensor:
        if self._mask is None:
            square = like.new_full((self.length, keys), -torch.inf).triu(keys - self.length + 1)
            self._mask = square.repeat_interleave(group, 0)
        return self._mask


@dataclass
class Packed:
    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    blocks: list[_Block] = field(default_factory=list)
    scored: list[int] = field(default_factory=list)
    """The places whose logits the loss needs."""
    targets: list[int] = field(default_factory=list)

    def _add(self, ids: list[int], start: int, earlier: list[int]) -> list[int]:
        """Return the blocks of the row so far."""
        self.ids += ids
        self.positions += range(start, start + len(ids))
        count = max(1, min(_MOST_BLOCKS, len(ids) // _LEAST_BLOCK))
        size = math.ceil(len(ids) / count) or 1
        for first in range(0, len(ids), size):
            self.blocks.append(_Block(min(size, len(ids) - first), earlier))
            earlier = [*earlier, len(self.blocks) - 1]
        return earlier


def pack(input_ids: list[list[int]], labels: list[list[int]]) -> Packed:
    """The rows are padded on the right. Nothing after a row's last label bears on the loss."""
    trained = [[place for place, label in enumerate(row) if place and label != IGNORED] for row in labels]
    rows = [ids[: max(places, default=0)] for ids, places in zip(input_ids, trained, strict=True)]
    shared, packed = min(common_length(rows[0], row) for row in rows), Packed()
    opening = packed._add(rows[0][:shared], 0, [])
    for row, row_labels, places in zip(rows, labels, trained, strict=True):
        shift = len(packed.ids) - shared
        packed._add(row[shared:], shared, opening)
        packed.scored += [place - 1 + (shift if place > shared else 0) for place in places]
        packed.targets += [row_labels[place] for place in places]
    return packed


def _block_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **options: Any
) -> tuple[Tensor, None]:
    """A transformers attention function. The model's forward call passes it `blocks`."""
    blocks: list[_Block] = options["blocks"]
    lengths, group = [block.length for block in blocks], query.shape[1] // key.shape[1]
    query, key = query.to(value.dtype), key.to(value.dtype)
    # Query heads that share a key head become extra rows, so that keys are never repeated.
    rows = query[0].unflatten(0, (-1, group)).transpose(1, 2).flatten(1, 2).split([group * n for n in lengths], 1)
    keys, values = key[0].split(lengths, 1), value[0].split(lengths, 1)
    mixed = []
    for number, block in enumerate(blocks):
        seen = [*block.earlier, number]
        seen_keys, seen_values = (torch.cat([parts[one] for one in seen], 1) for parts in (keys, values))
        mask = block.mask(seen_keys.shape[1], group, query)
        mixed.append(_attend(rows[number], seen_keys, seen_values, mask, options["scaling"]))
    return torch.cat(mixed, 1).unflatten(1, (-1, group)).transpose(0, 1).flatten(1, 2)[None], None


def _attend(rows: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    if rows.dtype == torch.bfloat16 and keys.shape[1] <= _LONGEST_UNFUSED:
        # Faster there than the fused kernel, but its memory grows with the square of a row's length.
        return torch.baddbmm(mask, rows, keys.mT, alpha=scale).softmax(-1) @ values
    return torch.nn.functional.scaled_dot_product_attention(rows[None], keys[None], values[None], mask, scale=scale)[0]


AttentionInterface.register(ATTENTION, _block_attention)

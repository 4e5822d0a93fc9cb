"""Rows laid end to end with no padding, after the tokens that open all of them, which are computed once.

Attention is computed in blocks, each against only what comes before it in its row. The loss and the gradients are
those of the padded batch.
"""

import math
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from reactune.core.text import common_length
from reactune.student.rows import IGNORED

ATTENTION = "reactune_blocks"
_LEAST_BLOCK = 96
_MOST_BLOCKS = 4
_LONGEST_UNFUSED = 1024
# Enough to keep a CPU's matrix units busy. More would only take memory.
_TOKENS_PER_PASS = 640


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
class Pass:
    """The tokens of one forward pass."""

    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    blocks: list[_Block] = field(default_factory=list)
    scored: list[int] = field(default_factory=list)
    """The places whose logits the loss needs."""
    targets: list[int] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    """Where each target stands among those of the batch, row after row."""

    def _add(self, ids: list[int], start: int, earlier: list[int]) -> list[int]:
        """Return the blocks of the row so far."""
        self.ids += ids
        self.positions += range(start, start + len(ids))
        size = math.ceil(len(ids) / max(1, min(_MOST_BLOCKS, len(ids) // _LEAST_BLOCK))) or 1
        for first in range(0, len(ids), size):
            self.blocks.append(_Block(min(size, len(ids) - first), earlier))
            earlier = [*earlier, len(self.blocks) - 1]
        return earlier


def pack(input_ids: list[list[int]], labels: list[list[int]]) -> list[Pass]:
    """One pass or, for a larger batch, a pass over the opening and then others that attend to it.

    The rows are padded on the right. Nothing after a row's last label bears on the loss.
    """
    trained = [[place for place, label in enumerate(row) if place and label != IGNORED] for row in labels]
    rows = [ids[: max(places, default=0)] for ids, places in zip(input_ids, trained, strict=True)]
    shared, passes, ranks = min(common_length(rows[0], row) for row in rows), [Pass()], count()
    is_one_pass = len(rows) == 1 or sum(len(row) - shared for row in rows) <= _TOKENS_PER_PASS
    opening = passes[0]._add(rows[0][:shared], 0, [])
    for row, row_labels, places in zip(rows, labels, trained, strict=True):
        own = row[shared:]
        if own and not is_one_pass and (len(passes) == 1 or len(passes[-1].ids) + len(own) > _TOKENS_PER_PASS):
            passes.append(Pass())
        shift = len(passes[-1].ids) - shared
        passes[-1]._add(own, shared, opening if is_one_pass else [])
        for place in places:
            holder, index = (passes[-1], place - 1 + shift) if place > shared else (passes[0], place - 1)
            holder.scored.append(index)
            holder.targets.append(row_labels[place])
            holder.ranks.append(next(ranks))
    return passes


def _block_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **options: Any
) -> tuple[Tensor, None]:
    """A transformers attention function. The model's forward call passes it `blocks`, `opening` and `written`.

    The last two hold keys and values by layer: those of an earlier pass, and those of this one.
    """
    blocks: list[_Block] = options["blocks"]
    lengths, group = [block.length for block in blocks], query.shape[1] // key.shape[1]
    query, key = query.to(value.dtype), key.to(value.dtype)
    # Query heads that share a key head become extra rows, so that keys are never repeated.
    rows = query[0].unflatten(0, (-1, group)).transpose(1, 2).flatten(1, 2).split([group * n for n in lengths], 1)
    keys, values = key[0].split(lengths, 1), value[0].split(lengths, 1)
    options["written"].setdefault(module.layer_idx, (key[0], value[0]))  # a checkpointed layer comes twice
    opening = [options["opening"][module.layer_idx]] if options["opening"] else []
    mixed = []
    for number, block in enumerate(blocks):
        seen = [*opening, *((keys[one], values[one]) for one in (*block.earlier, number))]
        seen_keys, seen_values = (torch.cat(parts, 1) for parts in zip(*seen, strict=True))
        mask = block.mask(seen_keys.shape[1], group, query)
        mixed.append(_attend(rows[number], seen_keys, seen_values, mask, options["scaling"]))
    return torch.cat(mixed, 1).unflatten(1, (-1, group)).transpose(0, 1).flatten(1, 2)[None], None


def _attend(rows: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float) -> Tensor:
    if rows.dtype == torch.bfloat16 and keys.shape[1] <= _LONGEST_UNFUSED:
        # Faster there than the fused kernel, but its memory grows with the square of a row's length.
        return torch.baddbmm(mask, rows, keys.mT, alpha=scale).softmax(-1) @ values
    return torch.nn.functional.scaled_dot_product_attention(rows[None], keys[None], values[None], mask, scale=scale)[0]


AttentionInterface.register(ATTENTION, _block_attention)

"""Attention over the blocks of a packed pass, in memory that grows only in proportion to its tokens."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface

from reactune.stages.train.packing import Block

NAME = "reactune_blocks"
Pairs = dict[int, Tensor]
"""By layer, the keys and values: (2, heads, tokens, width)."""

# A block whose keys are this many times its queries gathers them again in the backward pass, and keeps no copy.
_KEYS_PER_QUERY = 8
_LONG = 2048
# cuDNN's kernel is the fastest on long rows, but it builds a plan for each new length.
_LONG_ON_CUDA, _LENGTH_STEP = 4096, 1024
_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_LEAST_CHUNK, _MOST_CHUNKS, _LARGEST_CHUNK = 96, 4, 512
_LONGEST_UNFUSED = 1024


@dataclass
class Layout:
    """What the model's forward call hands to each layer's attention."""

    blocks: list[Block]
    opening: Pairs | None = None
    """Block 0, where an earlier pass computed it."""
    written: Pairs | None = None
    """Filled with the keys and values of this pass, where a later one needs them."""
    masks: dict[tuple[int, int], Tensor] = field(default_factory=dict)


def _block_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **options: Any
) -> tuple[Tensor, None]:
    layout: Layout = options["layout"]
    lengths, pairs = [block.length for block in layout.blocks], torch.cat((key.to(value.dtype), value))
    if layout.written is not None:
        layout.written.setdefault(module.layer_idx, pairs)  # a checkpointed layer comes twice
    own = pairs.split(lengths, 2)
    # Where the rows share no opening, no block looks at what stands in for it.
    numbered = own if layout.opening is None else (layout.opening.get(module.layer_idx, pairs), *own)
    mixed = []
    for block, queries, last in zip(layout.blocks, query.to(value.dtype).split(lengths, 2), own, strict=True):
        if block.length:
            seen = [_first(numbered[number], count) for number, count in block.earlier]
            mixed += _attend(queries, [*seen, last], options["scaling"], layout.masks)
    return _joined(mixed, 1), None


def _attend(query: Tensor, seen: list[Tensor], scale: float, masks: dict[tuple[int, int], Tensor]) -> list[Tensor]:
    """The queries stand for the last of the tokens seen. The results are shaped (1, tokens, heads, width)."""
    device, length, keys = _device(query), query.shape[2], sum(one.shape[2] for one in seen)
    if device != "mps" and keys > (_LONG_ON_CUDA if device == "cuda" else _LONG) and 2 * length >= keys:
        return [_square(query, seen, scale)]
    is_recomputed = keys > _KEYS_PER_QUERY * length
    if device == "cuda":
        return [_recomputed(_flash, query, seen, scale) if is_recomputed else _flash(query, seen, scale)]
    # A long row's masks would be too large to keep, and MPS has no fused backward pass, so it would keep every score.
    is_recomputed = is_recomputed or keys > _LONG or device == "mps"
    chunks = max(1, min(_MOST_CHUNKS, length // _LEAST_CHUNK), math.ceil(length / _LARGEST_CHUNK))
    mixed, end = [], 0
    for part in query.split(math.ceil(length / chunks), 2):  # each is spared the keys that come after it
        end += part.shape[2]
        so_far = [*seen[:-1], _first(seen[-1], end)]
        mixed.append(
            _recomputed(_masked, part, so_far, scale, None) if is_recomputed else _masked(part, so_far, scale, masks)
        )
    return mixed


def _square(query: Tensor, seen: list[Tensor], scale: float) -> Tensor:
    """Plain causal attention, with idle queries for the earlier tokens. It needs no mask."""
    pairs, length = _joined(seen, 2), query.shape[2]
    before = pairs.shape[2] - length
    after = -pairs.shape[2] % _LENGTH_STEP if _device(query) == "cuda" else 0
    if before or after:
        query, pairs = pad(query, (0, 0, before, after)), pad(pairs, (0, 0, 0, after))
    keys, values = _for_kernel(pairs, query)
    mixed = scaled_dot_product_attention(query, keys, values, is_causal=True, scale=scale, enable_gqa=True)
    return mixed.transpose(1, 2)[:, before : before + length]


def _flash(query: Tensor, seen: list[Tensor], scale: float) -> Tensor:
    keys, values = _for_kernel(_joined(seen, 2), query)
    causal = causal_lower_right(query.shape[2], keys.shape[2])
    with sdpa_kernel(_WITHOUT_CUDNN):
        mixed = scaled_dot_product_attention(query, keys, values, causal, scale=scale, enable_gqa=True)
    return mixed.transpose(1, 2)


def _for_kernel(pairs: Tensor, query: Tensor) -> tuple[Tensor, ...]:
    if _device(query) == "cuda" and (query.dtype == torch.float32 or torch.cuda.get_device_capability() < (8, 0)):
        # The one fused kernel that is left wants a key head for each query head.
        pairs = pairs.repeat_interleave(query.shape[1] // pairs.shape[1], 1)
    return tuple(pairs.split(1))


def _masked(query: Tensor, seen: list[Tensor], scale: float, masks: dict[tuple[int, int], Tensor] | None) -> Tensor:
    keys, values = _joined(seen, 2).unbind()
    length, count, group = query.shape[2], keys.shape[1], query.shape[1] // keys.shape[0]
    masks = {} if masks is None else masks
    if (length, count) not in masks:
        masks[length, count] = query.new_full((length, count), -torch.inf).triu(count - length + 1).repeat(group, 1)
    # Query heads that share a key head become extra rows, so that keys are never repeated.
    rows, mask = query.reshape(keys.shape[0], group * length, -1), masks[length, count]
    if rows.dtype == torch.bfloat16 and count <= _LONGEST_UNFUSED:
        # Faster there than the fused kernel, but its memory grows with the square of a row's length.
        mixed = torch.baddbmm(mask, rows, keys.mT, alpha=scale).softmax(-1) @ values
    else:
        mixed = scaled_dot_product_attention(rows[None], keys[None], values[None], mask, scale=scale)
    return mixed.reshape(query.shape).transpose(1, 2)


def _recomputed(attend: Any, *arguments: Any) -> Tensor:
    mixed: Tensor = checkpoint(attend, *arguments, use_reentrant=False, preserve_rng_state=False)
    return mixed


def _device(tensor: Tensor) -> str:
    return tensor.device.type


def _first(pairs: Tensor, count: int) -> Tensor:
    return pairs if count == pairs.shape[2] else pairs[:, :, :count]


def _joined(parts: list[Tensor], dimension: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dimension)


AttentionInterface.register(NAME, _block_attention)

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

from reactune.stages.train import tiled_attention
from reactune.stages.train.packing import Block

NAME = "reactune_blocks"
Pairs = dict[int, Tensor]
"""By layer, the keys and values: (2, heads, tokens, width)."""
Masks = dict[tuple[int, int, int | None], Tensor]

# A block whose keys are this many times its queries gathers them again in the backward pass, and keeps no copy.
_KEYS_PER_QUERY = 8
_LONG = 2048
# cuDNN's kernel is the fastest on long rows, but it builds a plan for each new length.
_LONG_ON_CUDA, _LENGTH_STEP = 4096, 1024
_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_LEAST_CHUNK, _MOST_CHUNKS, _LARGEST_CHUNK = 96, 4, 512
_LONGEST_UNFUSED = 1024
_WIDTH_STEP = 8  # of a head, in a GPU's kernels


@dataclass
class Layout:
    """What the model's forward call hands to each layer's attention."""

    blocks: list[Block]
    opening: Pairs | None = None
    """Block 0, where an earlier pass computed it."""
    written: Pairs | None = None
    """Filled with the keys and values of this pass, where a later one needs them."""
    masks: Masks = field(default_factory=dict)


@dataclass(frozen=True)
class _Layer:
    scale: float
    window: int | None
    sinks: list[Tensor]
    """A key that every query sees, if the layer has one."""


def _block_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, **options: Any
) -> tuple[Tensor, None]:
    layout: Layout = options["layout"]
    query, pairs = query.to(value.dtype), torch.cat((key.to(value.dtype), value))
    sinks: list[Tensor] = []
    if options.get("s_aux") is not None:
        query, pairs, sinks = _with_sinks(query, pairs, options["s_aux"] / options["scaling"])
    if layout.written is not None:
        layout.written.setdefault(module.layer_idx, pairs)  # a checkpointed layer comes twice
    layer = _Layer(options["scaling"], options.get("sliding_window"), sinks)
    lengths = [block.length for block in layout.blocks]
    own = pairs.split(lengths, 2)
    # Where the rows share no opening, no block looks at what stands in for it.
    numbered = own if layout.opening is None else (layout.opening.get(module.layer_idx, pairs), *own)
    mixed = []
    for block, queries, last in zip(layout.blocks, query.split(lengths, 2), own, strict=True):
        if block.length:
            seen = [_first(numbered[number], count) for number, count in block.earlier]
            mixed += _attend(queries, [*seen, last], layer, layout.masks)
    return _joined(mixed, 1)[..., : value.shape[-1]], None


def _with_sinks(query: Tensor, pairs: Tensor, scores: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
    """gpt-oss adds a score for each head to the softmax. That is a key of no value, in a dimension of its own."""
    column = scores.to(query.dtype).view(1, -1, 1, 1).expand(*query.shape[:3], 1)
    sink = pairs.new_zeros(2, pairs.shape[1], 1, pairs.shape[3] + _WIDTH_STEP)
    sink[0, :, :, -1] = 1
    return torch.cat((pad(query, (0, _WIDTH_STEP - 1)), column), 3), pad(pairs, (0, _WIDTH_STEP)), [sink]


def _attend(query: Tensor, seen: list[Tensor], layer: _Layer, masks: Masks) -> list[Tensor]:
    """The queries stand for the last of the tokens seen. The results are shaped (1, tokens, heads, width)."""
    device, length, keys = _device(query), query.shape[2], sum(one.shape[2] for one in seen)
    is_recomputed = keys > _KEYS_PER_QUERY * length
    if not layer.window or keys <= layer.window:
        if device == "cpu" and query.dtype == torch.bfloat16 and keys > _LONGEST_UNFUSED:
            return [tiled_attention.attend(query, [*layer.sinks, *seen], layer.scale).transpose(1, 2)]
        if device != "mps" and keys > (_LONG_ON_CUDA if device == "cuda" else _LONG) and 2 * length >= keys:
            return [_square(query, seen, layer)]
        if device == "cuda":
            return [_recomputed(_flash, query, seen, layer) if is_recomputed else _flash(query, seen, layer)]
    # A long row's masks would be too large to keep, and MPS has no fused backward pass, so it would keep every score.
    is_recomputed = is_recomputed or keys > _LONG or device == "mps"
    chunks = max(1, min(_MOST_CHUNKS, length // _LEAST_CHUNK), math.ceil(length / _LARGEST_CHUNK))
    mixed, end = [], 0
    for part in query.split(math.ceil(length / chunks), 2):  # each is spared the keys that it cannot see
        end += part.shape[2]
        near = [*seen[:-1], _first(seen[-1], end)]
        near = _last(near, part.shape[2] + layer.window - 1) if layer.window else near
        mixed.append(_recomputed(_masked, part, near, layer) if is_recomputed else _masked(part, near, layer, masks))
    return mixed


def _square(query: Tensor, seen: list[Tensor], layer: _Layer) -> Tensor:
    """Plain causal attention, with idle queries for the earlier tokens. It needs no mask."""
    pairs, length = _joined([*layer.sinks, *seen], 2), query.shape[2]
    before = pairs.shape[2] - length
    after = -pairs.shape[2] % _LENGTH_STEP if _device(query) == "cuda" else 0
    if before or after:
        query, pairs = pad(query, (0, 0, before, after)), pad(pairs, (0, 0, 0, after))
    keys, values = _for_kernel(pairs, query)
    mixed = scaled_dot_product_attention(query, keys, values, is_causal=True, scale=layer.scale, enable_gqa=True)
    return mixed.transpose(1, 2)[:, before : before + length]


def _flash(query: Tensor, seen: list[Tensor], layer: _Layer) -> Tensor:
    keys, values = _for_kernel(_joined([*layer.sinks, *seen], 2), query)
    causal = causal_lower_right(query.shape[2], keys.shape[2])
    with sdpa_kernel(_WITHOUT_CUDNN):
        mixed = scaled_dot_product_attention(query, keys, values, causal, scale=layer.scale, enable_gqa=True)
    return mixed.transpose(1, 2)


def _for_kernel(pairs: Tensor, query: Tensor) -> tuple[Tensor, ...]:
    if _device(query) == "cuda" and (query.dtype == torch.float32 or torch.cuda.get_device_capability() < (8, 0)):
        # The one fused kernel that is left wants a key head for each query head.
        pairs = pairs.repeat_interleave(query.shape[1] // pairs.shape[1], 1)
    return tuple(pairs.split(1))


def _masked(query: Tensor, seen: list[Tensor], layer: _Layer, masks: Masks | None = None) -> Tensor:
    keys, values = _joined([*layer.sinks, *seen], 2).unbind()
    length, count, group = query.shape[2], keys.shape[1], query.shape[1] // keys.shape[0]
    masks = {} if masks is None else masks
    if (shape := (length, count, layer.window)) not in masks:
        masks[shape] = _mask(query, count - len(layer.sinks), layer).repeat(group, 1)
    # Query heads that share a key head become extra rows, so that keys are never repeated.
    rows, mask = query.reshape(keys.shape[0], group * length, -1), masks[shape]
    if rows.is_cpu and rows.dtype == torch.bfloat16 and count <= _LONGEST_UNFUSED:
        # Faster there than the fused kernel, but its memory grows with the square of a row's length.
        mixed = torch.baddbmm(mask, rows, keys.mT, alpha=layer.scale).softmax(-1) @ values
    else:
        with sdpa_kernel(_WITHOUT_CUDNN):
            mixed = scaled_dot_product_attention(rows[None], keys[None], values[None], mask, scale=layer.scale)
    return mixed.reshape(query.shape).transpose(1, 2)


def _mask(query: Tensor, keys: int, layer: _Layer) -> Tensor:
    closed, earlier = query.new_full((query.shape[2], keys), -torch.inf), keys - query.shape[2]
    mask = closed.triu(earlier + 1)
    if layer.window:
        mask += closed.tril(earlier - layer.window)
    return pad(mask, (len(layer.sinks), 0))


def _recomputed(attend: Any, *arguments: Any) -> Tensor:
    mixed: Tensor = checkpoint(attend, *arguments, use_reentrant=False, preserve_rng_state=False)
    return mixed


def _device(tensor: Tensor) -> str:
    return tensor.device.type


def _first(pairs: Tensor, count: int) -> Tensor:
    return pairs if count == pairs.shape[2] else pairs[:, :, :count]


def _last(parts: list[Tensor], count: int) -> list[Tensor]:
    kept: list[Tensor] = []
    for pairs in reversed(parts):
        if count > 0:
            kept.insert(0, pairs[:, :, -count:])
        count -= pairs.shape[2]
    return kept


def _joined(parts: list[Tensor], dimension: int) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dimension)


AttentionInterface.register(NAME, _block_attention)

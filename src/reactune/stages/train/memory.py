"""How much memory a training step takes, from the model's shape. `benchmarks/memory.py` holds it to measured peaks."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import cache
from typing import Any

from reactune.config.schema import ModelConfig, TrainConfig
from reactune.models import hardware
from reactune.models.weights import dequantising, load_skeleton, stored_quantisation
from reactune.stages.train import ranks
from reactune.stages.train.anatomy import adapted_layers, can_pack, expert_weights, linear_layers

MOST_LOGITS = 2**26
"""More are computed in tiles."""
_BYTES_PER_LOGIT = 14
# In fp32: the weight, its gradient and Adam's two moments. Then a copy in bf16 for the forward pass.
_BYTES_PER_TRAINED_WEIGHT = 18
_BYTES_PER_QUANTISED_WEIGHT = 0.53
# The backward pass through a layer holds gradients beside what the layer saved.
_AT_WORK = 1.5
# The gaps that the allocator leaves between activations.
_GAPS = {"cuda": 1.1, "mps": 1.3, "cpu": 1.35}
_LIBRARIES = {"cuda": 0.5e9, "mps": 0.5e9, "cpu": 0.7e9}
_WITH_HEAD_NORMS = ("qwen3", "gemma3", "gemma4", "olmo", "lfm2")
_MOST_TOKENS = 2**24


@dataclass(frozen=True)
class _Sizes:
    parameters: int
    quantisable: int
    in_experts: int
    adapter_sides: int
    """Times the rank, the adapter's parameters."""


@dataclass(frozen=True)
class Footprint:
    """Of training one model by one method on one device."""

    device: str
    weights: float
    """With the gradients and the optimiser's state."""
    fixed: float
    per_token: float
    per_pair: float
    """Of tokens in one row, where attention holds a mask or its scores."""
    vocabulary: int

    def activations(self, tokens: int, rows: int = 1) -> float:
        logits = _BYTES_PER_LOGIT * min(MOST_LOGITS, rows * tokens * self.vocabulary)
        return self.fixed + logits + rows * tokens * (self.per_token + tokens * self.per_pair)

    def peak(self, tokens: int, rows: int = 1) -> float:
        """The bytes that the process holds on the device, with so many rows of that length in a pass."""
        return _LIBRARIES[self.device] + self.weights + _GAPS[self.device] * self.activations(tokens, rows)

    def share_within(self, budget: float, tokens: int, rows: int) -> float:
        """Of this model's size, for a smaller one of its family. That is mostly narrower, and nearly as deep."""

        def peak(percent: int) -> float:
            share, activations = percent / 100, _GAPS[self.device] * self.activations(tokens, rows)
            return float(_LIBRARIES[self.device] + share * self.weights + share ** (1 / 3) * activations)

        return bisect_right(range(1, 100), budget, key=peak) / 100

    def tokens_within(self, budget: float) -> int:
        """In one row."""
        return bisect_right(range(1, _MOST_TOKENS), budget, key=self.peak)


def footprint(model: ModelConfig, settings: TrainConfig, *, packs: bool = True) -> Footprint:
    """`packs` is false for TRL's own trainers."""
    name, revision, (device, dtype) = str(model.model), model.revision, hardware.choose(model)
    skeleton, sizes, size = load_skeleton(name, revision), _sizes(name, revision), dtype.itemsize
    shape, is_full = skeleton.config.get_text_config(), settings.method == "full"
    layers = shape.num_hidden_layers
    is_quantised = settings.method == "qlora" or (
        stored_quantisation(name, revision) and not dequantising(name, revision)
    )
    quantised = sizes.quantisable if is_quantised else 0
    trained = sizes.parameters if is_full else settings.lora_rank * sizes.adapter_sides
    weights = _BYTES_PER_TRAINED_WEIGHT * trained
    frozen = 0 if is_full else size * (sizes.parameters - quantised) + _BYTES_PER_QUANTISED_WEIGHT * quantised

    # A checkpointed layer keeps only its input, until its turn in the backward pass.
    held = _AT_WORK + (0 if settings.activation_checkpointing else layers - 1)
    stream = 4 if is_full else size
    inputs = layers * shape.hidden_size * stream if settings.activation_checkpointing else 0
    is_packed = packs and can_pack(skeleton.config)
    layer = _saved_by_layer(
        shape, size, is_fused=device == "cuda" and packs and not ranks.is_sharded(), is_full=is_full
    )
    # The keys and values of an opening stay for the whole batch, with their gradients. It may be half of the row.
    opening = layers * 2 * _widths(shape)[1] * size if is_packed and settings.activation_checkpointing else 0
    has_scores = not is_packed and (device == "mps" or not skeleton._supports_sdpa)
    pair = shape.num_attention_heads * (4 + size) if has_scores else 0 if is_packed else size
    return Footprint(
        device,
        weights=(weights + frozen) / (ranks.world_size() if ranks.is_sharded() else 1),
        # Quantised experts are multiplied at full precision, and those are what a layer saves.
        fixed=held * size * sizes.in_experts / layers if settings.method == "qlora" else 0,
        per_token=inputs + opening + held * layer,
        per_pair=held * pair,
        vocabulary=shape.vocab_size,
    )


@cache
def _sizes(name: str, revision: str | None) -> _Sizes:
    skeleton = load_skeleton(name, revision)
    in_experts = sum(weight.numel() for weight in expert_weights(skeleton).values())
    return _Sizes(
        parameters=skeleton.num_parameters(),
        quantisable=in_experts or sum(layer.weight.numel() for layer in linear_layers(skeleton).values()),
        in_experts=in_experts,
        adapter_sides=sum(sum(layer.weight.shape) for layer in adapted_layers(skeleton).values()),
    )


def _saved_by_layer(shape: Any, size: int, *, is_fused: bool, is_full: bool) -> int:
    """The bytes that the backward pass needs for each token."""
    hidden, (queries, keys) = shape.hidden_size, _widths(shape)
    # Unfused, a norm keeps its input in fp32. Some families also norm each head.
    normed = 2 * hidden + (queries + keys if shape.model_type.startswith(_WITH_HEAD_NORMS) else 0)
    norms = normed * ((size if is_fused else 4) + (4 if is_full else 0))
    attention = hidden + 4 * queries + 2 * keys  # with the padded copies of a long row
    chosen = _number(shape, "num_experts_per_tok") if _number(shape, "num_experts", "num_local_experts") else 0
    if chosen:
        inner = _number(shape, "moe_intermediate_size", "intermediate_size")
        shared = _number(shape, "shared_expert_intermediate_size", "shared_intermediate_size")
        kept = 6 if shape.model_type == "gpt_oss" else 4  # its gate clamps, and takes more steps
        feed_forward = hidden + chosen * (2 * hidden + kept * inner) + 4 * shared
    else:
        feed_forward = hidden + 4 * (_number(shape, "shared_intermediate_size", "intermediate_size") or 4 * hidden)
    return int(norms + size * (attention + feed_forward))


def _widths(shape: Any) -> tuple[int, int]:
    """Of a token's queries, and of its keys."""
    heads = _number(shape, "num_attention_heads") or 1
    width = _number(shape, "head_dim") or shape.hidden_size // heads
    return heads * width, (_number(shape, "num_key_value_heads") or heads) * width


def _number(shape: Any, *names: str) -> int:
    """The first of these settings that the family has."""
    values = (getattr(shape, name, None) for name in names)
    return next((value for value in values if isinstance(value, int) and value), 0)

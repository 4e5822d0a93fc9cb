"""The parts of a network that are adapted, quantised or left alone. They are found by shape, not by name."""

from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D

from reactune.models.torch_engine.engine import has_plain_attention
from reactune.models.weights import is_multimodal

# Their attention is as plain as that of the families that the engine packs. A test checks each.
PACKED_MIXTURES = frozenset({"qwen3_moe", "mixtral"})


def can_pack(shape: Any) -> bool:
    """Whether rows can be laid end to end, and can branch."""
    is_plain_mixture = shape.model_type in PACKED_MIXTURES and not shape.sliding_window
    return (is_plain_mixture or has_plain_attention(shape)) and not shape.attention_dropout


def besides_text(network: Any) -> list[str]:
    """The parts of a multimodal model that read its other inputs."""
    if not is_multimodal(network.config):
        return []
    text, inner = (network.get_decoder(), network.get_output_embeddings()), network.base_model
    prefix = "" if inner is network else f"{network.base_model_prefix}."
    return [] if inner in text else [prefix + name for name, part in inner.named_children() if part not in text]


def expert_weights(network: Any) -> dict[str, nn.Parameter]:
    """A mixture holds each matrix of all its experts in one tensor."""
    return {
        f"{path}.{name}": weight
        for path, module in network.named_modules()
        if hasattr(module, "num_experts")
        for name, weight in module.named_parameters(recurse=False)
        if weight.dim() == 3
    }


def linear_layers(network: Any) -> dict[str, Any]:
    """All but the output layer."""
    head = network.get_output_embeddings()
    layers = network.named_modules()
    return {path: one for path, one in layers if isinstance(one, nn.Linear | Conv1D) and one is not head}


def adapted_layers(network: Any) -> dict[str, Any]:
    """The linear layers of the language model, less a mixture's feed-forward blocks.

    An adapter on every expert would be larger than many students, and few servers could load it.
    """
    unused = tuple(f"{name}." for name in besides_text(network))
    blocks = {name.split(".")[-3] for name in expert_weights(network)}  # as in layers.0.mlp.experts.down_proj
    return {
        path: layer
        for path, layer in linear_layers(network).items()
        if not f"{path}.".startswith(unused) and blocks.isdisjoint(path.split("."))
    }

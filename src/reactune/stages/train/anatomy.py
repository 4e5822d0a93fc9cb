"""The parts of a network that are adapted, quantised or left alone. They are found by shape, not by name."""

from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D

from reactune.models.torch_engine.engine import PACKED_ARCHITECTURES
from reactune.models.weights import is_multimodal

# Those whose only way to mix tokens is causal attention, with or without a window or sinks. A test checks each.
PACKED_FAMILIES = PACKED_ARCHITECTURES | {"qwen3_moe", "mixtral", "gpt_oss", "gemma3_text", "olmo3"}


def can_pack(shape: Any) -> bool:
    """Whether rows can be laid end to end, and can branch."""
    if shape.model_type not in PACKED_FAMILIES or shape.attention_dropout:
        return False
    layers = set(getattr(shape, "layer_types", None) or ())
    # These rotary embeddings change with the longest row of a pass.
    is_rope_shifting = (shape.rope_parameters or {}).get("rope_type") in ("longrope", "dynamic")
    return layers <= {"full_attention", "sliding_attention"} and not is_rope_shifting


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

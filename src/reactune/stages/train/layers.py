"""Faster forms of a model's layers, for training. They compute the same, and leave the saved weights as they are."""

from functools import partial
from inspect import signature
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn
from torch.nn.functional import rms_norm

from reactune.models.torch_engine import prepacking


def add_updates_in_place(model: nn.Module) -> None:
    """LoRA with no temporary as large as a layer's output. On a CPU, PEFT's three take a fifth of a step.

    It is for plain LoRA, as it is set up here: one adapter, always on, with no dropout.
    """
    for layer in model.modules():
        if type(layer) is LoraLinear and type(layer.base_layer) is nn.Linear:
            layer.forward = partial(_add_update, layer)


def _add_update(layer: Any, rows: Tensor) -> Tensor:
    name, flat = layer.active_adapters[0], rows.flatten(0, -2)
    result: Tensor = layer.base_layer(flat)
    result.addmm_(layer.lora_A[name](flat) * layer.scaling[name], layer.lora_B[name].weight.T.to(result.dtype))
    return result.view(*rows.shape[:-1], result.shape[1])


def multiply_by_onednn(model: nn.Module) -> None:
    """For frozen layers in fp32, which torch gives to MKL. In bf16 it calls oneDNN itself."""
    for layer in model.modules():
        is_frozen = type(layer) is nn.Linear and not any(one.requires_grad for one in layer.parameters())
        if is_frozen and layer.weight.dtype == torch.float32:
            layer.forward = partial(_frozen_product, layer)


def is_onednn_faster() -> bool:
    """On AMD's processors it is: by a tenth with AVX2, and twice with AVX-512, which MKL leaves unused there."""
    return "AMD" in torch.cpu.get_capabilities().get("cpu_name", "") and prepacking.supports(torch.float32)


def _frozen_product(layer: Any, rows: Tensor) -> Tensor:
    result: Tensor = _FrozenProduct.apply(rows, layer.weight, layer.bias)  # type: ignore[no-untyped-call]
    return result


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        context.weight = weight
        return _product(rows, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return _product(gradient, context.weight.T, None), None, None


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
    if not rows.numel():
        return rows.new_empty(*rows.shape[:-1], len(weight))
    return torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")


def fuse_norms(model: nn.Module) -> None:
    """On CUDA, torch's RMS norm is one kernel, where transformers' is eight and keeps a copy of its input in fp32."""
    is_plain: dict[type, bool] = {}
    for layer in model.modules():
        kind = type(layer)
        if kind.__name__.endswith("RMSNorm") and hasattr(layer, "variance_epsilon"):
            if kind not in is_plain:
                is_plain[kind] = _is_plain_norm(layer)
            if is_plain[kind]:
                layer.forward = partial(_norm, layer)


@torch.no_grad()
def _is_plain_norm(layer: Any) -> bool:
    """Some families add 1 to the weight, or take a gate."""
    weight = getattr(layer, "weight", None)
    if weight is None or weight.dim() != 1 or len(signature(type(layer).forward).parameters) != 2:
        return False
    rows = torch.linspace(-1, 3, len(weight), device=weight.device, dtype=weight.dtype)[None, None]
    return torch.allclose(layer(rows).float(), _norm(layer, rows).float(), rtol=0.02, atol=1e-3)


def _norm(layer: Any, rows: Tensor) -> Tensor:
    with torch.autocast(rows.device.type, enabled=False):
        return rms_norm(rows.to(layer.weight.dtype), layer.weight.shape, layer.weight, layer.variance_epsilon)

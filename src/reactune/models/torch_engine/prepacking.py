"""Linear layers for inference on a CPU. The matrix library would otherwise rearrange each weight at every call."""

import torch
from torch import Tensor, nn

_USUAL_ROWS = 32


class _Prepacked(nn.Module):
    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _USUAL_ROWS)
        self._bias = layer.bias

    def forward(self, rows: Tensor) -> Tensor:
        result: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, self._weight, self._bias, "none", [], "")
        return result


def prepack(module: nn.Module) -> None:
    """Replace the layers one by one, so that the weights are never held twice."""
    for name in [name for name, _ in module.named_children()]:
        child = module.get_submodule(name)
        if type(child) is nn.Linear and child.weight.is_cpu and supports(child.weight.dtype):
            setattr(module, name, _Prepacked(child))
        else:
            prepack(child)


def supports(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")

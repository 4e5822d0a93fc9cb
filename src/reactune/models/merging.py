"""An adapter folded into its model, so that inference pays nothing for it."""

from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn

_MOST_LOST = 0.05


class _Unmerged(nn.Module):
    def __init__(self, base: nn.Module, update: nn.Module) -> None:
        super().__init__()
        self.base, self.update = base, update

    def forward(self, rows: Tensor) -> Tensor:
        result: Tensor = self.base(rows) + self.update(rows)
        return result


@torch.no_grad()
def merged(tuned: Any) -> Any:
    """Added to a bf16 weight, a small update rounds to nothing. Such a layer keeps its update beside it."""
    name, updates = tuned.active_adapter, {}
    for path, layer in tuned.get_base_model().named_modules():
        if isinstance(layer, LoraLinear) and _share_lost(layer, name) > _MOST_LOST:
            layer.lora_B[name].weight *= layer.scaling[name]
            updates[path] = nn.Sequential(layer.lora_A[name], layer.lora_B[name]).to(layer.weight.dtype)
            layer.scaling[name] = 0  # the merge then adds nothing
    network = tuned.merge_and_unload()
    for path, update in updates.items():
        network.set_submodule(path, _Unmerged(network.get_submodule(path), update))
    return network


def _share_lost(layer: Any, name: str) -> float:
    if layer.weight.dtype == torch.float32:
        return 0.0
    weight, update = layer.weight.float(), layer.get_delta_weight(name).float()
    lost = weight + update - (weight + update).to(layer.weight.dtype)
    return float((lost * update).sum() / update.square().sum().clamp(min=1e-30))

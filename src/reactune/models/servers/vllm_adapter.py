"""What vLLM must be told to take an adapter."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import safe_open

_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
_COUNTS_OF_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts")


@dataclass(frozen=True)
class Adapter:
    folder: Path
    rank: int
    """The highest of any layer's. PEFT doubles it where a mixture's experts have two matrices in one."""
    layers: tuple[str, ...]
    """The last part of each adapted layer's name."""
    has_experts: bool

    @classmethod
    def find(cls, tuned: Path | None) -> "Adapter | None":
        if not (tuned and (tuned / "adapter_config.json").exists()):
            return None
        settings = json.loads((tuned / "adapter_config.json").read_bytes())
        with safe_open(tuned / "adapter_model.safetensors", "numpy") as file:
            paths = {name.partition(".lora_")[0] for name in file.keys()}  # noqa: SIM118, as it is no mapping
        return cls(
            tuned.resolve(),
            rank=max([settings["r"], *(settings.get("rank_pattern") or {}).values()]),
            layers=tuple(sorted({path.rpartition(".")[2] for path in paths})),
            has_experts=any("experts" in path.split(".") for path in paths),
        )

    def server_flags(self, shape: Any) -> list[object]:
        rank = next((allowed for allowed in _RANKS if allowed >= self.rank), self.rank)
        flags: list[object] = ["--enable-lora", "--max-lora-rank", rank]
        if self.has_experts:
            return [*flags, "--enable-mixed-moe-lora-format"]
        if any(getattr(shape.get_text_config(), name, None) for name in _COUNTS_OF_EXPERTS):
            # It would otherwise set memory aside for an adapter on every expert.
            return [*flags, "--lora-target-modules", *self.layers]
        return flags

    @property
    def load_fields(self) -> dict[str, object]:
        """PEFT stores the updates of all experts in one tensor, which vLLM calls 3D."""
        return {"lora_path": str(self.folder), "is_3d_lora_weight": self.has_experts}

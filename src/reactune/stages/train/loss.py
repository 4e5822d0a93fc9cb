"""TRL's loss for less work, with a weight for the words of replies. On a GPU, TRL's own is as lean."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from trl import SFTTrainer

from reactune.models.engine import has_plain_attention
from reactune.rollout.rows import IGNORED
from reactune.stages.train import packing

Collator = Callable[[list[dict[str, Any]]], dict[str, Tensor]]


class TrainedPositionsTrainer(SFTTrainer):  # type: ignore[misc]
    """Computes logits only where there is a label and, where the architecture allows, packs each batch."""

    def __init__(self, model: Any, reply_weight: float, **options: Any) -> None:
        config = model.config
        self._packs = options["args"].use_cpu and has_plain_attention(config) and not config.attention_dropout
        super().__init__(model=model, **options)
        if self._packs:
            model.set_attn_implementation(packing.ATTENTION)
        self.data_collator: Collator = partial(_with_weights, self.data_collator, reply_weight)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        logits, targets = (_packed if self._packs else _padded)(model, inputs)
        losses = torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten(), reduction="none")
        loss = (losses[targets.flatten() != IGNORED] * inputs["weights"]).sum()
        if num_items_in_batch is None:
            return loss / len(inputs["weights"])
        # The count covers all ranks, and their gradients are then averaged.
        return loss / num_items_in_batch * self.accelerator.num_processes


def _with_weights(collate: Collator, reply_weight: float, rows: list[dict[str, Any]]) -> dict[str, Tensor]:
    """One for each trained token, row after row. Their mean is 1 in every row, so the learning rate means the same."""
    weights = [torch.where(torch.tensor(row["in_reply"]), reply_weight, 1.0) for row in rows]
    return {**collate(rows), "weights": torch.cat([one / one.mean() for one in weights])}


def _packed(model: Any, inputs: Any) -> tuple[Tensor, Tensor]:
    packed = packing.pack(inputs["input_ids"].tolist(), inputs["labels"].tolist())
    logits = model(
        input_ids=torch.tensor([packed.ids]),
        position_ids=torch.tensor([packed.positions]),
        use_cache=False,
        logits_to_keep=torch.tensor(packed.scored),
        blocks=packed.blocks,
    ).logits
    return logits, torch.tensor(packed.targets)


def _padded(model: Any, inputs: Any) -> tuple[Tensor, Tensor]:
    targets = inputs["labels"][:, 1:]
    positions = (targets != IGNORED).any(0).nonzero().flatten()
    logits = model(
        input_ids=inputs["input_ids"],
        attention_mask=inputs.get("attention_mask"),
        use_cache=False,
        logits_to_keep=positions,
    ).logits
    if logits.shape[1] != len(positions):  # an architecture that ignores logits_to_keep
        logits = logits[:, positions]
    return logits, targets[:, positions]

"""TRL's loss for less work, with a weight for the words of replies. On a GPU, TRL's own is as lean."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from trl import SFTTrainer

from reactune.models.torch_engine.engine import has_plain_attention
from reactune.stages.train import packing, ranks
from reactune.stages.train.lora import add_updates_in_place
from reactune.student.rows import IGNORED

Collator = Callable[[list[dict[str, Any]]], dict[str, Tensor]]
Pairs = dict[int, tuple[Tensor, ...]]
"""Keys and values, by layer."""


def can_pack(config: Any, device: str) -> bool:
    return device == "cpu" and has_plain_attention(config) and not config.attention_dropout and not ranks.is_sharded()


class TrainedPositionsTrainer(SFTTrainer):  # type: ignore[misc]
    """Computes logits only where there is a label and, if it `packs`, the opening of each batch once."""

    def __init__(self, model: Any, reply_weight: float, packs: bool, **options: Any) -> None:
        super().__init__(model=model, **options)
        self._packs = packs
        if packs:
            model.set_attn_implementation(packing.ATTENTION)
            add_updates_in_place(self.model)
        self.data_collator: Collator = partial(_with_weights, self.data_collator, reply_weight)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        # The count covers all ranks, and their gradients are then averaged.
        # An evaluation gives none, and takes each row's mean.
        share = self.accelerator.num_processes / num_items_in_batch if model.training else 1 / len(inputs["weights"])
        inputs = {**inputs, "weights": inputs["weights"] * share}
        return packed_loss(model, self.model, inputs) if self._packs else padded_loss(model, inputs)


def _with_weights(collate: Collator, reply_weight: float, rows: list[dict[str, Any]]) -> dict[str, Tensor]:
    """One for each trained token, row after row. Their mean is 1 in every row, so the learning rate means the same."""
    weights = [torch.where(torch.tensor(row["in_reply"]), reply_weight, 1.0) for row in rows]
    return {**collate(rows), "weights": torch.cat([one / one.mean() for one in weights])}


def packed_loss(model: Any, bare: Any, inputs: Any) -> Tensor:
    """The batch's loss. Each pass but the first and last is backpropagated here, so that its memory is freed.

    Only the last goes through `model`, which may wrap `bare` to share the gradients with other ranks.
    """
    first, *later = packing.pack(inputs["input_ids"].tolist(), inputs["labels"].tolist())
    weights = inputs["weights"]
    if not later:
        return _pass_loss(model, first, weights, {})[0]
    loss, opening = _pass_loss(bare, first, weights, {}) if first.ids else (torch.zeros(()), {})
    loose = {layer: tuple(one.detach().requires_grad_() for one in pair) for layer, pair in opening.items()}
    for one in later[:-1]:
        part = _pass_loss(bare, one, weights, loose)[0]
        part.backward()
        loss = loss + part.detach()
    for attached, stand_in in zip(chain(*opening.values()), chain(*loose.values()), strict=True):
        if stand_in.grad is not None:  # a term of no value, which hands that gradient on to the opening
            loss = loss + ((attached - stand_in.detach()) * stand_in.grad).sum()
    return loss + _pass_loss(model, later[-1], weights, opening)[0]


def _pass_loss(model: Any, one: packing.Pass, weights: Tensor, opening: Pairs) -> tuple[Tensor, Pairs]:
    written: Pairs = {}
    logits = model(
        input_ids=torch.tensor([one.ids]),
        position_ids=torch.tensor([one.positions]),
        use_cache=False,
        logits_to_keep=torch.tensor(one.scored, dtype=torch.long),
        blocks=one.blocks,
        opening=opening,
        written=written,
    ).logits[0]
    losses = cross_entropy(logits.float(), torch.tensor(one.targets, dtype=torch.long), reduction="none")
    return (losses * weights[one.ranks]).sum(), written


def padded_loss(model: Any, inputs: Any) -> Tensor:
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
    targets = targets[:, positions].flatten()
    losses = cross_entropy(logits.float().flatten(0, 1), targets, reduction="none")
    return torch.sum(losses[targets != IGNORED] * inputs["weights"])

"""TRL's loss for less work, with a weight for the words of replies."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad
from trl import SFTTrainer

from reactune.stages.train import attention, ranks
from reactune.stages.train.attention import Layout, Pairs
from reactune.stages.train.batching import OpeningSampler, opening_key
from reactune.stages.train.layers import add_updates_in_place, fuse_norms, is_onednn_faster, multiply_by_onednn
from reactune.stages.train.memory import MOST_LOGITS
from reactune.stages.train.packing import Pass, pack
from reactune.student.rows import IGNORED, Row

Collator = Callable[[list[dict[str, Any]]], dict[str, Any]]
Packer = Callable[[Sequence[Row]], list[Pass]]


class TrainedPositionsTrainer(SFTTrainer):  # type: ignore[misc]
    """Computes logits only where there is a label and, given `pass_tokens`, packs each batch.

    Those are the tokens that are enough for a pass, and the most that fit in one.
    """

    def __init__(self, model: Any, reply_weight: float, pass_tokens: tuple[int, int] | None, **options: Any) -> None:
        super().__init__(model=model, **options)
        packer = partial(pack, enough=pass_tokens[0], room=pass_tokens[1]) if pass_tokens else None
        if packer:
            model.set_attn_implementation(attention.NAME)
        if not ranks.is_sharded():
            add_updates_in_place(self.model)
            if self.args.device.type == "cuda":
                fuse_norms(self.model)
            elif self.args.device.type == "cpu" and not self.args.bf16 and is_onednn_faster():
                multiply_by_onednn(self.model)
        self.data_collator: Collator = partial(_collate, self.data_collator, reply_weight, packer)
        self._packs = bool(packer)

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        size = self.args.train_batch_size * self.args.gradient_accumulation_steps * self.args.world_size
        if self._packs and size > 1:
            rows = self.train_dataset.select_columns(["input_ids", "opening"]).with_format("numpy")
            keys = [opening_key(row["input_ids"], row["opening"]) for row in rows]
            if len(set(keys)) > 1:
                return OpeningSampler(keys, size, self.args.seed, lambda: self.state.global_step)
        return super()._get_train_sampler(train_dataset)

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        # The count covers all ranks, and their gradients are then averaged.
        # An evaluation gives none, and takes each row's mean.
        share = self.accelerator.num_processes / num_items_in_batch if model.training else 1 / len(inputs["weights"])
        inputs = {**inputs, "weights": inputs["weights"] * share}
        return (packed_loss if "passes" in inputs else padded_loss)(model, self.model, inputs)


def _collate(pad_rows: Collator, reply_weight: float, packer: Packer | None, rows: list[dict[str, Any]]) -> Any:
    """Each trained token has a weight. Their mean is 1 in every row, so the learning rate means the same."""
    weights = [torch.where(torch.tensor(row["in_reply"]), reply_weight, 1.0) for row in rows]
    batch = {**pad_rows(rows), "weights": torch.cat([one / one.mean() for one in weights])}
    if packer:  # the trainer still counts the labels
        return {"labels": batch["labels"], "weights": batch["weights"], "passes": packer([Row(**one) for one in rows])}
    return batch


def packed_loss(model: Any, bare: Any, inputs: Any) -> Tensor:
    """The batch's loss. Each pass but the first and last is backpropagated here, so that its memory is freed.

    Only the last goes through `model`, which may wrap `bare` to share the gradients with other ranks.
    """
    passes: list[Pass] = inputs["passes"]
    scored = [[place for place, target in enumerate(one.targets) if target != IGNORED] for one in passes]
    weights = inputs["weights"].split([len(places) for places in scored])
    as_tensor = partial(torch.tensor, dtype=torch.long, device=inputs["weights"].device)

    def pass_loss(network: Any, number: int, opening: Pairs | None = None, written: Pairs | None = None) -> Tensor:
        one = passes[number]
        ids, positions, targets = as_tensor([[one.ids], [one.positions], [one.targets]])
        given = {"input_ids": ids, "position_ids": positions, "layout": Layout(one.blocks, opening, written)}
        losses = _token_losses(network, bare, targets, as_tensor(scored[number]), given)
        return torch.sum(losses * weights[number])

    if len(passes) == 1:
        return pass_loss(model, 0)
    opening: Pairs = {}
    if passes[0].ids:
        pass_loss(bare, 0, written=opening)
    loose = {layer: pairs.detach().requires_grad_() for layer, pairs in opening.items()}
    loss: Tensor = weights[0].new_zeros(())
    for number in range(1, len(passes) - 1):
        part = pass_loss(bare, number, opening=loose)
        part.backward()
        loss = loss + part.detach()
    for attached, stand_in in zip(opening.values(), loose.values(), strict=True):
        if stand_in.grad is not None:  # a term of no value, which hands that gradient on to the opening
            loss = loss + ((attached - stand_in.detach()) * stand_in.grad).sum()
    return loss + pass_loss(model, len(passes) - 1, opening=opening)


def padded_loss(model: Any, bare: Any, inputs: Any) -> Tensor:
    targets = pad(inputs["labels"][:, 1:], (0, 1), value=IGNORED)
    given = {"input_ids": inputs["input_ids"], "attention_mask": inputs.get("attention_mask")}
    is_trained = targets != IGNORED
    positions = is_trained.any(0).nonzero().flatten()
    losses = _token_losses(model, bare, targets, positions, given)
    return torch.sum(losses[is_trained[:, positions].flatten()] * inputs["weights"])


def _token_losses(model: Any, bare: Any, targets: Tensor, positions: Tensor, inputs: dict[str, Any]) -> Tensor:
    """At those positions, row after row."""
    targets = targets[:, positions]
    if targets.numel() * bare.config.get_text_config().vocab_size > MOST_LOGITS:
        return _tiled_losses(model, bare, targets, positions, inputs).flatten()
    logits = model(**inputs, use_cache=False, logits_to_keep=positions).logits
    if logits.shape[1] != len(positions):  # an architecture that ignores logits_to_keep
        logits = logits[:, positions]
    return cross_entropy(logits.float().flatten(0, 1), targets.flatten(), reduction="none")


def _tiled_losses(model: Any, bare: Any, targets: Tensor, positions: Tensor, inputs: dict[str, Any]) -> Tensor:
    """By TRL's head, which never holds all the logits. Off a GPU, it would score every position that it is given."""

    def keep_positions(_module: Any, _inputs: Any, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state[:, positions]

    network = bare.get_base_model() if hasattr(bare, "peft_config") else bare
    with network.base_model.register_forward_hook(keep_positions):
        losses: Tensor = -model(**inputs, fused_lm_head=True, shift_labels=targets).log_probs
    return losses

"""Supervised fine-tuning through TRL."""

import json
import math
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset, disable_progress_bars
from peft import LoraConfig
from peft.helpers import disable_input_dtype_casting
from transformers import PrinterCallback, TrainerCallback, set_seed
from trl import SFTConfig, SFTTrainer

from reactune.config import ModelConfig, TrainConfig
from reactune.errors import InputError, ReactuneError
from reactune.events import Observer
from reactune.models import hardware
from reactune.models.template import ChatTemplate
from reactune.models.weights import load_network
from reactune.stages.train.rows import IGNORED, Row

DEFAULT_LEARNING_RATES = {"lora": 2e-4, "full": 2e-5}
_LOSS_POINTS = 100
_LONGEST_EAGER_ROW = 1024

# Offline, PEFT says at every save that it cannot check for a changed vocabulary. Nothing here changes one.
warnings.filterwarnings("ignore", "Could not find a config file in", module="peft")


class TrainedPositionsTrainer(SFTTrainer):  # type: ignore[misc]
    """Computes logits only where there is a label. TRL does that itself on a GPU, but not on a CPU."""

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        targets = inputs["labels"][:, 1:]
        trained = targets != IGNORED
        positions = trained.any(0).nonzero().flatten()
        logits = model(
            input_ids=inputs["input_ids"],
            attention_mask=inputs.get("attention_mask"),
            use_cache=False,
            logits_to_keep=positions,
        ).logits
        if logits.shape[1] != len(positions):  # an architecture that ignores logits_to_keep
            logits = logits[:, positions]
        loss = torch.nn.functional.cross_entropy(
            logits.float().flatten(0, 1), targets[:, positions].flatten(), reduction="sum"
        )
        return loss / (trained.sum() if num_items_in_batch is None else num_items_in_batch)


class _Progress(TrainerCallback):  # type: ignore[misc]
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._status = ""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._observer.advance(state.global_step, self._status)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if "loss" in logs:
            self._status = f"loss {float(logs['loss']):.3f}"


def fine_tune(
    rows: Sequence[Row],
    template: ChatTemplate,
    model: ModelConfig,
    settings: TrainConfig,
    *,
    seed: int,
    checkpoints: Path,
    out: Path,
    observer: Observer,
) -> list[tuple[int, float]]:
    """Train, from the newest checkpoint if there is one, and save to `out`. Return the loss curve."""
    device, dtype = hardware.choose(model)
    if device == "cuda" and torch.cuda.device_count() > 1:
        raise InputError("Training uses one GPU. Choose it with CUDA_VISIBLE_DEVICES=0.")
    disable_progress_bars()
    set_seed(seed)
    is_lora = settings.method == "lora"
    micro_batch = max(size for size in range(1, settings.micro_batch_size + 1) if settings.batch_size % size == 0)
    steps = math.ceil(settings.epochs * math.ceil(len(rows) / settings.batch_size))
    arguments = SFTConfig(
        output_dir=str(checkpoints),
        max_steps=steps,
        learning_rate=settings.learning_rate or DEFAULT_LEARNING_RATES[settings.method],
        warmup_steps=steps // 20,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=settings.batch_size // micro_batch,
        max_length=None,
        use_cpu=device == "cpu",
        bf16=dtype == torch.bfloat16,
        activation_checkpointing=settings.activation_checkpointing,
        dataloader_pin_memory=device == "cuda",
        logging_steps=max(1, steps // _LOSS_POINTS),
        logging_nan_inf_filter=False,
        save_steps=settings.checkpoint_steps,
        save_total_limit=2,
        disable_tqdm=True,
        report_to="none",
        seed=seed,
    )
    adapter = LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules="all-linear",
        revision=model.revision,
    )
    # Weights that are updated stay in fp32: a small update rounds to nothing in bf16.
    network = load_network(str(model.model), model.revision, dtype if is_lora else torch.float32)
    if device == "cpu" and arguments.bf16 and max(len(row.input_ids) for row in rows) <= _LONGEST_EAGER_ROW:
        # Faster there than the fused kernel, but its memory grows with the square of a row's length.
        network.set_attn_implementation("eager")
    trainer = (SFTTrainer if device == "cuda" else TrainedPositionsTrainer)(
        model=network,
        args=arguments,
        train_dataset=Dataset.from_list([vars(row) for row in rows]),
        processing_class=template.tokenizer,
        peft_config=adapter if is_lora else None,
        callbacks=[_Progress(observer)],
    )
    trainer.remove_callback(PrinterCallback)
    done, checkpoint = newest_checkpoint(checkpoints)
    if checkpoint:
        observer.note(f"Resuming from step {done} of {steps}.")
    try:
        # PEFT would widen each adapter's input to fp32, only for autocast to narrow it again.
        with observer.progress("steps", done, steps), disable_input_dtype_casting(network, active=arguments.bf16):
            trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    except torch.OutOfMemoryError:
        raise ReactuneError(
            "Out of memory. Lower train.micro_batch_size or train.max_tokens, or set train.activation_checkpointing."
        ) from None
    losses = [(entry["step"], float(entry["loss"])) for entry in trainer.state.log_history if "loss" in entry]
    if not all(math.isfinite(loss) for _, loss in losses):
        raise ReactuneError("Training diverged: the loss is not a number. Lower train.learning_rate.")
    trainer.model.save_pretrained(out)
    template.tokenizer.save_pretrained(out)
    return losses


def newest_checkpoint(folder: Path) -> tuple[int, Path | None]:
    """The last one that was written whole, with its step. The trainer's state is the last file of each."""
    whole: list[tuple[int, Path | None]] = [(0, None)]
    for path in folder.glob("checkpoint-*"):
        with suppress(OSError, ValueError, KeyError):
            if (path / "optimizer.pt").exists():
                whole.append((json.loads((path / "trainer_state.json").read_bytes())["global_step"], path))
    return max(whole, key=lambda entry: entry[0])

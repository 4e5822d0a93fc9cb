"""What every TRL trainer here shares: its model, its arguments, resuming and saving."""

import json
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from datasets import disable_progress_bars
from peft.helpers import disable_input_dtype_casting
from transformers import PrinterCallback, set_seed
from transformers.integrations import TensorBoardCallback, get_available_reporting_integrations
from transformers.utils import is_bitsandbytes_available

from reactune.config.schema import ModelConfig, TrainConfig
from reactune.core.errors import InputError, ReactuneError
from reactune.core.events import Observer
from reactune.models import hardware
from reactune.models.weights import load_template
from reactune.stages.train import ranks
from reactune.stages.train.callbacks import Progress, SaveOnSigterm
from reactune.stages.train.network import load_trainable

_LOSS_POINTS = 100

# Offline, PEFT says at every save that it cannot check for a changed vocabulary. Nothing here changes one.
warnings.filterwarnings("ignore", "Could not find a config file in", module="peft")


@dataclass(frozen=True)
class TrainingJob:
    """All that a rank needs to know."""

    rows: Path
    model: ModelConfig
    settings: TrainConfig
    seed: int
    checkpoints: Path
    out: Path | None
    """None for a trial, of which nothing is saved."""
    name: str = "reactune"
    tensorboard: Path | None = None
    start: Path | None = None
    """A student to go on from."""
    validation_rows: Path | None = None
    """Training stops once the loss on these no longer falls."""


Curves = dict[str, list[tuple[int, float]]]
"""What the trainer logged, by name and step."""


def check_settings(model: ModelConfig, settings: TrainConfig) -> None:
    device, processes = hardware.choose(model)[0], ranks.world_size()
    if device == "cuda" and processes == 1 and (gpus := torch.cuda.device_count()) > 1:
        raise InputError(
            f"{gpus} GPUs are visible. Choose one with CUDA_VISIBLE_DEVICES=0, or train on all with: "
            f"torchrun --nproc-per-node {gpus} -m reactune train DIR"
        )
    if "batch_size" not in settings.auto and settings.batch_size % processes:
        raise InputError(f"train.batch_size ({settings.batch_size}) must be a multiple of the {processes} processes")
    if settings.method == "qlora" and not is_bitsandbytes_available():
        raise InputError("train.method qlora needs bitsandbytes: pip install 'reactune[qlora]'")
    if absent := [name for name in settings.report_to if name not in get_available_reporting_integrations()]:
        raise InputError(f"train.report_to names {absent[0]}, which is not installed: pip install {absent[0]}")


def fit(job: TrainingJob, build: Callable[[], Any], observer: Observer) -> Curves:
    """Build a trainer, run it from the newest checkpoint if there is one, and save."""
    try:
        return _fit(job, build, observer)
    finally:
        hardware.release_memory()


def _fit(job: TrainingJob, build: Callable[[], Any], observer: Observer) -> Curves:
    disable_progress_bars()
    if hardware.choose(job.model)[0] == "cuda":  # before anything asks how much memory is free
        torch.cuda.set_device(ranks.local_rank())
    set_seed(job.seed)
    try:
        trainer = build()
        _run(trainer, job, observer)
    except (RuntimeError, MemoryError) as error:
        if not hardware.is_out_of_memory(error):
            raise
        raise ReactuneError(f"Out of memory. Try {', or '.join(_ways_to_save_memory(job.settings))}.") from None
    curves: Curves = defaultdict(list)
    for entry in trainer.state.log_history:
        for name, value in entry.items():
            # Resumed at its last step, the trainer takes one more, at a rate of zero.
            if isinstance(value, int | float) and entry["step"] <= trainer.args.max_steps:
                curves[name].append((entry["step"], float(value)))
    if not all(math.isfinite(loss) for _, loss in curves["loss"]):
        raise ReactuneError("Training diverged: the loss is not a number. Lower the learning rate.")
    if job.out:
        _save(trainer, job.out)
    return curves


def _ways_to_save_memory(settings: TrainConfig) -> Iterator[str]:
    if not settings.activation_checkpointing:
        yield "train.activation_checkpointing true"
    if settings.micro_batch_size > 1:
        yield "a lower train.micro_batch_size"
    if settings.method != "qlora":
        yield "train.method qlora"
    yield "a lower train.max_tokens"


def _save(trainer: Any, out: Path) -> None:
    if trainer.is_fsdp_enabled:
        trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
    trainer.save_model(str(out))
    if not ranks.is_follower():
        (out / "training_args.bin").unlink()  # a pickle, which has no place in a model that is passed on


def _run(trainer: Any, job: TrainingJob, observer: Observer) -> None:
    steps, (done, checkpoint) = trainer.args.max_steps, newest_checkpoint(job.checkpoints)
    if checkpoint:
        observer.note(f"Resuming from step {done} of {steps}.")
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(Progress(observer))
    trainer.add_callback(sigterm := SaveOnSigterm())
    # PEFT would widen each adapter's input to fp32, only for autocast to narrow it again.
    no_casts = disable_input_dtype_casting(trainer.model, active=trainer.args.bf16)
    with sigterm.listening(), observer.progress("steps", done, steps), no_casts:
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
        trainer.accelerator.wait_for_everyone()  # a launcher kills all ranks once one leaves
    if sigterm.has_stopped:
        done = trainer.state.global_step
        raise ReactuneError(f"Stopped by SIGTERM, and saved at step {done} of {steps}. Run the same command to go on.")


def steps_for(job: TrainingJob, rows: int) -> int:
    return math.ceil(job.settings.epochs * math.ceil(rows / job.settings.batch_size))


def arguments(job: TrainingJob, steps: int, *, whole_batch: bool = False) -> dict[str, Any]:
    """For any trainer's config."""
    settings, (device, dtype) = job.settings, hardware.choose(job.model)
    # The batch is the same on any number of processes, and so is what the student learns.
    share = settings.batch_size // ranks.world_size()
    most = share if whole_batch else settings.micro_batch_size
    micro_batch = max(size for size in range(1, most + 1) if share % size == 0)
    return {
        "output_dir": str(job.checkpoints),
        "max_steps": steps,
        "learning_rate": settings.rate,
        "warmup_steps": steps // 20,
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": share // micro_batch,
        "use_cpu": device == "cpu",
        "bf16": dtype == torch.bfloat16,
        "activation_checkpointing": settings.activation_checkpointing,
        "ddp_find_unused_parameters": False,
        "dataloader_pin_memory": device == "cuda",
        "logging_steps": max(1, steps // _LOSS_POINTS),
        "logging_nan_inf_filter": False,
        "save_strategy": "steps" if job.out else "no",
        "save_steps": settings.checkpoint_steps,
        "save_total_limit": 2,
        "disable_tqdm": True,
        "report_to": [name for name in settings.report_to if name != "tensorboard"] or "none",
        "run_name": job.name,
        "seed": job.seed,
    }


def parts(job: TrainingJob) -> dict[str, Any]:
    """For any trainer itself."""
    network, adapter = load_trainable(job.model, job.settings, job.start)
    tokenizer = load_template(str(job.model.model), job.model.revision).tokenizer
    return {"model": network, "peft_config": adapter, "processing_class": tokenizer, "callbacks": _tensorboard(job)}


def _tensorboard(job: TrainingJob) -> list[Any]:
    """Left to itself, it would log among the checkpoints, which are removed at the end."""
    if "tensorboard" not in job.settings.report_to:
        return []
    callback = TensorBoardCallback()
    callback.logging_dir = callback.logging_dir or str(job.tensorboard)
    return [callback]


def newest_checkpoint(folder: Path) -> tuple[int, Path | None]:
    """The last one that was written whole, with its step. The trainer's state is the last file of each."""
    whole: list[tuple[int, Path | None]] = [(0, None)]
    for path in folder.glob("checkpoint-*"):
        with suppress(OSError, ValueError, KeyError):
            if any(path.glob("optimizer*")):
                whole.append((json.loads((path / "trainer_state.json").read_bytes())["global_step"], path))
    return max(whole, key=lambda entry: entry[0])

"""Supervised fine-tuning through TRL."""

from typing import Any

from datasets import Dataset
from trl import SFTConfig

from reactune.core.events import Observer
from reactune.models.weights import load_shape
from reactune.stages.train import ranks
from reactune.stages.train.anatomy import can_pack
from reactune.stages.train.callbacks import StopWhenNoBetter
from reactune.stages.train.loss import TrainedPositionsTrainer
from reactune.stages.train.memory_plan import pass_tokens
from reactune.stages.train.trl_setup import Curves, TrainingJob, arguments, fit, parts, steps_for

_FEWEST_CHECKS_WITHOUT_GAIN = 3


def fine_tune(job: TrainingJob, observer: Observer) -> Curves:
    def build() -> Any:
        rows = Dataset.from_file(str(job.rows))
        packs = can_pack(load_shape(str(job.model.model), job.model.revision))
        tokens, given = pass_tokens(job.settings, job.model) if packs else None, parts(job)
        settings = SFTConfig(
            # A packed batch is cut into passes by its tokens, and the more rows share its opening the better.
            **arguments(job, steps_for(job, len(rows)), whole_batch=packs and not ranks.is_sharded()),
            **_validation_arguments(job),
            max_length=None,
            dataset_kwargs={"skip_prepare_dataset": True},
            remove_unused_columns=False,
        )
        if job.validation_rows:
            half_an_epoch = len(rows) // (2 * job.settings.batch_size)
            patience = max(half_an_epoch, _FEWEST_CHECKS_WITHOUT_GAIN * job.settings.checkpoint_steps)
            given["callbacks"].append(StopWhenNoBetter(patience))
            given["eval_dataset"] = Dataset.from_file(str(job.validation_rows))
        weight = job.settings.reply_weight
        return TrainedPositionsTrainer(
            args=settings, train_dataset=rows, reply_weight=weight, pass_tokens=tokens, **given
        )

    return fit(job, build, observer)


def _validation_arguments(job: TrainingJob) -> dict[str, Any]:
    if not job.validation_rows:
        return {}
    return {
        "eval_strategy": "steps",
        "eval_steps": job.settings.checkpoint_steps,
        "per_device_eval_batch_size": 1,  # a packed batch of more would be backpropagated
        "prediction_loss_only": True,
        "load_best_model_at_end": True,
        "metric_for_best_model": "loss",
    }

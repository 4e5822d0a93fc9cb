"""Supervised fine-tuning through TRL."""

from typing import Any

from datasets import Dataset
from trl import SFTConfig, SFTTrainer

from reactune.core.events import Observer
from reactune.models import hardware
from reactune.stages.train.loss import TrainedPositionsTrainer
from reactune.stages.train.trainer import Curves, TrainingJob, arguments, fit, parts, steps_for


def fine_tune(job: TrainingJob, observer: Observer) -> Curves:
    def build() -> Any:
        rows = Dataset.from_file(str(job.rows))
        shared = arguments(job, steps_for(job, len(rows)))
        settings = SFTConfig(
            **shared, max_length=None, dataset_kwargs={"skip_prepare_dataset": True}, remove_unused_columns=False
        )
        if hardware.choose(job.model)[0] == "cuda" and job.settings.reply_weight == 1:
            return SFTTrainer(args=settings, train_dataset=rows, **parts(job))
        return TrainedPositionsTrainer(
            args=settings, train_dataset=rows, reply_weight=job.settings.reply_weight, **parts(job)
        )

    return fit(job, build, observer)

"""Direct preference optimisation through TRL, on rows that are tokens already."""

from contextlib import redirect_stderr
from io import StringIO
from typing import Any

from datasets import Dataset
from trl import DPOConfig, DPOTrainer

from reactune.config.schema import DpoConfig
from reactune.core.events import Observer
from reactune.stages.train.trl_setup import Curves, TrainingJob, arguments, fit, parts, steps_for

_REFERENCE = "ref"


class _Trainer(DPOTrainer):  # type: ignore[misc]
    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset


def prefer(job: TrainingJob, settings: DpoConfig, rows: list[dict[str, list[int]]], observer: Observer) -> Curves:
    def build() -> Any:
        config = DPOConfig(
            **arguments(job, steps_for(job, len(rows))),
            max_length=None,
            beta=settings.beta,
            # Without the second term, the chosen step may grow less likely too, if only by less.
            loss_type=["sigmoid", "sft"],
            loss_weights=[1.0, settings.sft_weight],
            precompute_ref_log_probs=True,
        )
        observer.note("Scoring each pair by the student as it stands.")
        with redirect_stderr(StringIO()):  # TRL draws a bar for that, even in a quiet run
            trainer = _Trainer(args=config, train_dataset=Dataset.from_list(rows), **parts(job))
        # TRL's frozen copy of the adapter has done its work. It would be saved too, and resumed in the other's place.
        if _REFERENCE in getattr(trainer.model, "peft_config", ()):
            trainer.model.delete_adapter(_REFERENCE)
        return trainer

    return fit(job, build, observer)

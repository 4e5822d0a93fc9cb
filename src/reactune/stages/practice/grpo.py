"""Group relative policy optimisation through TRL. The reward is the environment's score."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle, islice
from statistics import fmean
from typing import Any

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from reactune.core.events import Observer
from reactune.core.records import Task
from reactune.models.weights import load_template
from reactune.stages.practice.rollouts import Rollouts
from reactune.stages.train.trl_setup import Curves, TrainingJob, arguments, fit, parts

warnings.filterwarnings("ignore", "You are using 'rollout_func'")


class _Trainer(GRPOTrainer):  # type: ignore[misc]
    def _compute_loss(self, model: Any, inputs: Any) -> Any:
        # A group whose episodes all scored alike has no gradient, and most groups are such.
        if not inputs["advantages"].any():
            return torch.zeros((), device=inputs["advantages"].device, requires_grad=True)
        return super()._compute_loss(model, inputs)


def _score(score: list[float], length: list[int], log_metric: Any, **_: Any) -> list[float]:
    log_metric("episode_tokens", fmean(length))  # TRL counts no observations
    return score


@contextmanager
def _for_playing(network: Any) -> Iterator[Any]:
    """The network under training itself, so that nothing is saved, loaded or held twice."""
    attention = network.config._attn_implementation
    for module in network.modules():
        # In eval mode, bitsandbytes on a CPU repacks its weights for inference, and for good.
        module.training = hasattr(module, "quant_state")
    try:
        yield network
    finally:
        network.set_attn_implementation(attention)
        network.train()


def reinforce(job: TrainingJob, rollouts: Rollouts, tasks: Sequence[Task], observer: Observer) -> Curves:
    settings = rollouts.run.config.grpo
    template = load_template(str(job.model.model), job.model.revision)

    def roll_out(prompts: list[str], trainer: Any) -> dict[str, Any]:
        # Each prompt is a task's number, and comes as often as the group is large.
        with _for_playing(trainer.model) as network:
            return rollouts.play([tasks[int(one)] for one in prompts], network, template, trainer.state.global_step)

    def build() -> Any:
        config = GRPOConfig(
            **arguments(job, settings.steps) | {"logging_steps": 1},
            num_generations=settings.group,
            temperature=rollouts.run.config.practice.temperature,
            beta=0.0,
            shuffle_dataset=False,
        )
        # The whole order is laid down here: from its second pass on, TRL's own would differ after a resume.
        numbers = islice(cycle(range(len(tasks))), settings.steps * settings.tasks_per_step)
        prompts = Dataset.from_dict({"prompt": list(map(str, numbers))})
        return _Trainer(args=config, train_dataset=prompts, reward_funcs=_score, rollout_func=roll_out, **parts(job))

    return fit(job, build, observer)

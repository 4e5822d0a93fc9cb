"""The memory and time that training will take, from a trial of two steps."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from reactune.config.schema import ModelConfig
from reactune.core.events import Observer
from reactune.core.text import counted
from reactune.rollout.context import RunContext
from reactune.rollout.rows import Row

# What a step takes, over what autograd saves: the temporaries, and the gaps that the allocator leaves.
_OVERHEAD = 1.7


@dataclass
class Trial(Observer):
    device: str
    tokens: int
    """Of one step."""
    step_ends: dict[int, float] = field(default_factory=dict)
    used_bytes: int = 0
    total_bytes: int = 0

    def advance(self, done: int, status: str) -> None:
        from reactune.models import hardware

        self.used_bytes, self.total_bytes = hardware.memory(self.device)
        self.step_ends.setdefault(done, time.perf_counter())

    @property
    def seconds_per_token(self) -> float:
        return (self.step_ends[2] - self.step_ends[1]) / self.tokens


def estimate(trial: Trial, typical: Row, shared: int, model: ModelConfig, run: RunContext) -> str:
    """`shared` counts the tokens that open every row."""
    from reactune.models import hardware
    from reactune.models.weights import load_shape
    from reactune.stages.train.loss import can_pack

    settings, shape = run.config.train, load_shape(str(model.model), model.revision)
    length, packs = len(typical.labels), can_pack(shape, trial.device)
    memory = f"about {trial.used_bytes / 1e9:.1f} GB"
    if trial.device == "cpu":
        per_token = _OVERHEAD * hardware.choose(model)[1].itemsize * _saved(shape, settings.activation_checkpointing)
        rows = 1 if packs else min(settings.micro_batch_size, settings.batch_size)
        usual, most = (trial.used_bytes + per_token * (rows * n - length) for n in (length, settings.max_tokens))
        memory = f"about {usual / 1e9:.1f} GB ({most / 1e9:.1f} if an episode fills train.max_tokens)"
    tokens = length - (shared * (1 - 1 / settings.batch_size) if packs else 0)
    episodes = _episodes_to_expect(run)
    minutes = math.ceil(episodes * (1 + settings.swaps) * settings.epochs * tokens * trial.seconds_per_token / 60)
    return (
        f"Training will take {memory}, of {trial.total_bytes / 1e9:.0f} GB here. "
        f"If {counted(episodes, 'episode')} of {length:,} tokens are kept, it takes about {counted(minutes, 'minute')}."
    )


def _saved(shape: Any, checkpointing: bool) -> int:
    """How many numbers the backward pass needs for each token."""
    text = shape.get_text_config()
    inner = size if isinstance(size := getattr(text, "intermediate_size", None), int) else 4 * text.hidden_size
    layer = 9 * text.hidden_size + 4 * inner
    return int(text.num_hidden_layers * text.hidden_size + layer if checkpointing else text.num_hidden_layers * layer)


def _episodes_to_expect(run: RunContext) -> int:
    """Were all to succeed."""
    collect, tasks = run.config.collect, len(run.env.tasks.collect)
    per_task = min(collect.samples, run.config.filter.per_task or collect.samples)
    taught = collect.target_successes or per_task * min(
        tasks, tasks if collect.teacher_tasks is None else collect.teacher_tasks
    )
    guided = min(tasks, collect.guide_tasks or tasks) if collect.guide else 0
    return max(taught + guided, sum(1 for _ in run.folder.read(run.folder.episodes)))

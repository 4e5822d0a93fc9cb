"""The memory and time that a run will take, from a trial of two training steps."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from reactune.config.schema import ModelConfig, TrainConfig
from reactune.core.events import Observer
from reactune.core.text import counted
from reactune.evaluation.arms import BASELINE_TIME, FEW_SHOT, TEACHER, ZERO_SHOT
from reactune.evaluation.held_out import HeldOut
from reactune.rollout.context import RunContext
from reactune.stages.train.hyperparameters import RowSizes

# To play an episode takes about this share of the arithmetic of one training pass over it.
_PLAY_BESIDE_TRAINING = 0.7
# A model writes one token after another, however fast the machine or the API is.
_SECONDS_PER_WRITTEN_TOKEN = 0.03
# An untrained model writes more, and takes more steps.
_BASELINE_BESIDE_STUDENT = 4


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


@dataclass(frozen=True)
class Forecast:
    """Of one student."""

    model: ModelConfig
    settings: TrainConfig
    trial: Trial
    episodes: int
    sizes: RowSizes
    """Of all those episodes."""
    shared: float
    """The tokens that open every row of a batch, on average."""

    @property
    def memory(self) -> str:
        from reactune.stages.train.memory_plan import expected_peak

        used = max(self.trial.used_bytes, expected_peak(self.settings, self.model, self.sizes.longest))
        return f"Training will take up to {used / 1e9:.1f} GB, of {self.trial.total_bytes / 1e9:.0f} GB here."

    @property
    def _packs(self) -> bool:
        from reactune.models.weights import load_shape
        from reactune.stages.train.anatomy import can_pack

        return can_pack(load_shape(str(self.model.model), self.model.revision))

    @property
    def seconds_per_epoch(self) -> float:
        saved = self.sizes.rows * self.shared * (1 - 1 / self.settings.batch_size) if self._packs else 0
        return (self.sizes.tokens - saved) * self.trial.seconds_per_token

    def seconds_to_play(self, model: ModelConfig, concurrency: int) -> float:
        """An episode like those that the student learns, as one of many."""
        from reactune.models.weights import count_parameters

        written = (self.sizes.call_tokens + self.sizes.reply_tokens) / self.episodes
        waiting = written * _SECONDS_PER_WRITTEN_TOKEN / concurrency
        if not model.local_name:
            return waiting
        theirs, ours = (count_parameters(str(one.model), one.revision) for one in (model, self.model))
        tokens = (self.sizes.tokens - self.sizes.rows * self.shared) / self.episodes
        return waiting + tokens * self.trial.seconds_per_token * _PLAY_BESIDE_TRAINING * theirs / ours


def whole_run(students: Sequence[Forecast], to_collect: int, run: RunContext) -> str:
    """The first student is the main one."""
    main, config = students[0], run.config
    training = sum(one.seconds_per_epoch * one.settings.epochs for one in students)
    seconds = {
        "collect": to_collect * main.seconds_to_play(config.teacher, config.collect.concurrency) if to_collect else 0,
        "train": training,
        "practise": _practice_seconds(main, run),
        "compare": _compare_seconds(students, run),
    }
    minutes = {stage: math.ceil(one / 60) for stage, one in seconds.items() if one}
    parts = ", ".join(f"{count} to {stage}" for stage, count in minutes.items())
    guess = f" That is if {counted(main.episodes, 'episode')} are kept." if to_collect else ""
    return f"The run will take about {counted(sum(minutes.values()), 'minute')}: {parts}.{guess}"


def _practice_seconds(student: Forecast, run: RunContext) -> float:
    practice, grpo = run.config.practice, run.config.grpo
    if not practice.methods:
        return 0
    learnt = practice.attempts * (practice.rounds if "rounds" in practice.methods else 1)
    if "grpo" in practice.methods:
        learnt += grpo.steps * grpo.tasks_per_step * grpo.group
    played = learnt + practice.validation_tasks * len(practice.students)
    playing = played * student.seconds_to_play(student.model, run.config.collect.concurrency)
    return playing + learnt * student.seconds_per_epoch / student.episodes


def _compare_seconds(students: Sequence[Forecast], run: RunContext) -> float:
    main, config, held_out = students[0], run.config, HeldOut.of(run)
    settings, tasks = config.compare, len(held_out.tasks) + len(held_out.replays) or len(held_out.everything)

    def to_play(arm: str, student: Forecast, model: ModelConfig) -> float:
        if arm and settings.arms and arm not in settings.arms:
            return 0
        count = min(tasks, settings.subsets.get(arm, tasks))
        return count * student.seconds_to_play(model, min(count, settings.concurrency) or 1)

    seconds = sum(to_play("", one, one.model) for one in students)
    students_own = main.seconds_per_epoch * main.settings.epochs
    for arm in FEW_SHOT, ZERO_SHOT:
        whole = _BASELINE_BESIDE_STUDENT * to_play(arm, main, main.model)
        seconds += whole if settings.arms else min(whole, BASELINE_TIME[arm].seconds(students_own))
    return seconds + (to_play(TEACHER, main, config.teacher) if config.teacher.model else 0)


def episodes_to_expect(run: RunContext) -> int:
    """Were all to succeed."""
    collect, tasks = run.config.collect, sum(not task.written for task in run.env.tasks.collect)
    per_task = min(collect.samples, run.config.filter.per_task or collect.samples)
    taught = collect.target_successes or per_task * min(
        tasks, tasks if collect.teacher_tasks is None else collect.teacher_tasks
    )
    guided = min(tasks, collect.guide_tasks or tasks) if collect.guide else 0
    stored = sum(not one.written and one.source != "synthetic" for one in run.folder.read(run.folder.episodes))
    return max(taught + guided, stored) + collect.new_tasks + collect.backwards

"""The cascade as an arm, and the gates that were chosen for it."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, replace

from reactune.cascade.guardrails import Guardrails
from reactune.cascade.policy import Cascade, Gate, Threshold
from reactune.config.schema import ModelConfig
from reactune.core.errors import InputError, did_you_mean
from reactune.core.files import read_record
from reactune.core.records import FINISH, Episode
from reactune.evaluation.arms import Arm, Study
from reactune.evaluation.replay import replay
from reactune.evaluation.report import Calibration
from reactune.models.base import Model
from reactune.models.cached import CachedModel
from reactune.rollout.context import RunContext
from reactune.rollout.driver import Play
from reactune.rollout.plans import Job
from reactune.rollout.policies.confidence import FreeWording, Rating
from reactune.staleness import threshold_fingerprint


def threshold_gate(least: float, run: RunContext) -> Threshold:
    """With what the settings ask of single tools."""
    settings, tools = run.config.cascade, run.env.tools
    names = [tool.name for tool in tools]
    if unknown := [name for name in settings.tools if name not in names]:
        raise InputError(f"cascade.tools names {unknown[0]!r}, which is no tool. {did_you_mean(unknown[0], names)}")
    writes = {tool.name for tool in tools if tool.has_effects or not (tool.run or tool.name in run.env.reads)}
    needed = {name.lower(): settings.tools.get(name, settings.effects if name in writes else 0) for name in names}
    return Threshold(least, {name: one for name, one in needed.items() if one})


def calibrated_gate(calibration: Calibration, run: RunContext, *, on_trial: bool = False) -> Threshold:
    """`on_trial` also opens what only live outcomes can prove."""
    chosen = {one.route: (on_trial and one.trial_threshold) or one.threshold for one in calibration.routes}
    if calibration.threshold or not any(chosen.values()):
        return threshold_gate(calibration.threshold or math.inf, run)
    routes = [*(tool.name for tool in run.env.tools), FINISH, *chosen]
    return Threshold(min(filter(None, chosen.values())), {one.lower(): chosen.get(one) or math.inf for one in routes})


def calibration_fingerprint(student: Arm, run: RunContext) -> str:
    return threshold_fingerprint(run, student.agent, student.identity(run), threshold_gate(0, run).by_tool)


def stored_calibration(student: Arm, run: RunContext) -> Calibration | None:
    """None unless it was made for this student, and under these settings."""
    stored = read_record(run.folder.cascade, Calibration) if run.folder.cascade.exists() else None
    return stored if stored and stored.fingerprint == calibration_fingerprint(student, run) else None


@dataclass(frozen=True, kw_only=True)
class CascadeArm(Arm):
    """Without a teacher, it only replays logs, and says how sure the student is at each turn."""

    alone: Arm
    """The student's own arm."""
    teacher: Arm | None
    gate: Gate
    free: FreeWording

    @classmethod
    def of(
        cls, name: str, study: Study | None, student: Arm, teacher: Arm | None, gate: Gate, free: FreeWording
    ) -> "CascadeArm":
        if any(arm.agent.strategy.with_vote for arm in (student, teacher) if arm):
            raise InputError(f"A cascade decides step by step, and {student.agent.config.strategy} votes.")
        own = student.agent, student.model, student.student, student.weights
        return cls(name, *own, study, alone=student, teacher=teacher, gate=gate, free=free)

    def identity(self, run: RunContext) -> list[object]:
        behind = [self.teacher.agent.identity, self.teacher.identity(run), repr(self.gate)] if self.teacher else []
        return ["cascade", *self.alone.identity(run), *behind, *([self.free.model_dump()] if self.free else [])]

    @asynccontextmanager
    async def playing(self, run: RunContext, *, evaluated: bool = False) -> AsyncIterator[Play]:
        async with self.playing_by_any_gate(run) as play:
            yield lambda job, _: play(job, self.gate)

    @asynccontextmanager
    async def playing_by_any_gate(self, run: RunContext) -> AsyncIterator[Callable[[Job, Gate], Awaitable[Episode]]]:
        assert self.student
        agent, guardrails = self.agent, Guardrails(self.student, run)

        async def opened(arm: Arm, beside: list[ModelConfig] | None) -> Model:
            return await models.enter_async_context(aclosing(CachedModel(await arm.open(run, beside))))

        async def play(job: Job, gate: Gate) -> Episode:
            student = guardrails.around(agent.policy(own, rating=Rating(self.free)), agent)
            if job.logged:
                return await replay(job, agent, [student], "student")
            assert self.teacher and theirs
            policy = Cascade(student, self.teacher.agent.policy(theirs), gate)
            # As one sample, so that a real effect is not had again at each threshold.
            episode = await agent.play(policy, replace(job, sample=0), source="student", arm=self.label)
            episode.sample, episode.model = job.sample, own.name
            return episode

        async with AsyncExitStack() as models:
            others: list[ModelConfig] = [run.config.judge, run.config.user]
            own = await opened(self.alone, [*others, self.teacher.model] if self.teacher else others)
            theirs = await opened(self.teacher, None) if self.teacher else None
            yield play

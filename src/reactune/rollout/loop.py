"""The ReAct loop: one episode, from the question to the score."""

import time
from collections.abc import Callable
from contextlib import aclosing, suppress

from reactune.config.schema import AgentConfig
from reactune.core.records import FINISH, Episode, Source, Step, final_answer, turns
from reactune.envs.base import Session
from reactune.models.base import ContextFull, ModelFault
from reactune.policies.base import Policy
from reactune.rollout.actions import act
from reactune.rollout.plans import Job

OnStep = Callable[[Step], None]


async def run_episode(
    job: Job, session: Session, policy: Policy, limits: AgentConfig, *, source: Source, on_step: OnStep | None = None
) -> Episode:
    """Run a task to its end. The job's `start` steps are taken as done, and their calls are not repeated."""

    async def take(steps: list[Step]) -> None:
        for step in steps:
            await act(step, session, limits)
            episode.steps.append(step)
            if on_step:
                on_step(step)
            if step.tool == FINISH or session.done:
                episode.answer = final_answer(step) if step.tool == FINISH else None
                episode.stop_reason = "finished"
                return
        if any(step.observation is None for step in steps):  # the caller runs those
            episode.stop_reason = "finished"

    async with aclosing(session):
        await session.restore(job.start)
        began, opening = time.perf_counter(), session.opening
        episode = Episode.of(
            job.task,
            source=source,
            round=job.round,
            sample=job.sample,
            opening=opening,
            steps=list(job.start),
            stop_reason="max_steps",
        )
        try:
            try:
                while episode.stop_reason != "finished" and len(list(turns(episode.steps))) < limits.max_steps:
                    await take(await policy.next_steps(episode))
            except ContextFull:
                episode.stop_reason = "context_full"
            if not (episode.answer or session.done):
                with suppress(ContextFull):
                    await take(await policy.back_off(episode))
        except ModelFault as fault:
            episode.stop_reason, episode.error = "error", str(fault)
        episode.seconds = round(episode.seconds + time.perf_counter() - began, 3)
        if job.task.id:  # a person's question has no id, and nothing to be scored by
            await session.grade(episode)
    return episode

"""The ReAct loop: one episode, from the question to the score."""

import time
from collections.abc import Callable, Sequence
from contextlib import aclosing, suppress

from reactune.agent.actions import act, final_answer
from reactune.agent.policies import Policy
from reactune.config import AgentConfig
from reactune.data.records import FINISH, Episode, Source, Step, Task, turns
from reactune.envs.base import Session
from reactune.models.base import ContextFull, ModelFault

OnStep = Callable[[Step], None]


async def run_episode(
    task: Task,
    session: Session,
    policy: Policy,
    limits: AgentConfig,
    *,
    source: Source,
    round_number: int = 0,
    sample: int = 0,
    start: Sequence[Step] = (),
    on_step: OnStep | None = None,
    graded: bool = True,
) -> Episode:
    """Run a task to its end. The steps in `start` are taken as done, and their calls are not repeated."""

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

    async with aclosing(session):
        await session.restore(start)
        began, opening = time.perf_counter(), session.opening
        episode = Episode.of(
            task,
            source=source,
            round=round_number,
            sample=sample,
            opening=opening,
            steps=list(start),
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
        if graded:
            await session.grade(episode)
    return episode

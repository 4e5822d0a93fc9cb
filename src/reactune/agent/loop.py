"""The ReAct loop: one episode, from the question to the score."""

import time
from collections.abc import Callable, Sequence

from reactune.agent.actions import act, final_answer
from reactune.agent.policies import Policy
from reactune.config import AgentConfig
from reactune.data.records import FINISH, Episode, Source, Step, Task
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
    sample: int = 0,
    start: Sequence[Step] = (),
    on_step: OnStep | None = None,
) -> Episode:
    """Run a task to its end. The steps in `start` are taken as done, and their calls are not repeated."""
    began = time.perf_counter()
    episode = Episode(
        task_id=task.id,
        source=source,
        sample=sample,
        question=task.question,
        history=task.history,
        opening=session.opening,
        steps=list(start),
        expected=task.answers,
        kind=task.kind,
        stop_reason="max_steps",
    )
    try:
        while len(episode.steps) < limits.max_steps:
            step = await policy.next_step(episode)
            await act(step, session.tools, limits)
            episode.steps.append(step)
            if on_step:
                on_step(step)
            if step.tool == FINISH or session.done:
                episode.answer = final_answer(step) if step.tool == FINISH else None
                episode.stop_reason = "finished"
                break
    except ContextFull:
        episode.stop_reason = "context_full"
    except ModelFault as fault:
        episode.stop_reason, episode.error = "error", str(fault)

    session.grade(episode)
    episode.seconds = round(time.perf_counter() - began, 3)
    return episode

"""The ReAct loop: one conversation, from the first message to the score."""

import time
from collections.abc import Callable
from contextlib import aclosing, suppress

from reactune.config.schema import AgentConfig
from reactune.core.records import FINISH, Episode, Source, Step, last_exchange, turns
from reactune.envs.base import Session
from reactune.models.base import ContextFull, Declined, OutOfTokens, OutsideFault
from reactune.rollout.actions import act, calls_or_reply
from reactune.rollout.plans import Job
from reactune.rollout.policies.base import Policy
from reactune.rollout.users import User

OnStep = Callable[[Step], None]


async def run_episode(
    job: Job, session: Session, policy: Policy, limits: AgentConfig, *, source: Source, on_step: OnStep | None = None
) -> Episode:
    """Play a job in a new session, score it, and close the session."""
    async with aclosing(session):
        await session.restore(job.start)
        episode = await play(job, session, policy, limits, source=source, on_step=on_step)
        if job.task.id:  # a person's question has no id, and nothing to be scored by
            await session.grade(episode)
    return episode


async def play(
    job: Job, session: Session, policy: Policy, limits: AgentConfig, *, source: Source, on_step: OnStep | None = None
) -> Episode:
    """Go on from the job's `start`, where the session must stand, until the user or the world ends the episode."""
    user, show = job.user or User(job.task.user_messages), on_step or (lambda _: None)
    episode = Episode.of(job.task, source=source, round=job.round, sample=job.sample, opening=session.opening)
    episode.steps = list(job.start)
    try:
        episode.question = episode.question or await user.speak(episode) or ""
        while True:
            began = time.perf_counter()  # the time that the user takes is not the agent's
            await _respond(episode, session, policy, limits, show)
            episode.seconds = round(episode.seconds + time.perf_counter() - began, 3)
            has_replied = episode.answer is not None
            may_go_on = has_replied or (user.is_patient and episode.stop_reason == "max_steps")
            if not (may_go_on and (message := await user.speak(episode))):
                return episode
            if has_replied:
                episode.steps[-1].observation = message
            else:
                episode.steps.append(Step.silence(message))
            show(Step.silence(message))
    except OutsideFault as fault:
        episode.stop_reason, episode.error = "error", str(fault)
    return episode


async def _respond(episode: Episode, session: Session, policy: Policy, limits: AgentConfig, show: OnStep) -> None:
    """The agent's steps after one message of the user's."""

    async def take(steps: list[Step]) -> bool:
        """Return whether the agent has had its say."""
        steps = calls_or_reply(steps)
        await act(steps, session, limits)
        for number, step in enumerate(step for step in steps if step.observation is not None or not session.done):
            step.parallel = bool(number)
            episode.steps.append(step)
            show(step)
        if down := next((step for step in steps if step.fault == "outage"), None):
            raise OutsideFault(down.observation)
        # With no observation, a step is the reply, or a call that the caller must run.
        if session.done or any(step.observation is None for step in steps):
            episode.stop_reason = "finished"
            episode.answer = steps[0].input_text if steps[0].tool == FINISH else None
            return True
        return False

    episode.answer, episode.stop_reason = None, "max_steps"
    try:
        for _ in range(len(list(turns(episode.steps[last_exchange(episode.steps)]))), limits.max_steps):
            if await take(await policy.next_steps(episode)):
                break
    except ContextFull as full:
        episode.stop_reason = "max_tokens" if isinstance(full, OutOfTokens) else "context_full"
    except Declined as declined:
        episode.stop_reason, episode.error = "refused", str(declined)
        return
    if not (episode.answer or session.done):
        with suppress(ContextFull, Declined):
            await take(await policy.back_off(episode))

"""Replaying a logged conversation: at each turn, what would this agent have done, given the logged history?"""

import time
from collections.abc import Iterator, Sequence

from reactune.core.records import Episode, Source, Step, first_cut, turns
from reactune.models.base import ContextFull, Declined, OutsideFault
from reactune.rollout.actions import as_bound
from reactune.rollout.agent import Agent
from reactune.rollout.plans import Job
from reactune.rollout.policies.base import Policy
from reactune.tools.tool import Tool, canonical


def target_turns(logged: Episode, observation_chars: int) -> list[slice]:
    """The turns worth agreeing with: sound ones, whose author saw no more than the agent will."""
    end = first_cut(logged.steps, observation_chars)
    sound = (
        turn for turn in turns(logged.steps) if all(step.in_loss and not step.refused for step in logged.steps[turn])
    )
    return [turn for turn in sound if turn.start < end]


def paired_turns(logged: Episode, replayed: Episode, agent: Agent) -> Iterator[tuple[int, list[Step], list[Step]]]:
    """For each turn that was replayed: its place, the logged steps and the agent's own."""
    tools, targets = agent.prompt.for_episode(logged).tools, target_turns(logged, agent.config.max_observation_chars)
    for target, own in zip(targets, turns(replayed.steps), strict=False):
        yield target.start, [canonical(step, tools) for step in logged.steps[target]], replayed.steps[own]


async def replay(job: Job, agent: Agent, policies: Sequence[Policy], source: Source) -> Episode:
    """Its steps are the agent's own at each target turn, and no call is run.

    Each policy takes over when the history no longer fits the one before. After the last, the turns are left out.
    """
    assert job.logged
    episode = Episode.of(job.task, source=source, sample=job.sample, opening=job.logged.opening)
    began, left = time.perf_counter(), list(policies)
    own: list[Step] = []
    waiting = target_turns(job.logged, agent.config.max_observation_chars)[::-1]
    tools = agent.prompt.for_episode(job.logged).tools
    try:
        while waiting and left:
            episode.steps = job.logged.steps[: waiting[-1].start]
            try:
                own += await _own_turn(left[0], episode, job.logged.steps[waiting[-1]], tools)
            except ContextFull:
                del left[0]
            else:
                waiting.pop()
        episode.stop_reason = "context_full" if waiting else "finished"
    except OutsideFault as fault:
        episode.stop_reason, episode.error = "error", str(fault)
    episode.steps, episode.seconds = own, round(time.perf_counter() - began, 3)
    return episode


async def _own_turn(policy: Policy, episode: Episode, logged: Sequence[Step], tools: Sequence[Tool]) -> list[Step]:
    """An agent may make one by one the calls that the log made together, so it goes on for as long as it agrees."""
    unmade = [canonical(step, tools) for step in logged]
    own: list[Step] = []
    while unmade:
        try:
            steps = as_bound(await policy.next_steps(episode), tools)
        except Declined:
            steps = [Step(fault="no_action")]
        if own:
            steps[0].parallel = True
            # A gate reads a turn's first step, and would hand over at its least sure one.
            if (steps[0].confidence or 0) < (own[0].confidence or 0):
                own[0].confidence, own[0].doubt = steps[0].confidence, steps[0].doubt
        own += steps
        for step in steps:
            calls = [one.exact_call for one in unmade]
            if step.exact_call not in calls:
                return own
            made = unmade.pop(calls.index(step.exact_call))
            episode.steps = [*episode.steps, made.model_copy(update={"parallel": step is not steps[0]})]
    return own

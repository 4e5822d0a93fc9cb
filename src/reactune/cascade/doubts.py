"""The signs that a student's step is wrong, however probable the student finds it."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from reactune.cascade.details import Details
from reactune.cascade.familiarity import Familiarity
from reactune.cascade.policy import has_step
from reactune.core.records import FINISH, Episode, Step, last_exchange, turns
from reactune.rollout.actions import as_bound
from reactune.rollout.agent import Agent
from reactune.rollout.context import RunContext
from reactune.rollout.policies.base import Policy
from reactune.scoring.copying import Copying
from reactune.scoring.seen import Seen
from reactune.student.card import Student
from reactune.tools.schemas import fits_its_schema


@dataclass(frozen=True)
class Experience:
    """What the episodes that a student learnt from say about its steps."""

    familiarity: Familiarity
    copying: Copying
    details: Details
    instructions: str


def learnt_episodes(student: Student, run: RunContext) -> Iterator[Episode]:
    learnt = set(student.question_digests)
    return (one for one in run.folder.read(run.folder.kept) if one.question_key in learnt)


def experience_of(student: Student, run: RunContext) -> Experience:
    instructions, episodes = f"{run.env.instructions}\n{student.instructions}", partial(learnt_episodes, student, run)
    told = f"{instructions}\n{student.tools}"
    familiarity = Familiarity(text for one in episodes() for text in (one.question, *one.user_messages))
    return Experience(familiarity, Copying(episodes(), told), Details(episodes(), told), instructions)


@dataclass
class CheckedPolicy(Policy):
    """A step that shows any of them has the confidence 0."""

    student: Policy
    agent: Agent
    experience: Experience

    async def next_steps(self, episode: Episode) -> list[Step]:
        steps = await self.student.next_steps(episode)
        doubt = await asyncio.to_thread(self._doubt, episode, steps)  # it reads the whole conversation
        for step in steps if doubt else ():
            step.confidence, step.doubt = 0.0, doubt
        return steps

    async def back_off(self, episode: Episode) -> list[Step]:
        return await self.student.back_off(episode)

    def _doubt(self, episode: Episode, written: Sequence[Step]) -> str:
        tools = self.agent.prompt.for_episode(episode).tools
        steps, experience = as_bound(written, tools), self.experience
        made = {step.call for step in episode.steps[last_exchange(episode.steps)]}
        if not experience.familiarity.knows([episode.question, *episode.user_messages][-1]):
            return "unfamiliar request"
        if not has_step(written):  # it was stopped early
            return ""
        if any(step.invalid or (step.tool == FINISH and not step.input) for step in steps) or not all(
            fits_its_schema(step.tool, step.input, episode.tools) for step in steps
        ):
            return "invalid step"
        seen = Seen(episode, f"{experience.instructions}\n{[tool.schema for tool in tools]}")
        experience.copying.follow(episode.steps, seen)
        if experience.copying.invented(steps, seen, wary=True) or experience.details.unseen(steps, seen):
            return "unseen value"
        calls = [step.call for step in steps]
        if len(set(calls)) < len(calls) or not made.isdisjoint(calls):
            return "repeated call"
        # A student that reads on and on would never let the teacher speak.
        taken = len(list(turns(episode.steps[last_exchange(episode.steps)])))
        return "too many steps" if steps[0].is_call and taken >= self.agent.config.max_steps else ""

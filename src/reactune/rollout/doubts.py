"""The signs that a student's step is wrong, however probable the student finds it."""

from collections.abc import Sequence
from dataclasses import dataclass

from reactune.core.familiarity import Familiarity
from reactune.core.identifiers import Seen
from reactune.core.records import FINISH, Episode, Step, last_exchange
from reactune.policies.base import Policy
from reactune.rollout.actions import as_bound
from reactune.rollout.agent import Agent
from reactune.rollout.context import RunContext
from reactune.rollout.student import Student
from reactune.tools.schemas import fits_its_schema


def familiarity_of(student: Student, run: RunContext) -> Familiarity:
    learnt = set(student.question_digests)
    episodes = (one for one in run.folder.read(run.folder.kept) if one.question_key in learnt)
    return Familiarity(text for one in episodes for text in (one.question, *one.user_messages))


@dataclass
class Doubting(Policy):
    """A step that shows any of them has the confidence 0."""

    student: Policy
    agent: Agent
    familiarity: Familiarity

    async def next_steps(self, episode: Episode) -> list[Step]:
        steps = await self.student.next_steps(episode)
        doubt = self._doubt(episode, steps)
        for step in steps if doubt else ():
            step.confidence, step.doubt = 0.0, doubt
        return steps

    async def back_off(self, episode: Episode) -> list[Step]:
        return await self.student.back_off(episode)

    def _doubt(self, episode: Episode, written: Sequence[Step]) -> str:
        tools, instructions = self.agent.prompt.for_episode(episode).tools, self.agent.env.instructions
        steps, seen = as_bound(written, tools), Seen(episode, f"{instructions}\n{[tool.schema for tool in tools]}")
        seen.add_results(episode.steps)
        made = {step.call for step in episode.steps[last_exchange(episode.steps)]}
        if not self.familiarity.knows([episode.question, *episode.user_messages][-1]):
            return "unfamiliar request"
        if any(step.invalid or (step.tool == FINISH and not step.input) for step in steps) or not all(
            fits_its_schema(step.tool, step.input, episode.tools) for step in steps
        ):
            return "invalid step"
        if seen.lacks(steps):
            return "unseen value"
        return "repeated call" if any(step.call in made for step in steps) else ""

"""A student that takes the steps of which it is sure, and a teacher that takes the others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from reactune.core.records import Episode, Step, Usage
from reactune.core.text import digest
from reactune.models.base import ContextFull, Declined
from reactune.policies.base import Policy

Gate = Callable[[Episode, Sequence[Step]], bool]
"""Whether the student may take these steps."""


@dataclass(frozen=True)
class Threshold:
    least: float
    by_tool: Mapping[str, float] = field(default_factory=dict)
    """For the tools that need more, by name in lower case."""

    def __call__(self, episode: Episode, steps: Sequence[Step]) -> bool:
        needed = max(self.least, *(self.by_tool.get(str(step.tool).lower(), 0) for step in steps))
        return (steps[0].confidence or 0) >= needed


@dataclass(frozen=True)
class Lot:
    """Hands over a share of the steps by chance, which shows what knowing when to is worth."""

    teacher_share: float
    seed: int

    def __call__(self, episode: Episode, steps: Sequence[Step]) -> bool:
        return int(digest(self.seed, episode.task_id, len(episode.steps)), 16) / 16**16 >= self.teacher_share


def no_proposal(doubt: str) -> list[Step]:
    return [Step(confidence=0, doubt=doubt)]


async def propose(student: Policy, episode: Episode) -> list[Step]:
    """What the student would do. Nothing is run."""
    try:
        return await student.next_steps(episode)
    except ContextFull:
        return no_proposal("too long for the student")
    except Declined:
        return no_proposal("the student refused")


def why_handed_over(proposed: Sequence[Step]) -> str:
    return proposed[0].doubt or ("no probabilities" if proposed[0].confidence is None else "low confidence")


@dataclass
class Cascade(Policy):
    student: Policy
    teacher: Policy
    gate: Gate
    watch: Callable[[Episode, Sequence[Step], Sequence[Step]], None] = lambda episode, proposed, taken: None

    async def next_steps(self, episode: Episode) -> list[Step]:
        steps = proposed = await propose(self.student, episode)
        episode.teacher_usage = episode.teacher_usage or Usage()
        if not self.gate(episode, proposed):
            before = episode.usage.model_copy()
            steps = await self.teacher.next_steps(episode)
            episode.teacher_usage = episode.teacher_usage.plus(episode.usage).plus(before, -1)
        for step in steps:
            step.author = "student" if steps is proposed else "teacher"
            if steps is not proposed:
                step.confidence, step.doubt = proposed[0].confidence, why_handed_over(proposed)
        self.watch(episode, proposed, steps)
        return steps

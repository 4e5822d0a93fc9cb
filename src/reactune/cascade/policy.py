"""A student that takes the steps of which it is sure, and a teacher that takes the others."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from reactune.core.records import Episode, Step, Usage
from reactune.core.text import digest
from reactune.models.base import ContextFull, Declined
from reactune.rollout.policies.base import Policy
from reactune.rollout.policies.confidence import CLOSED_ROUTE, LOW_CONFIDENCE

TOO_LONG = "too long for the student"


class Gate(Protocol):
    def __call__(self, episode: Episode, steps: Sequence[Step]) -> bool:
        """Whether the student may take these steps."""

    def needs(self, route: str) -> float:
        """The least confidence for a route. It is infinite for one that is closed."""


@dataclass(frozen=True)
class Threshold:
    least: float
    by_tool: Mapping[str, float] = field(default_factory=dict)
    """For the tools that need more, by name in lower case."""

    def __call__(self, episode: Episode, steps: Sequence[Step]) -> bool:
        return (steps[0].confidence or 0) >= max(self.needs(str(step.tool)) for step in steps)

    def needs(self, route: str) -> float:
        return max(self.least, self.by_tool.get(route.lower(), 0))


@dataclass(frozen=True)
class RandomGate:
    """Hands over a share of the steps by chance, which shows what knowing when to is worth."""

    teacher_share: float
    seed: int

    def __call__(self, episode: Episode, steps: Sequence[Step]) -> bool:
        return int(digest(self.seed, episode.task_id, len(episode.steps)), 16) / 16**16 >= self.teacher_share

    def needs(self, route: str) -> float:
        return 0

    def __repr__(self) -> str:
        return f"Lot(teacher_share={self.teacher_share!r}, seed={self.seed!r})"  # as stored fingerprints have it


def no_proposal(doubt: str) -> list[Step]:
    return [Step(confidence=0, doubt=doubt)]


def has_step(proposed: Sequence[Step]) -> bool:
    return bool(proposed[0].tool or proposed[0].fault)


async def propose(student: Policy, episode: Episode) -> list[Step]:
    """What the student would do. Nothing is run."""
    try:
        return await student.next_steps(episode)
    except ContextFull:
        return no_proposal(TOO_LONG)
    except Declined:
        return no_proposal("the student refused")


def why_handed_over(proposed: Sequence[Step], gate: Gate) -> str:
    if proposed[0].doubt or proposed[0].confidence is None:
        return proposed[0].doubt or "no probabilities"
    return CLOSED_ROUTE if any(gate.needs(str(step.tool)) == math.inf for step in proposed) else LOW_CONFIDENCE


@dataclass(frozen=True)
class Decision:
    proposed: list[Step]
    doubt: str
    """Why the teacher takes the turn, if it does."""

    @property
    def is_students(self) -> bool:
        return not self.doubt

    def sign(self, taken: list[Step]) -> list[Step]:
        """Mark who took the turn and, if the teacher did, why."""
        for step in taken:
            step.author = "student" if self.is_students else "teacher"
            if not self.is_students:
                step.confidence, step.doubt = self.proposed[0].confidence, self.doubt
        return taken


async def decide(student: Policy, gate: Gate, episode: Episode) -> Decision:
    """Who takes the next turn, whoever the teacher is and whoever runs the tools."""
    proposed = await propose(student, episode)
    return Decision(proposed, "" if has_step(proposed) and gate(episode, proposed) else why_handed_over(proposed, gate))


@dataclass
class Cascade(Policy):
    student: Policy
    teacher: Policy
    gate: Gate
    watch: Callable[[Episode, Sequence[Step], Sequence[Step]], None] = lambda episode, proposed, taken: None

    async def next_steps(self, episode: Episode) -> list[Step]:
        decision = await decide(self.student, self.gate, episode)
        steps = decision.proposed
        episode.teacher_usage = episode.teacher_usage or Usage()
        if not decision.is_students:
            before = episode.usage.model_copy()
            steps = await self.teacher.next_steps(episode)
            episode.teacher_usage = episode.teacher_usage.plus(episode.usage).plus(before, -1)
        self.watch(episode, decision.proposed, decision.sign(steps))
        return steps

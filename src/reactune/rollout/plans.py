"""Which episodes to play: a fixed list, or each next one by how the earlier ones came out."""

import heapq
import math
import time
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Protocol

from reactune.core.records import Episode, Step, Task, solved
from reactune.rollout.users import User

# A running episode counts as part of a success. So does a failure, by a little, so that a kind which the
# teacher cannot do at all does not take the whole budget.
_RUNNING_WEIGHT = 0.5
_FAILURE_WEIGHT = 0.15

Outcomes = Counter[bool]


@dataclass(frozen=True)
class Job:
    task: Task
    sample: int = 0
    round: int = 0
    temperature: float = 0.0
    start: Sequence[Step] = ()
    """Steps to go on from."""
    voted: Episode | None = None
    """A `cot-sc` episode of the same model and task, whose samples need not be drawn again."""
    user: User | None = None
    """By default, the task's script."""
    logged: Episode | None = None
    """A conversation to replay turn by turn, in place of playing the task."""


class Plan(Protocol):
    """Decides what to run next, and when it is enough."""

    total: int

    @property
    def done(self) -> int: ...

    @property
    def has_jobs(self) -> bool: ...

    def take(self) -> Job | None:
        """None when nothing should start just now."""

    def report(self, job: Job, episode: Episode) -> None: ...


class FixedPlan:
    """Every one of these jobs."""

    def __init__(self, jobs: Iterable[Job], *, done: int = 0) -> None:
        self._jobs = list(jobs)[::-1]
        self.done = done
        self.total = done + len(self._jobs)

    @property
    def has_jobs(self) -> bool:
        return bool(self._jobs)

    def take(self) -> Job | None:
        return self._jobs.pop() if self._jobs else None

    def report(self, job: Job, episode: Episode) -> None:
        self.done += 1


class TimedPlan(FixedPlan):
    """These jobs in order, for as long as there is time. Those that have started are played to their end."""

    def __init__(self, jobs: Iterable[Job], seconds: float, *, done: int = 0) -> None:
        super().__init__(jobs, done=done)
        self._seconds, self._deadline = seconds, math.inf

    def take(self) -> Job | None:
        # From the first job on, so that loading a model does not use the time up.
        self._deadline = min(self._deadline, time.monotonic() + self._seconds)
        return super().take() if time.monotonic() < self._deadline or not self.done else None


class _AdaptivePlan(ABC):
    """Picks a kind of task, and then a task. A task has one sample running at most."""

    def __init__(
        self,
        tasks: Sequence[Task],
        samples: int,
        total: int,
        earlier: Iterable[Episode],
        known: Iterable[Episode] = (),
        job: Callable[[Task, int], Job] = Job,
    ) -> None:
        """`earlier` episodes count towards the total. `known` ones only say how hard their tasks are."""
        self.total, self._tasks, self._samples, self._job = total, tasks, samples, job
        self._position = {task.id: position for position, task in enumerate(tasks)}
        self._of_task: defaultdict[str, Outcomes] = defaultdict(Counter)
        self._of_kind: defaultdict[str, Outcomes] = defaultdict(Counter)
        self._of_all: Outcomes = Counter()
        self._running: Counter[str] = Counter()
        self._solved: Counter[str] = Counter()
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        self._queues: defaultdict[str, list[tuple[float, int, int]]] = defaultdict(list)
        for episode in known:
            self._of_task[episode.task_id][bool(episode.success)] += 1
        for episode in earlier:
            if episode.task_id in self._position:
                self._count(tasks[self._position[episode.task_id]], episode)
        for task in tasks:
            self._queue(task)

    @property
    @abstractmethod
    def done(self) -> int: ...

    @abstractmethod
    def _rank_kind(self, outcomes: Outcomes, running: int) -> float:
        """The lowest goes next, as among tasks."""

    @abstractmethod
    def _rank_task(self, outcomes: Outcomes) -> tuple[float, int]: ...

    @property
    def has_jobs(self) -> bool:
        # Never more at once than could be needed, so that none is paid for in vain.
        return any(self._queues.values()) and self.done + self._running.total() < self.total

    def take(self) -> Job | None:
        if not self.has_jobs:
            return None
        kinds = [kind for kind, queue in self._queues.items() if queue]
        kind = min(kinds, key=lambda kind: self._rank_kind(self._of_kind[kind], self._running[kind]))
        task = self._tasks[heapq.heappop(self._queues[kind])[-1]]
        self._running[kind] += 1
        return self._job(task, next(sample for sample in count() if sample not in self._taken[task.id]))

    def report(self, job: Job, episode: Episode) -> None:
        self._running[job.task.kind] -= 1
        self._count(job.task, episode)
        self._queue(job.task)

    def _count(self, task: Task, episode: Episode) -> None:
        self._taken[task.id].add(episode.sample)
        self._solved[task.id] += solved(episode)
        for outcomes in self._of_task[task.id], self._of_kind[task.kind], self._of_all:
            outcomes[solved(episode)] += 1

    def _queue(self, task: Task) -> None:
        if sum(sample < self._samples for sample in self._taken[task.id]) < self._samples:
            heapq.heappush(self._queues[task.kind], (*self._rank_task(self._of_task[task.id]), self._position[task.id]))


class TargetPlan(_AdaptivePlan):
    """Reaches a number of successes. The next sample goes to the kind, and the task, with the fewest."""

    @property
    def done(self) -> int:
        return self._of_all[True]

    def _rank_kind(self, outcomes: Outcomes, running: int) -> float:
        return outcomes[True] + _FAILURE_WEIGHT * outcomes[False] + _RUNNING_WEIGHT * running

    def _rank_task(self, outcomes: Outcomes) -> tuple[float, int]:
        return outcomes[True], outcomes.total()


class EffortPlan(_AdaptivePlan):
    """Spends a number of attempts where the outcome is least certain: on the tasks that are sometimes solved."""

    @property
    def done(self) -> int:
        return self._of_all.total()

    def _rank_kind(self, outcomes: Outcomes, running: int) -> float:
        # By variance alone, a kind that is seldom solved would get as little as one that is seldom failed.
        rate = (outcomes[True] + 1) / (outcomes.total() + 2)
        return (outcomes.total() + running + 1) / (math.sqrt(rate) * (1 - rate))

    def _rank_task(self, outcomes: Outcomes) -> tuple[float, int]:
        return -_doubt(outcomes), -outcomes.total()


class SearchPlan(EffortPlan):
    """Looks for one success on each task: the least tried goes next, and a solved one never."""

    def _rank_task(self, outcomes: Outcomes) -> tuple[float, int]:
        return outcomes.total(), 0

    def _queue(self, task: Task) -> None:
        if not self._solved[task.id]:
            super()._queue(task)


def _doubt(outcomes: Outcomes) -> float:
    """The expected variance of one more outcome, from a flat prior.

    Mixed outcomes have the most, then one outcome or none, and a run of the same outcome has the least.
    """
    return (outcomes[True] + 1) * (outcomes[False] + 1) / ((outcomes.total() + 2) * (outcomes.total() + 3))

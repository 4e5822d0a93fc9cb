"""Plans that choose each next sample by how the earlier ones came out: first a kind of task, then a task."""

import heapq
import math
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

from reactune.agent.runner import Job
from reactune.data.records import Episode, Task

# A running episode counts as part of a success. So does a failure, by a little, so that a kind which the
# teacher cannot do at all does not take the whole budget.
_RUNNING_WEIGHT = 0.5
_FAILURE_WEIGHT = 0.15

Outcomes = Counter[bool]


class _AdaptivePlan(ABC):
    """A task has one sample running at most."""

    def __init__(
        self, tasks: Sequence[Task], samples: int, total: int, earlier: Iterable[Episode], known: Iterable[Episode] = ()
    ) -> None:
        """`earlier` episodes count towards the total. `known` ones only say how hard their tasks are."""
        self.total, self._tasks, self._samples = total, tasks, samples
        self._position = {task.id: position for position, task in enumerate(tasks)}
        self._of_task: defaultdict[str, Outcomes] = defaultdict(Counter)
        self._of_kind: defaultdict[str, Outcomes] = defaultdict(Counter)
        self._of_all: Outcomes = Counter()
        self._running: Counter[str] = Counter()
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

    def take(self) -> Job | None:
        kinds = [kind for kind, queue in self._queues.items() if queue]
        # Never more at once than could be needed, so that none is paid for in vain.
        if not kinds or self.done + self._running.total() >= self.total:
            return None
        kind = min(kinds, key=lambda kind: self._rank_kind(self._of_kind[kind], self._running[kind]))
        task = self._tasks[heapq.heappop(self._queues[kind])[-1]]
        self._running[kind] += 1
        return Job(task, next(sample for sample in count() if sample not in self._taken[task.id]))

    def report(self, job: Job, episode: Episode) -> None:
        self._running[job.task.kind] -= 1
        self._count(job.task, episode)
        self._queue(job.task)

    def _count(self, task: Task, episode: Episode) -> None:
        self._taken[task.id].add(episode.sample)
        for outcomes in self._of_task[task.id], self._of_kind[task.kind], self._of_all:
            outcomes[bool(episode.success) and episode.stop_reason != "error"] += 1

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
        solved = (outcomes[True] + 1) / (outcomes.total() + 2)
        return (outcomes.total() + running + 1) / (math.sqrt(solved) * (1 - solved))

    def _rank_task(self, outcomes: Outcomes) -> tuple[float, int]:
        return -_doubt(outcomes), -outcomes.total()


def _doubt(outcomes: Outcomes) -> float:
    """The expected variance of one more outcome, from a flat prior.

    Mixed outcomes have the most, then one outcome or none, and a run of the same outcome has the least.
    """
    return (outcomes[True] + 1) * (outcomes[False] + 1) / ((outcomes.total() + 2) * (outcomes.total() + 3))

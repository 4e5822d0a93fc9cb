"""Spending a number of attempts where the outcome is least certain: on the tasks that a student sometimes solves."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import count

from reactune.agent.runner import Job
from reactune.data.records import Episode, Task


def doubt(outcomes: Counter[bool]) -> float:
    """The expected variance of one more outcome, from a flat prior.

    It ranks mixed outcomes first, then a task with one outcome or none, and last a run of the same outcome.
    """
    return (outcomes[True] + 1) * (outcomes[False] + 1) / ((outcomes.total() + 2) * (outcomes.total() + 3))


class EffortPlan:
    """Kinds share the attempts in proportion to the spread of their outcomes. In each, the most doubt goes first."""

    def __init__(self, tasks: Sequence[Task], total: int, samples: int, number: int, played: Iterable[Episode]) -> None:
        """`played` holds the attempts of this round so far, and of the rounds before it."""
        self.done, self.total = 0, min(total, samples * len(tasks))
        self._tasks, self._samples, self._running = tasks, samples, 0
        self._position = {task.id: position for position, task in enumerate(tasks)}
        self._of_task: defaultdict[str, Counter[bool]] = defaultdict(Counter)
        self._of_kind: defaultdict[str, Counter[bool]] = defaultdict(Counter)
        self._started: Counter[str] = Counter()
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        self._queues: defaultdict[str, list[tuple[float, int, int]]] = defaultdict(list)
        for episode in played:
            if episode.task_id in self._position:
                self._of_task[episode.task_id][bool(episode.success)] += 1
                if episode.round == number:
                    self._started[episode.kind] += 1
                    self._count(episode)
        for task in tasks:
            self._queue(task)

    def take(self) -> Job | None:
        kinds = [kind for kind, queue in self._queues.items() if queue]
        if not kinds or self.done + self._running >= self.total:
            return None
        kind = max(kinds, key=lambda kind: math.sqrt(doubt(self._of_kind[kind])) / (self._started[kind] + 1))
        task = self._tasks[heapq.heappop(self._queues[kind])[-1]]
        self._running += 1
        self._started[kind] += 1
        return Job(task, next(sample for sample in count() if sample not in self._taken[task.id]))

    def report(self, job: Job, episode: Episode) -> None:
        self._running -= 1
        self._of_task[job.task.id][bool(episode.success)] += 1
        self._count(episode)
        self._queue(job.task)

    def _count(self, episode: Episode) -> None:
        self.done += 1
        self._taken[episode.task_id].add(episode.sample)
        self._of_kind[episode.kind][bool(episode.success)] += 1

    def _queue(self, task: Task) -> None:
        if len(self._taken[task.id]) < self._samples:
            outcomes = self._of_task[task.id]
            heapq.heappush(self._queues[task.kind], (-doubt(outcomes), -outcomes.total(), self._position[task.id]))

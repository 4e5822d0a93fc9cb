"""Reaching a wanted number of successes, spread over the tasks and their kinds."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from reactune.agent.runner import Job
from reactune.data.records import Episode, Task

# A running episode counts as part of a success. So does a failure, by a little, so that a kind which the
# teacher cannot do at all does not take the whole budget.
_RUNNING_WEIGHT = 0.5
_FAILURE_WEIGHT = 0.15


class TargetPlan:
    """The next sample goes to the kind with the fewest successes, and within it to the task with the fewest."""

    def __init__(self, tasks: Sequence[Task], samples: int, target: int, earlier: Iterable[Episode]) -> None:
        self.total = target
        self.done = 0
        self._samples = samples
        self._tasks = tasks
        self._position = {task.id: position for position, task in enumerate(tasks)}
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        self._successes: Counter[str] = Counter()
        self._credit: defaultdict[str, float] = defaultdict(float)
        self._running = 0
        self._queues: defaultdict[str, list[tuple[int, int, int]]] = defaultdict(list)
        for episode in earlier:
            if episode.task_id in self._position:
                self._count(tasks[self._position[episode.task_id]], episode)
        for task in tasks:
            self._queue(task)

    def take(self) -> Job | None:
        kinds = [kind for kind, queue in self._queues.items() if queue]
        # Never more at once than could be needed, so that none is paid for in vain.
        if not kinds or self.done + self._running >= self.total:
            return None
        kind = min(kinds, key=self._credit.__getitem__)
        task = self._tasks[heapq.heappop(self._queues[kind])[-1]]
        self._running += 1
        self._credit[kind] += _RUNNING_WEIGHT
        return Job(task, next(sample for sample in range(self._samples) if sample not in self._taken[task.id]))

    def report(self, job: Job, episode: Episode) -> None:
        self._running -= 1
        self._credit[job.task.kind] -= _RUNNING_WEIGHT
        self._count(job.task, episode)
        self._queue(job.task)

    def _count(self, task: Task, episode: Episode) -> None:
        success = bool(episode.success) and episode.stop_reason != "error"
        self._taken[task.id].add(episode.sample)
        self._successes[task.id] += success
        self.done += success
        self._credit[task.kind] += 1 if success else _FAILURE_WEIGHT

    def _queue(self, task: Task) -> None:
        taken = sum(sample < self._samples for sample in self._taken[task.id])
        if taken < self._samples:
            heapq.heappush(self._queues[task.kind], (self._successes[task.id], taken, self._position[task.id]))

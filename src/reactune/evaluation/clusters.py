"""Rates and paired differences over tasks, with intervals that allow for tasks that are alike."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

from reactune.core.records import Episode, Task, solved
from reactune.evaluation.report import Comparison, Rate
from reactune.evaluation.statistics import compared, effective_size, rate_of

# Fewer kinds are the fixed parts of one workload, and not a sample of templates. Tasks are then drawn within each,
# for which the plain interval is wide enough.
_FEWEST_KINDS = 10


class TaskClusters:
    """The tasks of a group, or of one of many kinds, tend to succeed and fail together."""

    def __init__(self, tasks: Iterable[Task] = ()) -> None:
        tasks = list(tasks)
        labels = {"groups": {task.id: task.group or f"task {task.id}" for task in tasks}}
        if len({task.kind for task in tasks}) >= _FEWEST_KINDS:
            labels["kinds"] = {task.id: task.kind for task in tasks}
        self._labels = {name: by_task for name, by_task in labels.items() if len(set(by_task.values())) < len(tasks)}

    @property
    def counts(self) -> dict[str, int]:
        return {name: len(set(by_task.values())) for name, by_task in self._labels.items()}

    def rate(self, episodes: Sequence[Episode], outcome: Callable[[Episode], bool] = solved) -> Rate:
        outcomes = list(map(outcome, episodes))
        return rate_of(outcomes, self._size(episodes, outcomes))

    def paired(self, tuned: Sequence[Episode], other: Sequence[Episode], margin: float) -> Comparison | None:
        """None if they share no task."""
        theirs = {episode.task_id: episode for episode in other}
        pairs = [(one, theirs[one.task_id]) for one in tuned if one.task_id in theirs]
        if not pairs:
            return None
        gains = [solved(ours) - solved(other) for ours, other in pairs]
        comparison = compared(gains, margin, self._size([one for one, _ in pairs], gains))
        comparison.rates = fmean(solved(one) for one, _ in pairs), fmean(solved(one) for _, one in pairs)
        if any(one.stop_reason == "error" or one.success is None for pair in pairs for one in pair):
            comparison.verdict = "withheld"
        return comparison

    def _size(self, episodes: Sequence[Episode], outcomes: Sequence[int]) -> float:
        """Groups may cut across kinds, so the one that leaves the least evidence counts."""
        sizes = [float(len(outcomes))]
        for name, by_task in self._labels.items():
            clusters = defaultdict(list)
            for episode, outcome in zip(episodes, outcomes, strict=True):
                clusters[by_task[episode.task_id]].append(outcome)
            # Within one kind, as in the report's rows by kind, there is no other to differ from.
            is_one_kind = name == "kinds" and len(clusters) == 1
            if len(clusters) < len(outcomes) and not is_one_kind:
                sizes.append(effective_size(list(clusters.values())))
        return min(sizes)

"""Intervals over tasks that are alike."""

import random

from reactune.core.records import Episode, Task
from reactune.evaluation.clusters import TaskClusters


def arm(tasks, outcomes):
    return [Episode.of(task, source="student", success=one) for task, one in zip(tasks, outcomes, strict=True)]


def test_a_gain_in_two_of_many_kinds_or_groups_is_no_verdict():
    def verdict(label):
        tasks = [Task(id=str(n), question=str(n), **{label: str(n // 5)}) for n in range(100)]
        tuned, other = arm(tasks, [n < 10 for n in range(100)]), arm(tasks, [False] * 100)
        return TaskClusters(tasks).paired(tuned, other, 0.01).verdict

    assert [verdict(label) for label in ("kind", "group", "system")] == ["too few tasks", "too few tasks", "better"]


def test_two_kinds_of_many_tasks_can_still_give_a_verdict():
    tasks = [Task(id=str(n), question=str(n), kind=str(n % 2)) for n in range(400)]
    tuned, other = arm(tasks, [n < 300 for n in range(400)]), arm(tasks, [n < 200 for n in range(400)])
    assert TaskClusters(tasks).paired(tuned, other, 0.05).verdict == "better"


def test_the_interval_covers_the_true_rate_where_kinds_differ():
    draw, tasks = random.Random(0), [Task(id=str(n), question=str(n), kind=str(n // 8)) for n in range(160)]
    covered = {"clustered": 0, "plain": 0}
    for _ in range(200):
        rates = [draw.betavariate(0.5, 0.5) for _ in range(20)]
        episodes = arm(tasks, [draw.random() < rates[int(task.kind)] for task in tasks])
        for name, clusters in ("clustered", TaskClusters(tasks)), ("plain", TaskClusters()):
            low, high = clusters.rate(episodes).interval
            covered[name] += low <= 0.5 <= high
    assert covered["plain"] < 160 and covered["clustered"] >= 185

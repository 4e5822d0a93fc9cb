from collections import Counter

from reactune.core.records import Episode, Task
from reactune.rollout.plans import TargetPlan

TASKS = [Task(id=f"{kind}{n}", question=f"{kind} {n}", kind=kind) for kind in ("easy", "hard") for n in range(40)]


def play(plan, succeeds):
    episodes = []
    while jobs := [job for _ in range(8) if (job := plan.take())]:
        for job in jobs:
            fields = {"question": "", "source": "teacher", "kind": job.task.kind, "success": succeeds(job)}
            episodes.append(Episode(task_id=job.task.id, sample=job.sample, **fields))
            plan.report(job, episodes[-1])
    return episodes


def test_it_stops_at_the_target_and_spends_most_on_the_weak_kind():
    episodes = play(TargetPlan(TASKS, 3, 20, []), lambda job: job.task.kind == "easy" or job.task.id[-1] in "05")
    tried, solved = Counter(one.kind for one in episodes), Counter(one.kind for one in episodes if one.success)
    assert solved.total() == 20
    assert tried["hard"] > 2 * tried["easy"]
    assert solved["hard"] >= 6


def test_further_samples_go_to_unsolved_tasks_first():
    first = play(TargetPlan(TASKS[:40], 1, 99, []), lambda job: job.task.id != "easy7")
    [again] = play(TargetPlan(TASKS[:40], 3, 40, first), lambda job: True)
    assert (again.task_id, again.sample) == ("easy7", 1)


def test_a_target_out_of_reach_ends_when_the_samples_do():
    episodes = play(TargetPlan(TASKS, 2, 10, []), lambda job: False)
    assert len({one.key for one in episodes}) == len(episodes) == 160

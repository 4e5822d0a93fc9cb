import pytest

from reactune.core.events import Observer
from reactune.core.records import Episode, Step, Task
from reactune.rollout.plans import Job
from reactune.rollout.showcase import Showcase


class Screen(Observer):
    def __init__(self):
        self.lines = []

    def step(self, task, number, step):
        self.lines.append(f"{task.id} {number}")

    def outcome(self, episode):
        self.lines.append(f"{episode.task_id} ends")


@pytest.mark.parametrize(
    ("live_succeeds", "order", "follows"),
    [(True, "abc", ""), (True, "bca", ""), (False, "abc", "b"), (False, "cba", "c")],
)
def test_a_success_with_a_tool_follows_a_failed_first_episode_and_never_interrupts_it(live_succeeds, order, follows):
    screen = Screen()
    showcase = Showcase(screen)
    jobs = {name: Job(Task(id=name, question=name)) for name in "abc"}
    steps = [Step(tool="search", input="x", observation="y"), Step(tool="finish", input="y")]
    on_step, *others = (showcase.started(job) for job in jobs.values())
    on_step(steps[0])
    for name in order:
        if name == "a":
            on_step(steps[1])
        success = live_succeeds or name != "a"
        showcase.ended(jobs[name], Episode(task_id=name, source="teacher", question=name, steps=steps, success=success))
    assert others == [None, None]
    assert screen.lines == [f"{name} {line}" for name in "a" + follows for line in (0, 1, "ends")]

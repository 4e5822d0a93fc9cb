"""The episodes that the user watches while the teacher works."""

from itertools import count

from reactune.core.events import Observer
from reactune.core.records import FINISH, Episode
from reactune.rollout.loop import OnStep
from reactune.rollout.plans import Job


class Showcase:
    """Shows the first episode live. That one may fail or use no tool, so the first success with a tool follows it."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._live: Job | None = None
        self._live_ended = False
        self._example: tuple[Job, Episode] | None = None

    def started(self, job: Job) -> OnStep | None:
        if self._live:
            return None
        self._live, numbers = job, count()
        return lambda step: self._observer.step(job.task, next(numbers), step)

    def ended(self, job: Job, episode: Episode) -> None:
        if self._live_ended and self._example:
            return
        used_a_tool = any(step.tool not in (None, FINISH) for step in episode.steps)
        is_example = used_a_tool and episode.stop_reason == "finished" and episode.success is not False
        if is_example and (job is self._live or not self._example):
            self._example = job, episode
        if job is self._live:
            self._live_ended = True
            self._observer.outcome(episode)
        if self._live_ended and self._example and self._example[0] is not self._live:
            self._replay(*self._example)

    def _replay(self, job: Job, episode: Episode) -> None:
        for number, step in enumerate(episode.steps):
            self._observer.step(job.task, number, step)
        self._observer.outcome(episode)

"""Scoring a stored episode again when its task's answer or kind is corrected. The model saw neither."""

from collections.abc import Callable, Sequence

from reactune.data.records import Episode, Task
from reactune.envs.base import Env


class Rescorer:
    def __init__(self, env: Env, tasks: Sequence[Task], fingerprint: Callable[[Task, Episode], str]) -> None:
        self._env = env
        self._fingerprint = fingerprint
        self._by_id = {task.id: task for task in tasks}
        # A task that was given no id gets a new one with its new answer.
        self._by_question = {task.question: task for task in tasks}

    def __call__(self, episode: Episode) -> Episode:
        """The episode as the corrected task would have left it, or else the very same one."""
        task = self._by_id.get(episode.task_id) or self._by_question.get(episode.question)
        if task is None or not self._env.scores_the_answer_alone:
            return episode
        if (task.id, task.answers, task.kind) == (episode.task_id, episode.expected, episode.kind):
            return episode
        as_it_was = task.model_copy(update={"answers": episode.expected, "kind": episode.kind})
        if episode.fingerprint != self._fingerprint(as_it_was, episode):
            return episode
        renewed = episode.model_copy(update={"task_id": task.id, "expected": task.answers, "kind": task.kind})
        self._env.start(task).grade(renewed)
        renewed.fingerprint = self._fingerprint(task, renewed)
        return renewed

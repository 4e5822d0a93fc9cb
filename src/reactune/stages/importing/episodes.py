"""A logged conversation as an episode, and the task that it belongs to."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any

from reactune.core.records import FINISH, Episode, Task, question_key
from reactune.core.redaction import Redact, redact_episode, redact_task
from reactune.core.secrets import without_keys
from reactune.core.text import digest
from reactune.envs.base import Env, Session
from reactune.envs.safeguards import can_judge_turns, can_run
from reactune.logs.logged import Logged
from reactune.rollout.actions import bind
from reactune.rollout.grading import LOGGED, SCORE_FIELDS, grade_again
from reactune.store.imported import ImportedAgent
from reactune.tools.schemas import described_tool, offered_tools
from reactune.tools.tool import Tool

_TEXTS_REMEMBERED = 1024


def redactor(env: Env) -> Redact:
    return lru_cache(_TEXTS_REMEMBERED)(lambda text: (env.redact or str)(without_keys(text)))


class Converter:
    def __init__(self, env: Env, given: Sequence[Task], agent: ImportedAgent, redact: Redact) -> None:
        """`given` are the tasks of the user's files, or of the benchmark."""
        self._env, self._redact, self._alike = env, redact, dict[str, Any]()
        self._tools = [tool for tool in env.tools if tool.run] or list(map(described_tool, agent.tools))
        self._by_id = {task.id: task for task in given}
        self._by_key = {(task.question_key, *task.user_messages): task for task in given}

    async def convert(
        self, logged: Logged, first: Logged, earlier: Task | None, old: Episode | None
    ) -> tuple[Episode, Task | None]:
        """With the task to store, if the run needs one.

        `first` is the first piece of its conversation. `old` is the episode that it replaces, and `earlier` the task.
        """
        env, labels, name = self._env, logged.labels, logged.name
        _fit_to_tools(logged, self._tools)
        own, given = _new_task(first, earlier), self._given_task(first)
        episode = redact_episode(await _as_episode(logged, given or own, env, is_given=bool(given)), self._redact)
        task = redact_task(own, self._redact)
        task.system, task.tools = (self._alike.setdefault(digest(one), one) for one in (task.system, task.tools))
        if earlier and not (labels.task_id or labels.conversation_id or labels.group):
            task.world = earlier.world
        if not given:
            episode.task_id, episode.world = task.id, task.world
            episode.redacted_from = question_key(logged.question, logged.history) if env.redact else None
            if episode.scored_by not in (None, LOGGED):
                episode.scored_by = env.scoring.identity(task)
        episode.fingerprint, episode.sample = name, old.sample if old else 0
        is_unscored = labels.score is None and not episode.scored_by
        if old and is_unscored and old.fingerprint == name and old.scored_by != LOGGED:  # a judge was paid for it
            episode = episode.model_copy(update={key: getattr(old, key) for key in SCORE_FIELDS})
        is_needed = not given or task.split or labels.group
        return episode, task.model_copy(update={"id": episode.task_id}) if is_needed else None

    def _given_task(self, logged: Logged) -> Task | None:
        said = [step.user_message for step in logged.steps[:-1] if step.user_message]
        by_key = self._by_key.get((question_key(logged.question, logged.history), *said))
        by_id = self._by_id.get(logged.labels.task_id)
        return by_id if by_id and (not by_key or by_id.question_key == by_key.question_key) else by_key


def _fit_to_tools(logged: Logged, tools: Sequence[Tool]) -> None:
    """Spell the calls as the loop would have, and mark those that the tools would refuse."""
    session = Session()
    session.tools = offered_tools(logged.tools, tools) or tools
    for step in logged.steps:
        seen, tool = step.observation, session.find(step.tool or "")
        if tool and isinstance(step.input, dict):  # a table pads each call with the parameters of all
            needed = [name for name, one in tool.parameters.items() if one.required]
            step.input = {name: value for name, value in step.input.items() if value is not None or name in needed}
        if session.tools or step.tool == FINISH:
            bind(step, session)
        step.observation = seen
        if step.tool is None and seen is None:
            step.observation = ""


def _new_task(logged: Logged, earlier: Task | None) -> Task:
    """Its id and side depend on its labels or else its opening, and so stay as they are when the log grows.

    `earlier` is the task of the stored episode that it replaces.
    """
    labels, said = logged.labels, [step.user_message for step in logged.steps[:-1] if step.user_message]
    task = Task(
        id="",
        question=logged.question,
        history=logged.history,
        answers=labels.expected,
        user_messages=said,
        split=labels.split,
        kind=labels.kind or "all",
    )
    task.system, task.tools = logged.system, logged.tools
    if name := labels.task_id or labels.conversation_id:
        # Customers who ask alike and are told otherwise have different tasks.
        task.id, task.group = name, labels.group or name
        task.world = digest(logged.system, [step.observation for step in logged.steps])
    else:
        opening = [step.user_message for step in takewhile(lambda step: step.tool == FINISH, logged.steps[:-1])]
        system = logged.first_system or logged.system
        task.world = digest(system, opening) if system or opening else ""
        task.id, task.group = task.question_key, labels.group or None
        if earlier and not labels.group:
            task.id, task.group, task.world = earlier.id, earlier.group, earlier.world
    if not (task.answers or said) and logged.answer and (labels.score or 0) >= 1:
        task.answers, task.logged_answer = [logged.answer], True
    return task


async def _as_episode(logged: Logged, task: Task, env: Env, *, is_given: bool) -> Episode:
    labels = logged.labels
    episode = Episode.of(task, source="import", steps=logged.steps, answer=logged.answer, changed=labels.changed)
    episode.question, episode.history = logged.question, logged.history
    # What a log leaves out comes from its task, under whose prompt the student will play.
    if logged.system or not is_given:
        episode.system = logged.system
    if logged.tools or not (is_given and can_run(env, task)):
        episode.tools = logged.tools
    episode.expected = labels.expected if task.logged_answer else task.answers or labels.expected
    episode.conversation_id = labels.conversation_id and digest(labels.conversation_id)
    episode.user = labels.user and digest(labels.user)
    episode.stop_reason = "finished" if logged.answer is not None or logged.has_ended or labels.score else "max_steps"
    if labels.score is not None:
        episode.success, episode.score, episode.scored_by = labels.score >= 1, labels.score, LOGGED
        if is_given and not episode.success and can_judge_turns(env, task):
            graded = episode.model_copy()
            await grade_again(graded, task, env)
            # If the scorer finds no fault, nothing says in which turn the log's failure lies.
            episode.turn_success = [] if graded.success else graded.turn_success
    # Now or never: a benchmark scores an episode only once, and redaction may hide the answer.
    elif env.scoring.identity(task) is None or (env.redact and episode.expected):
        await grade_again(episode, task, env)
    return episode

"""A logged conversation as an episode, and the task that it belongs to."""

from collections.abc import Sequence
from contextlib import aclosing
from itertools import takewhile

from reactune.core.records import FINISH, Episode, Task
from reactune.core.text import digest
from reactune.envs.base import Env, Session
from reactune.envs.safeguards import check_effects
from reactune.logs.logged import Logged
from reactune.rollout.actions import bind
from reactune.rollout.grading import LOGGED
from reactune.tools.schemas import offered_tools
from reactune.tools.tool import Tool


def fit_to_tools(logged: Logged, tools: Sequence[Tool]) -> None:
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


def new_task(logged: Logged, earlier: Task | None) -> Task:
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


async def as_episode(logged: Logged, task: Task, env: Env) -> Episode:
    labels = logged.labels
    episode = Episode.of(task, source="import", steps=logged.steps, answer=logged.answer, changed=labels.changed)
    episode.question, episode.history, episode.system, episode.tools = (
        logged.question,
        logged.history,
        logged.system,
        logged.tools,
    )
    episode.expected = labels.expected if task.logged_answer else task.answers or labels.expected
    episode.conversation_id = labels.conversation_id and digest(labels.conversation_id)
    episode.stop_reason = "finished" if logged.answer is not None or logged.has_ended or labels.score else "max_steps"
    if labels.score is not None:
        episode.success, episode.score, episode.scored_by = labels.score >= 1, labels.score, LOGGED
    # Now or never: a benchmark scores an episode only once, and redaction may hide the answer.
    elif env.scoring.identity(task) is None or (env.redact and episode.expected):
        async with aclosing(env.start(task)) as session:
            if env.scoring.needs_state:
                check_effects(env)
                await session.restore(episode.steps)
            await session.grade(episode)
    return episode

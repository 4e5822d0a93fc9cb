"""Adding a log's trajectories to a run, as episodes and, where they are new, as tasks."""

from collections import Counter
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path

from reactune.config.schema import Config
from reactune.core.errors import InputError
from reactune.core.event_loop import run_to_end
from reactune.core.events import Observer
from reactune.core.files import read_records, write_records
from reactune.core.records import Episode, Task
from reactune.core.redaction import redact_episode
from reactune.core.secrets import without_keys
from reactune.core.text import digest
from reactune.envs.base import Env, Session
from reactune.rollout.actions import as_observation, bind
from reactune.rollout.grading import LOGGED
from reactune.store.folder import RunFolder
from reactune.store.ledger import Ledger
from reactune.wire.logged import Logged, Unread
from reactune.wire.logs import read_log

_CAUSES_SHOWN = 3


@dataclass(frozen=True)
class Log:
    path: Path
    logged: list[Logged]
    unread: list[Unread]

    @classmethod
    def read(cls, path: Path) -> "Log":
        entries = list(read_log(path))
        unread = [one.model_copy(update={"file": path.name}) for one in entries if isinstance(one, Unread)]
        log = cls(path, [one for one in entries if isinstance(one, Logged)], sorted(unread, key=lambda one: one.line))
        if not log.logged:
            cause = f", line {log.unread[0].line}: {log.unread[0].cause}" if log.unread else ": it is empty"
            raise InputError(f"No trajectory can be read in {path}{cause}")
        return log

    @property
    def system_prompt(self) -> str | None:
        """The one that all its conversations share."""
        prompts = {one.system for one in self.logged}
        return prompts.pop() or None if len(prompts) == 1 else None


def import_log(log: Log, config: Config, env: Env, folder: RunFolder, ledger: Ledger, observer: Observer) -> list[str]:
    """Store what is not there yet. Return the fingerprints of all the log's episodes."""
    known = {task.question_key: task for task in (*env.tasks.held_out, *env.tasks.collect)}
    earlier = [episode for episode in ledger.episodes.values() if episode.source == "import"]
    stored, samples = {episode.fingerprint for episode in earlier}, Counter(episode.task_id for episode in earlier)
    repeats: Counter[str] = Counter()
    names, new_tasks, new = [], [], []

    async def convert() -> None:
        for logged in log.logged:
            content = digest(
                logged.question, logged.history, [step.model_dump(exclude_defaults=True) for step in logged.steps]
            )
            repeats[content] += 1
            names.append(digest(content, repeats[content]))
            if names[-1] in stored:
                continue
            task = known.get(Task(id="", question=logged.question, history=logged.history).question_key)
            episode = await _episode(logged, task, config, env)
            if task is None:
                new_tasks.append(task := _task(episode, logged.group))
                episode.task_id, episode.redacted_from = task.id, episode.redacted_from and task.question_key
                if episode.scored_by not in (None, LOGGED):
                    episode.scored_by = env.scoring_identity(task)
            episode.sample, episode.fingerprint = samples[task.id], names[-1]
            samples[task.id] += 1
            new.append(episode)

    run_to_end(convert())
    env.add_tasks(new_tasks)
    ledger.episodes |= {episode.key: episode for episode in new}
    ledger.save()
    observer.note(f"{log.path}: {len(names)} trajectories, {len(new)} of them new.")
    _record_unread(log, folder, observer)
    _note_foreign_calls(new, env, observer)
    return names


async def _episode(logged: Logged, task: Task | None, config: Config, env: Env) -> Episode:
    task = task or Task(id="", question=logged.question, answers=logged.expected)
    episode = Episode.of(task, source="import", steps=logged.steps, answer=logged.answer)
    episode.question, episode.history = logged.question, logged.history
    episode.stop_reason = "max_steps" if logged.answer is None else "finished"
    async with aclosing(env.start(task)) as session:
        _fit_to_tools(episode, session, config)
        if logged.score is not None:
            episode.success, episode.score, episode.scored_by = logged.score >= 1, logged.score, LOGGED
        # Now or never: a benchmark scores an episode only once, and redaction may hide the answer.
        elif env.scoring_identity(task) is None or (env.redact and task.answers):
            await session.restore(episode.steps)
            await session.grade(episode)
    episode.expected = (
        task.answers or logged.expected or ([episode.answer] if episode.success and episode.answer else [])
    )
    return redact_episode(episode, lambda text: (env.redact or str)(without_keys(text)))


def _fit_to_tools(episode: Episode, session: Session, config: Config) -> None:
    """Spell and cut the steps as the loop would have, and mark the calls that the run's tools would refuse."""
    for step in episode.steps:
        seen = step.observation
        if session.tools:
            bind(step, session)
        elif step.tool and step.tool.istitle():
            step.tool = step.tool.lower()
        step.observation = seen and as_observation(seen, config.agent)


def _task(episode: Episode, group: str | None) -> Task:
    task = Task(id="", question=episode.question, history=episode.history, answers=episode.expected, group=group)
    return task.model_copy(update={"id": task.question_key})


def _record_unread(log: Log, folder: RunFolder, observer: Observer) -> None:
    others = [one for one in read_records(folder.unread, Unread, appended=True) if one.file != log.path.name]
    if log.unread or folder.unread.exists():
        write_records(folder.unread, [*others, *log.unread])
    if log.unread:
        observer.note(f"{len(log.unread)} could not be read. {folder.unread} lists them all.")
    for one in log.unread[:_CAUSES_SHOWN]:
        observer.note(f"  line {one.line}: {one.cause}")


def _note_foreign_calls(episodes: Sequence[Episode], env: Env, observer: Observer) -> None:
    own = {tool.name for tool in env.tools}
    if foreign := sorted({str(step.tool) for episode in episodes for step in episode.calls} - own):
        advice = "The filter drops those episodes." if own else "Set env.tools before you train, compare or serve."
        observer.note(f"The log calls tools that the run lacks: {', '.join(foreign[:20])}. {advice}")

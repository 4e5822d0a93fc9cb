"""Adding logged conversations to a run, as episodes and, where they are new, as tasks."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import chain, count
from typing import Any

from reactune.config.schema import ToolsConfig
from reactune.core.event_loop import run_to_end
from reactune.core.files import read_records, write_record, write_records
from reactune.core.records import FINISH, Episode, Key, Step, Task, question_key
from reactune.core.redaction import Redact, redact_episode, redact_schemas, redact_task
from reactune.core.secrets import without_keys
from reactune.core.tasks import Tasks, safer_side
from reactune.core.text import common_length, digest
from reactune.envs.tools_env import ToolsEnv
from reactune.logs.files import log_files
from reactune.logs.logged import Logged, Unread
from reactune.rollout.context import RunContext
from reactune.rollout.grading import LOGGED, SCORE_FIELDS
from reactune.stages.importing.episodes import as_episode, fit_to_tools, new_task
from reactune.stages.importing.reading import Logs
from reactune.stages.importing.stored import StoredImports
from reactune.stages.importing.summary import Summary
from reactune.staleness import IMPORT, import_inputs
from reactune.store.folder import StageRecord
from reactune.store.imported import ImportedAgent, imported_agent, imported_tasks
from reactune.store.ledger import Ledger
from reactune.tools.inference import infer_schemas
from reactune.tools.schemas import described_tool

_TEXTS_REMEMBERED = 1024


def import_named_logs(run: RunContext) -> bool:
    """Those of `env.logs` and the recorded one, unless they are as when last read. Return whether any were."""
    given, folder = run.config.env, run.folder
    settings = given if isinstance(given, ToolsConfig) else ToolsConfig()
    before, paths = folder.stage(IMPORT).settings, settings.logs
    if before and paths and not any(path.exists() for path in paths):
        run.observer.note("The files of env.logs are gone, so what was imported from them is used.")
        paths = []
    recorded, feedback = (
        path if path.exists() and path.stat().st_size else None for path in (folder.recorded, folder.feedback)
    )
    if not (paths := [*paths, *filter(None, [recorded])]):
        return False
    files = [*chain.from_iterable(map(log_files, paths)), *filter(None, [settings.outcome_file, feedback])]
    inputs = import_inputs(run, settings, files)
    if before != inputs:
        import_logs(run, Logs.read(paths, settings, feedback))
        folder.record_stage(IMPORT, StageRecord(settings=inputs))
    return before != inputs


def import_logs(run: RunContext, logs: Logs) -> list[Key]:
    """Return the keys of their episodes."""
    env, folder, conversations = run.env, run.folder, logs.conversations
    run.observer.heading("Import")
    ledger = Ledger(folder, None, lambda _: None, lambda episode: episode, on_disk=True)
    redact = lru_cache(_TEXTS_REMEMBERED)(lambda text: (env.redact or str)(without_keys(text)))
    stored = StoredImports(ledger.episodes.values(), redact)
    replaced = stored.claim(conversations)
    for old in chain.from_iterable(stored.claim(logs.of_other_agents).values()):
        folder.append(folder.superseded / "imported.jsonl", ledger.episodes.pop(old.key))
    for number, old in ((number, one) for number, own in replaced.items() for one in own):
        if old.conversation_id and not _still_says(conversations[number], old):
            folder.append(folder.superseded / "imported.jsonl", ledger.episodes[old.key])
        del ledger.episodes[old.key]
    known, stored_tasks = _KnownTasks(env.tasks), {task.id: task for task in imported_tasks(folder)}
    agent = _agent_of(conversations.values(), ledger.episodes.values(), imported_agent(folder), redact)
    tools = [tool for tool in env.tools if tool.run] or list(map(described_tool, agent.tools))
    tasks = {name: stored_tasks[name] for name, *_ in ledger.episodes if name in stored_tasks}
    reserved, alike = {one.key for one in chain.from_iterable(replaced.values())}, dict[str, Any]()
    samples: defaultdict[str, Iterator[int]] = defaultdict(count)

    def earlier_task(number: int) -> Task | None:
        """That of the stored episode which a conversation replaces."""
        return stored_tasks.get(replaced[number][0].task_id) if replaced.get(number) else None

    async def add(number: int, logged: Logged) -> Episode:
        name, old = logged.name, next(iter(replaced[number]), None)
        fit_to_tools(logged, tools)
        # The pieces of a conversation have the task of the first.
        if logged.first_piece is None:
            first, earlier = logged, earlier_task(number)
        else:
            first, earlier = logs.numbered(logged.first_piece), earlier_task(logged.first_piece)
        own, given = new_task(first, earlier), known.find(first)
        episode = redact_episode(await as_episode(logged, given or own, env), redact)
        task = redact_task(own, redact)
        task.system, task.tools = (alike.setdefault(digest(one), one) for one in (task.system, task.tools))
        if earlier and not (logged.labels.task_id or logged.labels.conversation_id or logged.labels.group):
            task.world = earlier.world
        if not given:
            episode.task_id, episode.world = task.id, task.world
            episode.redacted_from = question_key(logged.question, logged.history) if env.redact else None
        if not given or task.split or logged.labels.group:
            _add_task(tasks, task.model_copy(update={"id": episode.task_id}))
        if not given and episode.scored_by not in (None, LOGGED):
            episode.scored_by = env.scoring.identity(task)
        free = (
            n
            for n in samples[episode.task_id]
            if (key := (episode.task_id, "import", 0, n)) not in ledger.episodes and key not in reserved
        )
        episode.sample, episode.fingerprint = old.sample if old and old.task_id == episode.task_id else next(free), name
        if (
            old
            and logged.labels.score is None
            and old.fingerprint == name
            and old.scored_by != LOGGED
            and not episode.scored_by
        ):
            episode = episode.model_copy(
                update={key: getattr(old, key) for key in SCORE_FIELDS}
            )  # a judge was paid for it
        ledger.episodes[episode.key] = episode
        return episode

    async def add_all() -> None:
        for number, logged in conversations.items():
            episode = await add(number, logged)
            summary.add(episode, logged, is_new=not replaced[number])
            keys.append(episode.key)

    takes_the_logs_prompt = isinstance(env, ToolsEnv) and not env.settings.instructions
    summary, keys = Summary(run, logs, agent.instructions if takes_the_logs_prompt else env.instructions), list[Key]()
    run_to_end(add_all())
    folder.share(ledger.episodes.values())
    if isinstance(env, ToolsEnv):
        write_record(folder.imported_agent, agent)
        folder.write(folder.imported_tasks, tasks.values())
        env.take_in_logs()
    ledger.save()
    others = [one for one in read_records(folder.unread, Unread, appended=True) if one.file not in logs.files]
    if logs.unread or folder.unread.exists():
        write_records(
            folder.unread, [*others, *(one.model_copy(update={"cause": redact(one.cause)}) for one in logs.unread)]
        )
    for line in summary.lines():
        run.observer.note(line)
    return keys


def _still_says(logged: Logged, old: Episode) -> bool:
    return old.fingerprint in (*logged.absorbed, *logged.beginnings())


class _KnownTasks:
    """Those of the user's files, or of the benchmark."""

    def __init__(self, tasks: Tasks) -> None:
        logged = {task.id for task in tasks.imported}
        given = [task for task in (*tasks.held_out, *tasks.collect) if task.id not in logged]
        self._by_id = {task.id: task for task in given}
        self._by_key = {(task.question_key, *task.user_messages): task for task in given}

    def find(self, logged: Logged) -> Task | None:
        said = [step.user_message for step in logged.steps[:-1] if step.user_message]
        by_key, by_id = (
            self._by_key.get((question_key(logged.question, logged.history), *said)),
            self._by_id.get(logged.labels.task_id),
        )
        return by_id if by_id and (not by_key or by_id.question_key == by_key.question_key) else by_key


def _add_task(tasks: dict[str, Task], task: Task) -> None:
    """The first of a task's conversations stands for it. If any is held out, all are."""
    first = tasks.setdefault(task.id, task)
    if (
        task.answers
        and (not first.answers or (first.logged_answer and not task.logged_answer))
        and first.question == task.question
    ):
        first.answers, first.logged_answer = task.answers, task.logged_answer
    first.split = safer_side(first.split, task.split)


def _agent_of(
    new: Collection[Logged], stored: Collection[Episode], before: ImportedAgent, redact: Redact
) -> ImportedAgent:
    """The lines that open every system prompt, the tools that the logs list, and then any others that they call."""
    if any(one.source == "teacher" and not one.round for one in stored):
        return before  # another prompt would outdate what the teacher was paid for
    opening: list[str] | None = None
    listed: dict[str, Any] = {}

    def unlisted_calls() -> Iterator[Step]:
        nonlocal opening
        logged: Iterator[Logged | Episode] = chain((one for one in stored if one.source == "import"), new)
        for one in logged:
            if one.system:
                lines = (redact(one.system) if isinstance(one, Logged) else one.system).split("\n")
                opening = lines if opening is None else opening[: common_length(opening, lines)]
            listed.update((tool["function"]["name"], tool) for tool in one.tools)
            yield from (step for step in one.steps if step.tool not in (None, FINISH) and not one.tools)

    inferred = [tool for tool in infer_schemas(unlisted_calls()) if tool["function"]["name"] not in listed]
    tools = redact_schemas([*listed.values(), *inferred], redact)
    return ImportedAgent(instructions="\n".join(opening or ()).strip(), tools=tools)

"""Adding logged conversations to a run, as episodes and, where they are new, as tasks."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, count

from reactune.config.schema import ToolsConfig
from reactune.core.event_loop import run_to_end
from reactune.core.files import read_records, write_record, write_records
from reactune.core.records import Episode, Key, Task
from reactune.envs.tools_env import ToolsEnv
from reactune.logs.files import log_files
from reactune.logs.logged import Logged, Unread
from reactune.rollout.context import RunContext
from reactune.stages.importing.agent import agent_of, is_paid_for
from reactune.stages.importing.episodes import Converter, redactor
from reactune.stages.importing.progress import Progress
from reactune.stages.importing.reading import Logs
from reactune.stages.importing.stored import StoredImports
from reactune.stages.importing.summary import Summary
from reactune.staleness import IMPORT, import_inputs
from reactune.store.imported import add_task, forgotten_fingerprints, imported_agent, imported_tasks, task_lines
from reactune.store.ledger import Ledger
from reactune.store.stage_records import StageRecord


def import_named_logs(run: RunContext) -> bool:
    """Those of `env.logs`, unless they are as when last read. Return whether any were."""
    given, folder = run.config.env, run.folder
    settings = given if isinstance(given, ToolsConfig) else ToolsConfig()
    before, paths = folder.stage(IMPORT).settings, settings.logs
    if before and paths and not any(path.exists() for path in paths):
        run.observer.note("The files of env.logs are gone, so what was imported from them is used.")
        paths = []
    if not paths:
        return False
    feedback = folder.feedback if folder.feedback.exists() and folder.feedback.stat().st_size else None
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
    redact = redactor(env)
    logs.leave_out(forgotten_fingerprints(folder))
    stored = StoredImports(ledger.episodes.values(), redact)
    replaced = stored.claim(conversations)
    for old in chain.from_iterable(stored.claim(logs.of_other_agents).values()):
        folder.append(folder.superseded / "imported.jsonl", ledger.episodes.pop(old.key))
    for number, old in ((number, one) for number, own in replaced.items() for one in own):
        if old.conversation_id and not _still_says(conversations[number], old):
            folder.append(folder.superseded / "imported.jsonl", ledger.episodes[old.key])
        del ledger.episodes[old.key]
    stored_tasks = {task.id: task for task in imported_tasks(folder)}
    agent = imported_agent(folder)
    if not is_paid_for(ledger.episodes.values()):
        earlier = (one for one in ledger.episodes.values() if one.source == "import")
        agent = agent_of(chain(earlier, conversations.values()), redact)
    logged_ids = {task.id for task in env.tasks.imported}
    given = [task for task in (*env.tasks.held_out, *env.tasks.collect) if task.id not in logged_ids]
    converter = Converter(env, given, agent, redact)
    in_use = (one.task_id for one in ledger.episodes.values() if not one.recorded)
    tasks = {name: stored_tasks[name] for name in in_use if name in stored_tasks}
    reserved = {one.key for one in chain.from_iterable(replaced.values())}
    samples: defaultdict[str, Iterator[int]] = defaultdict(count)

    def earlier_task(number: int) -> Task | None:
        """That of the stored episode which a conversation replaces."""
        return stored_tasks.get(replaced[number][0].task_id) if replaced.get(number) else None

    async def add(number: int, logged: Logged) -> Episode:
        # The pieces of a conversation have the task of the first.
        first = number if logged.first_piece is None else logged.first_piece
        old = next(iter(replaced[number]), None)
        opening = logged if first == number else logs.numbered(first)
        episode, task = await converter.convert(logged, opening, earlier_task(first), old)
        if task:
            add_task(tasks, task)
        if not (old and old.task_id == episode.task_id):
            keys = ((episode.task_id, "import", 0, sample) for sample in samples[episode.task_id])
            episode.sample = next(key[3] for key in keys if key not in ledger.episodes and key not in reserved)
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
    # At the end of the file, the next import of traffic need not rewrite what is older.
    for key in [key for key, one in ledger.episodes.items() if one.recorded] if folder.has_traffic() else ():
        ledger.episodes[key] = ledger.episodes.pop(key)
    folder.share(ledger.episodes.values())
    if isinstance(env, ToolsEnv):
        write_record(folder.imported_agent, agent)
        folder.write(folder.imported_tasks, chain(tasks.values(), (one for one in task_lines(folder) if one.recorded)))
        env.read_again()
    Progress.change(folder, next_sample=None)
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

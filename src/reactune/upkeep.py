"""What keeps a served run current with nobody watching: the round of `update`, rolling back, and forgetting."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml

from reactune.cascade.versions import Version, Versions, roll_back, settle
from reactune.config.loading import dump_config, load_config
from reactune.core.errors import Busy, InputError, ReactuneError, did_you_mean
from reactune.core.events import Observer
from reactune.core.files import write_text
from reactune.core.text import counted
from reactune.evaluation.arms import CASCADE
from reactune.evaluation.held_out import has_cascade
from reactune.run import Run
from reactune.stages.forgetting import Erased, erase, students_in
from reactune.stages.importing.progress import Progress
from reactune.stages.importing.traffic import link_earlier_episodes
from reactune.store.edits import adopt_edits
from reactune.store.folder import RunFolder
from reactune.store.shard_folders import take_in_shards
from reactune.store.stage_records import StageRecord
from reactune.student.card import Student
from reactune.traffic import erasing
from reactune.traffic.agents import read_agents
from reactune.traffic.erasing import Selection
from reactune.traffic.moving import open_traffic

_RETENTION, _FORGOT, _DAY = "retention", "forgot", 86_400
_GROWTH_WORTH_A_TRAINING = 0.1
# What another agent's run takes over. The rest is about this agent's tools, tasks and server.
_SECTIONS_FOR_ALL_AGENTS = ("format_version", "seed", "agent", "filter", "train", "update", "judge")
_SETTINGS_FOR_ALL_AGENTS = {
    "env": ("eval_share", "redact"),
    "record": ("base_url",),
    "student": ("model", "revision", "device", "dtype", "engine"),
    "teacher": ("input_price", "cached_input_price", "output_price"),
    "compare": ("margin", "concurrency"),
    "cascade": ("calibration_share", "control_share", "effects", "validate_students", "student_price", "hourly_price"),
}


@dataclass(frozen=True)
class Forgotten:
    conversations: int
    students: list[Path]
    """Those that may have learnt from them."""


def update_all(run: Run) -> None:
    """A fault of one agent's does not keep the others from their round."""
    faults = []
    for folder in run.folder, *run.folder.agents().values():
        try:
            with closing(run if folder is run.folder else run.reopened(folder.path)) as own:
                update(own)
        except ReactuneError as fault:
            faults.append(fault)
    for later in faults[1:]:
        run.observer.note(f"error: {later}")
    if faults:
        raise faults[0]


def update(run: Run) -> None:
    """Import what is new. If that is enough, train, validate and promote a student, and choose its gates."""
    folder, note = run.folder, run.observer.note
    with run.locked(only_traffic=True):
        run.import_traffic()
        run.save_config()
    before, student = _latest(folder), Student.find(folder.adapter)
    learnt = sum(student.training.episodes_by_source.values()) if student else 0
    new = Progress.of(folder).untrained
    needed = max(run.config.update.min_conversations, round(learnt * _GROWTH_WORTH_A_TRAINING))
    needs_gates = (folder.has_traffic() or has_cascade(run)) and not run.config.cascade.threshold
    # A round that was cut short may have left a student without gates.
    is_unfinished = before and not before.gates and needs_gates
    if new < needed and not is_unfinished:
        note(f"{folder.path}: {counted(new, 'new conversation')} to learn from. Training waits for {needed:,}.")
        return
    with run.locked():
        run.train(None, must_validate=True)
        # New gates would start the live proof again, so a student that stays keeps those that are open.
        if needs_gates and not _is_open(_latest(folder)):
            run.compare([CASCADE])
        if before and _is_open(before) and not _is_open(_latest(folder)):
            note("The new student opens no route, and the one before it did.")
            roll_back(folder, before.number)
            settle(run)
    if latest := _latest(folder):
        is_same = before and (before.number, before.gates) == (latest.number, latest.gates)
        note(f"{folder.path}: version {latest.number} {'stays' if is_same else 'is now'} in use.")


def _latest(folder: RunFolder) -> Version | None:
    return next(reversed(Versions.of(folder).standing), None)


def _is_open(version: Version | None) -> bool:
    return bool(version and version.gates and version.gates.is_open)


def folder_of_agent(run: Run, name: str) -> Path:
    """Made if it is new, with the run's settings that are not about its own agent."""
    folder = run.folder.of_agent(name)
    if name in run.folder.agents():
        return folder.path
    if not run.folder.has_traffic():
        raise InputError(f"{run.folder.path} has no recorded traffic, and so no agent {name!r}.")
    with open_traffic(run.folder, run.observer.note) as database, database.reading() as connection:
        known = read_agents(connection)
    if name not in known:
        raise InputError(f"No agent named {name!r} has been recorded. {did_you_mean(name, known)}")
    whole = yaml.safe_load(dump_config(load_config(run.folder.config, {})))
    config = {section: whole[section] for section in _SECTIONS_FOR_ALL_AGENTS}
    config |= {
        section: {key: whole[section][key] for key in keys} for section, keys in _SETTINGS_FOR_ALL_AGENTS.items()
    }
    config["env"]["agent"] = name
    if whole["score"]["unanswered"] == "judge":
        config["score"] = {"unanswered": "judge"}
    write_text(folder.config, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
    Progress().save(folder)  # which makes it a run
    return folder.path


def rollback(run: Run, to: int | None) -> int:
    version = roll_back(run.folder, to)
    gates = "with its gates" if version.gates else "which has no gates"
    run.observer.note(f"Version {version.number} is in use again, {gates}. Running servers take it up by themselves.")
    if version.student in _students_of_the_forgotten(run.folder):
        run.observer.note("Warning: it learnt from conversations that have since been forgotten.")
    try:
        with run.folder.locked():
            settle(run.but(observer=Observer()))
    except Busy:
        run.observer.note(f"Another command is at work, so it is the next one that restores {run.folder.adapter}.")
    return version.number


def forget(folder: RunFolder, selection: Selection, observer: Observer) -> Forgotten:
    """From the whole run, with the folders of its agents."""
    with _erasing(folder.home, selection, observer) as (count, erased):
        students = []
        for one, own in erased.items():
            # They are named again each time, since a training moves them.
            marked = own.students | _students_of_the_forgotten(one)
            one.record_stage(_FORGOT, StageRecord(settings={"students": sorted(marked)}))
            students += [path for path, student in students_in(one).items() if student.fingerprint in marked]
        observer.note(f"Forgot {counted(count, 'conversation')}." if count else "No conversation matches.")
        if written := sum(len(one.written) for one in erased.values()):
            observer.note(f"Also deleted: {written:,} of the tasks and conversations that the teacher wrote.")
        if gone := sorted(str(path) for one in erased.values() for path in one.files if not path.exists()):
            observer.note(f"These were made from them, and are deleted whole: {', '.join(gone)}.")
        if unnamed := sum(one.unnamed for one in erased.values()):
            observer.note(f"Left as they are: {counted(unnamed, 'episode')} with no user or no time to go by.")
        if students:
            observer.note(
                f"These students learnt from what is forgotten, and may repeat it: {', '.join(map(str, students))}."
            )
            observer.note(
                "`reactune train` replaces one that is in use. Run `forget` again for the folders to delete then."
            )
    return Forgotten(count, students)


def _students_of_the_forgotten(folder: RunFolder) -> set[str]:
    return set(folder.stage(_FORGOT).settings.get("students", ()))


def expire(run: Run) -> None:
    """Once a day, since it reads the whole run."""
    folder, days, observer = run.folder, run.config.record.retention_days, run.observer
    before = (time.time() // _DAY - (days or 0)) * _DAY
    if days and folder.stage(_RETENTION).settings.get("before") != before:
        # Not the server's own view of the folder, whose shared values may be out of date.
        with _erasing(RunFolder(folder.home.path), Selection(before=before), observer) as (count, _):
            folder.record_stage(_RETENTION, StageRecord(settings={"before": before}))
            if count:
                observer.note(f"Forgot {counted(count, 'conversation')} older than {counted(days, 'day')}.")


@contextmanager
def _erasing(
    home: RunFolder, selection: Selection, observer: Observer
) -> Iterator[tuple[int, dict[RunFolder, Erased]]]:
    """Yield how many conversations went, and what went from each folder, while all the folders are still locked."""
    folders = [home, *home.agents().values()]
    with ExitStack() as held:
        for one in folders:
            held.enter_context(one.locked())
            adopt_edits(one)
            take_in_shards(one, observer, will_collect=False)
        database = held.enter_context(open_traffic(home, observer.note)) if home.has_traffic() else None
        if database:
            link_earlier_episodes(home, database)
        numbers = erasing.selected(database, selection) if database else []
        erased = {one: erase(one, selection, set(numbers)) for one in folders}
        for one, own in erased.items():
            Progress.change(one, untrained=min(Progress.of(one).untrained, own.left))
        if database:
            erasing.delete(database, numbers)
        yield len(set(numbers).union(*(one.conversations for one in erased.values()))), erased
        if database:
            database.wipe_deleted()

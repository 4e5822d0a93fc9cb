"""Putting a new student in its place, and keeping the one before it."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path

from reactune.core.events import Observer
from reactune.store.folder import RunFolder
from reactune.student.card import Student


def copy_student(folder: RunFolder, source: str, variant: str | None, observer: Observer) -> Path:
    def make(work: Path, result: Path) -> None:
        shutil.copytree(folder.student(source), result, dirs_exist_ok=True)

    return put_in_place(folder, variant, Student.load(folder.student(source)).fingerprint, make, observer)


def find_student(folder: RunFolder, fingerprint: str) -> Path | None:
    """Where a student is that is or was the main one."""
    places = folder.superseded / f"{folder.adapter.name}-{fingerprint}", folder.adapter
    return next((one for one in places if (found := Student.find(one)) and found.fingerprint == fingerprint), None)


def put_in_place(
    folder: RunFolder, variant: str | None, fingerprint: str, make: Callable[[Path, Path], None], observer: Observer
) -> Path:
    """`make` gets a folder to work in, which outlives a crash, and the one to write the student to."""
    place, present = folder.student(variant), Student.find(folder.student(variant))
    if present and present.fingerprint == fingerprint:
        observer.note(f"{place} is up to date.")
        return place

    work = folder.checkpoints / f"{place.name}-{fingerprint}"
    result = folder.superseded / work.name
    if not Student.find(result):
        make(work, result := work / "result")
    if place.exists():
        aside = folder.superseded / f"{place.name}-{present.fingerprint if present else time.time_ns()}"
        shutil.rmtree(aside, ignore_errors=True)
        shutil.move(place, aside)
        observer.note(f"The student before this one is in {aside}.")
    place.parent.mkdir(exist_ok=True)
    result.rename(place)
    shutil.rmtree(work, ignore_errors=True)
    observer.note(f"Saved to {place}.")
    return place

"""The students that have been promoted, each with its own gates. Servers follow this record, and need no restart.

A version holds no weights. They are in `adapter/` while it is the latest, and in `superseded/` after that.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel

from reactune.core.errors import InputError
from reactune.core.files import read_record, write_record
from reactune.core.text import counted
from reactune.evaluation.report import Calibration
from reactune.rollout.context import RunContext
from reactune.store.folder import RunFolder
from reactune.student.card import Student
from reactune.student.versions import find_student, put_in_place


class Version(BaseModel):
    number: int
    student: str
    """Its fingerprint."""
    promoted: float
    gates: Calibration | None = None
    limits: dict[str, Any] = {}
    """The derived `agent` settings under which those were chosen. Later traffic may give others."""
    is_rolled_back: bool = False


class Versions(BaseModel):
    versions: list[Version] = []
    must_restore: bool = False
    """A rollback came while another command held the folder, so `adapter/` is not yet the latest."""

    @classmethod
    def of(cls, folder: RunFolder) -> "Versions":
        return read_record(folder.versions, cls) if folder.versions.exists() else cls()

    @property
    def standing(self) -> list[Version]:
        return [one for one in self.versions if not one.is_rolled_back]

    def add(self, run: RunContext, student: Student) -> None:
        """A run that has no versions yet has its gates in `cascade.json`."""
        path, is_first = run.folder.cascade, not self.versions
        version = Version(number=len(self.versions) + 1, student=student.fingerprint, promoted=time.time())
        if is_first and path.exists():
            version.gates, version.limits = read_record(path, Calibration), _limits(run)
        self.versions.append(version)
        self.must_restore = False


def version_to_serve(run: RunContext, *, needs_gates: bool) -> tuple[Version, Path] | None:
    """With the folder of its weights. A cascade keeps to the last student that has gates, until a later one has."""
    versions, present = Versions.of(run.folder), Student.find(run.folder.adapter)
    if present and all(one.student != present.fingerprint for one in versions.versions):
        versions.add(run, present)
    latest_first = versions.standing[::-1]
    if needs_gates:
        latest_first.sort(key=lambda one: one.gates is None)
    found = ((one, find_student(run.folder, one.student)) for one in latest_first)
    return next(((one, weights) for one, weights in found if weights), None)


def settle(run: RunContext) -> None:
    """Bring the record and `adapter/` into line. The caller has just taken the folder's lock."""
    if not Versions.of(run.folder).must_restore:
        promote(run)
        return
    with _changing(run.folder) as versions:
        latest, folder = versions.standing[-1], run.folder

        def is_gone(work: Path, result: Path) -> None:
            raise InputError(f"The student of version {latest.number} is no longer in {folder.superseded}.")

        put_in_place(folder, None, latest.student, is_gone, run.observer)
        if latest.gates:
            write_record(folder.cascade, latest.gates)
        versions.must_restore = False


def promote(run: RunContext) -> None:
    """Make the student in `adapter/` the latest version, unless it is, or was rolled back this moment."""
    if not (student := Student.find(run.folder.adapter)):
        return
    stored = Versions.of(run.folder)
    is_latest = any(one.student == student.fingerprint for one in stored.standing[-1:])
    if not is_latest and not (
        stored.must_restore and any(one.student == student.fingerprint for one in stored.versions)
    ):
        with _changing(run.folder) as versions:
            versions.add(run, student)


def save_gates(run: RunContext, student: Student, gates: Calibration) -> None:
    write_record(run.folder.cascade, gates)
    with _changing(run.folder) as versions:
        for version in [one for one in versions.versions if one.student == student.fingerprint][-1:]:
            version.gates, version.limits = gates, _limits(run)


def roll_back(folder: RunFolder, to: int | None = None) -> Version:
    """Return the version that is then the latest. It takes no lock on the folder, which training holds for hours."""
    with _changing(folder) as versions:
        earlier = versions.standing[:-1]
        if to is None and not earlier:
            raise InputError(f"{folder.path} has no earlier version of its student to go back to.")
        if to is not None and not 1 <= to <= len(versions.versions):
            raise InputError(
                f"There is no version {to}. {folder.path} has {counted(len(versions.versions), 'version')}."
            )
        # A cascade has never served one that has no gates.
        target = versions.versions[to - 1] if to else ([one for one in earlier if one.gates] or earlier)[-1]
        if not find_student(folder, target.student):
            raise InputError(f"The student of version {target.number} is no longer in {folder.superseded}.")
        for version in versions.versions[target.number :]:
            version.is_rolled_back = True
        target.is_rolled_back, versions.must_restore = False, True
    return target


@contextmanager
def _changing(folder: RunFolder) -> Iterator[Versions]:
    with FileLock(folder.path / ".versions.lock"):
        yield (versions := Versions.of(folder))
        write_record(folder.versions, versions)


def _limits(run: RunContext) -> dict[str, Any]:
    return {name: getattr(run.config.agent, name) for name in run.config.agent.auto}

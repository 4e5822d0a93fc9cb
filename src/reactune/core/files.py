"""Reading with errors that name the file and line; writing so that a crash loses nothing."""

import bz2
import gzip
import hashlib
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import BaseModel, ValidationError

from reactune.core.errors import InputError, ReactuneError

MAX_LINE_CHARS = 32 * 2**20
MAX_FILE_CHARS = 512 * 2**20
"""For a file that is read whole."""

_OPENERS: dict[str, Callable[..., IO[str]]] = {".gz": gzip.open, ".bz2": bz2.open}
# safetensors, tokenizers and torch each have an exception of their own. The last two are torch's.
_DISK_FULL = re.compile(r"No space left|quota exceeded|File too large|failed writing file|unexpected pos \d+ vs", re.I)

Record = TypeVar("Record", bound=BaseModel)
SharedValues = dict[str, Any] | None
"""The values that records refer to, by digest."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


@contextmanager
def minding_the_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if isinstance(error, ReactuneError) or not _DISK_FULL.search(str(error)):
            raise
        raise ReactuneError(f"The disk is full. Make room for {folder}, and run the same command to go on.") from error


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    with reading(path), _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as file:
        yield file


def read_text(path: Path) -> str:
    with open_text(path) as file:
        text = file.read(MAX_FILE_CHARS + 1)
    if len(text) > MAX_FILE_CHARS:
        raise InputError(f"{path}: longer than {MAX_FILE_CHARS:,} characters")
    return text


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARS:
                raise InputError(f"{path}, line {number}: longer than {MAX_LINE_CHARS:,} characters")
            if line.strip():
                yield number, line


def first_cause(error: ValidationError) -> str:
    problem = error.errors()[0]
    place = ".".join(map(str, problem["loc"]))
    return (f"{place}: " if place else "") + problem["msg"].removeprefix("Value error, ")


def read_records(
    path: Path, kind: type[Record], *, appended: bool = False, shared: SharedValues = None
) -> Iterator[Record]:
    """Read JSON Lines. An `appended` file may be absent, or end in a line that was never finished."""
    if appended and not path.exists():
        return
    for number, line in numbered_lines(path):
        try:
            yield kind.model_validate_json(line, context=shared)
        except ValidationError as error:
            is_json = error.errors()[0]["type"] != "json_invalid"
            if appended and not is_json and not line.endswith("\n"):
                return
            # The parser's own message counts lines from this one, which would mislead.
            cause = first_cause(error) if is_json else "not JSON; each line is one whole object"
            raise InputError(f"{path}, line {number}: {cause}") from error


def to_line(record: BaseModel, shared: SharedValues = None) -> str:
    # ASCII, so that a write torn by a crash never ends inside a character.
    return record.model_dump_json(ensure_ascii=True, context=shared) + "\n"


def _open_privately(path: str, flags: int) -> int:
    """Records hold what users said, so only its owner may read a new file of them."""
    return os.open(path, flags, 0o600)


def append_record(path: Path, record: BaseModel, *, sync: bool = True, shared: SharedValues = None) -> None:
    """Without `sync` it survives the death of the process, but perhaps not of the machine."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a", encoding="utf-8", opener=_open_privately) as file:
        file.write(to_line(record, shared))
        file.flush()
        if sync:
            os.fsync(file.fileno())


def mend(path: Path, kind: type[Record], shared: SharedValues = None) -> None:
    """Drop a last line that a crash tore, so that more can be appended."""
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            is_torn = file.read() != b"\n"
        if is_torn:
            write_records(path, read_records(path, kind, appended=True, shared=shared), shared)


def read_mended(path: Path, kind: type[Record], shared: SharedValues = None) -> list[Record]:
    mend(path, kind, shared)
    return list(read_records(path, kind, appended=True, shared=shared))


def write_text(path: Path, pieces: str | Iterable[str], *, private: bool = False) -> None:
    """Replace a file in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)  # one that a crash left would keep its mode
    with open(draft, "w", encoding="utf-8", opener=_open_privately if private else None) as file:
        file.writelines([pieces] if isinstance(pieces, str) else pieces)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_records(path: Path, records: Iterable[BaseModel], shared: SharedValues = None) -> None:
    write_text(path, (to_line(record, shared) for record in records), private=True)


def read_record(path: Path, kind: type[Record]) -> Record:
    try:
        return kind.model_validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(f"{path}: {first_cause(error)}") from error


def write_record(path: Path, record: BaseModel, *, private: bool = False) -> None:
    write_text(path, record.model_dump_json(indent=2) + "\n", private=private)


def file_digest(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]

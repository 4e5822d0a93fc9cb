"""Reading the conversations that users already have."""

from collections.abc import Iterator
from pathlib import Path

from reactune.core.files import numbered_lines
from reactune.logs.chats import read_chats
from reactune.logs.formats.react_text import read_text_log
from reactune.logs.labels import LogLayout
from reactune.logs.logged import Logged, Unread
from reactune.logs.readers.json_rows import first_line, json_rows
from reactune.logs.traces.inspect_ai import zipped_rows

_ENDINGS = (".json", ".jsonl", ".ndjson", ".eval", ".log", ".txt")


def log_files(path: Path) -> list[Path]:
    """The file itself, or the logs in a folder. A run folder in there holds none."""
    if not path.is_dir():
        return [path]
    inside = sorted(
        one for one in path.iterdir() if not one.name.startswith(".") and not (one / "stages.json").exists()
    )
    return [
        file
        for one in inside
        for file in (log_files(one) if one.is_dir() and not one.is_symlink() else [one])
        if file.name.lower().removesuffix(".gz").removesuffix(".bz2").endswith(_ENDINGS)
    ]


def read_log(path: Path, layout: LogLayout | None = None) -> Iterator[Logged | Unread]:
    layout = layout or LogLayout()
    if path.suffix.lower() == ".eval":
        return read_chats(zipped_rows(path), layout)
    first = first_line(path)
    is_json = ".json" in path.name.lower() or first == "[" or first.startswith(("{", "[{", "[["))
    return read_chats(json_rows(path), layout) if is_json else read_text_log(numbered_lines(path))

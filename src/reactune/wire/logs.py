"""Reading the trajectories that users already have."""

from collections.abc import Iterator
from pathlib import Path

from reactune.core.files import numbered_lines
from reactune.wire.chats import read_chats
from reactune.wire.logged import Logged, Unread
from reactune.wire.react_text import read_text_log


def read_log(path: Path) -> Iterator[Logged | Unread]:
    first = next(numbered_lines(path), (0, ""))[1].lstrip()
    is_json = ".json" in path.name.lower() or first.startswith(("{", "[{", "[\n", "[["))
    return read_chats(path) if is_json else read_text_log(numbered_lines(path))

"""Reading the conversations that users already have."""

from collections.abc import Iterator
from pathlib import Path

from reactune.core.files import numbered_lines
from reactune.wire.chat_logs import read_chats
from reactune.wire.labels import LogLayout
from reactune.wire.logged import Logged, Unread
from reactune.wire.react_text import read_text_log


def read_log(path: Path, layout: LogLayout | None = None) -> Iterator[Logged | Unread]:
    first = next(numbered_lines(path), (0, ""))[1].lstrip()
    is_json = ".json" in path.name.lower() or first.startswith(("{", "[{", "[\n", "[["))
    return read_chats(path, layout or LogLayout()) if is_json else read_text_log(numbered_lines(path))

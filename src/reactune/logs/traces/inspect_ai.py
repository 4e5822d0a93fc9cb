"""inspect_ai's logs: JSON, or a zip with the ending `.eval`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reactune.core.errors import InputError
from reactune.core.files import MAX_FILE_CHARS, reading
from reactune.core.text import from_json, well_formed_json
from reactune.providers.raw_chat import Json, RawChat

NAME = "inspect_ai"
_GRADES = {"C": 1, "P": 0.5, "I": 0, "N": 0}


def fits(row: Json) -> bool:
    return isinstance(row.get("eval"), dict) and "plan" in row


def zipped_rows(path: Path) -> Iterator[tuple[int, Json]]:
    """A log of one sample at a time, each with the sample's number."""
    if sys.version_info >= (3, 14):
        from zipfile import BadZipFile, ZipFile

        from compression.zstd import ZstdError
    else:  # its samples are packed with zstd
        from backports.zstd import ZstdError
        from backports.zstd.zipfile import BadZipFile, ZipFile

    def load(name: str) -> Any:
        if archive.getinfo(name).file_size > MAX_FILE_CHARS:
            raise InputError(f"{path}: {name} is longer than {MAX_FILE_CHARS:,} characters")
        return well_formed_json(from_json(archive.read(name).decode()))

    try:
        with reading(path), ZipFile(path) as archive:
            header = load("header.json" if "header.json" in archive.namelist() else "_journal/start.json")
            for number, name in enumerate((one for one in archive.namelist() if one.startswith("samples/")), 1):
                yield number, {"eval": header["eval"], "plan": None, "samples": [load(name)]}
    except (BadZipFile, ZstdError, KeyError, TypeError, NotImplementedError) as error:
        raise InputError(f"{path}: cannot be unpacked ({error}). Run `inspect log convert --to json` on it.") from error


def read(row: Json) -> Iterator[RawChat]:
    for sample in row.get("samples") or ():
        attachments = sample.get("attachments") or {}
        requests = [event for event in sample.get("events") or () if event.get("event") == "model"]
        tools = _attached(requests[0].get("tools"), attachments) if requests else None
        grade = next((score.get("value") for score in (sample.get("scores") or {}).values()), None)
        record = {
            "metadata": sample.get("metadata"),
            "task_id": f"{row['eval'].get('task')}/{sample['id']}",
            "score": _GRADES.get(grade, grade) if isinstance(grade, str) else grade,
        }
        yield RawChat(
            [_turn(one) for one in _attached(sample["messages"], attachments)], tools, record, ids=[str(sample["id"])]
        )


def _turn(message: Json) -> Json:
    calls = [
        one | {"function": {"name": one["function"], "arguments": one.get("arguments")}}
        for one in message.get("tool_calls") or ()
    ]
    if error := message.get("error"):
        return message | {"content": f"Error: {error['message']}", "is_error": True}
    if isinstance(parts := message.get("content"), list):
        message = message | {"content": [part for part in parts if not part.get("redacted")]}
    return message | {"tool_calls": calls}


def _attached(value: Any, attachments: Json) -> Any:
    if isinstance(value, dict):
        return {key: _attached(item, attachments) for key, item in value.items()}
    if isinstance(value, list):
        return [_attached(item, attachments) for item in value]
    is_link = isinstance(value, str) and value.startswith("attachment://")
    return attachments.get(value.removeprefix("attachment://"), value) if is_link else value

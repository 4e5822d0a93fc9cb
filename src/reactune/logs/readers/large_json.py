"""A JSON list or object of records, read one record at a time. Benchmarks ship gigabytes in one value."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import ijson
from pydantic import TypeAdapter, ValidationError

from reactune.core.errors import InputError
from reactune.core.files import first_cause, open_text

Item = TypeVar("Item")


class _Bytes:
    """The parser wants bytes. Going by way of text drops a byte-order mark."""

    def __init__(self, read_text: Callable[[int], str]) -> None:
        self._read_text = read_text

    def read(self, size: int) -> bytes:
        return self._read_text(size).encode()


def read_list(path: Path, kind: type[Item]) -> Iterator[Item]:
    entries = _read(path, kind, "list", lambda file: enumerate(ijson.items(file, "item", use_float=True), 1))
    return (item for _, item in entries)


def read_object(path: Path, kind: type[Item]) -> Iterator[tuple[str, Item]]:
    return _read(path, kind, "object", lambda file: ijson.kvitems(file, "", use_float=True))


def _read(
    path: Path, kind: type[Item], shape: str, entries: Callable[[_Bytes], Iterable[tuple[Any, Any]]]
) -> Iterator[tuple[Any, Item]]:
    adapter, name = TypeAdapter(kind), None
    with open_text(path) as file:
        try:
            for name, entry in entries(_Bytes(file.read)):
                yield name, adapter.validate_python(entry)
        except ValidationError as error:
            raise InputError(f"{path}, entry {name}: {first_cause(error)}") from error
        except ijson.JSONError as error:
            where = "" if name is None else f", after entry {name}"
            raise InputError(f"{path}{where}: not JSON ({str(error).splitlines()[0]})") from error
    if name is None:
        raise InputError(f"{path}: expected a JSON {shape} with at least one entry")

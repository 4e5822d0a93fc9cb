"""A dict whose values wait on disk, for input that may be larger than the memory."""

import os
import pickle
import weakref
from collections.abc import Hashable, Iterable, Iterator, MutableMapping
from tempfile import TemporaryFile
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Spool(MutableMapping[Key, Value]):
    """A value that is read is a copy, so a change must be stored again. The file has no name, and goes with it."""

    def __init__(self) -> None:
        self._file, self._places = TemporaryFile(), dict[Key, int]()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __setitem__(self, key: Key, value: Value) -> None:
        self._places[key] = self._file.seek(0, os.SEEK_END)
        pickle.dump(value, self._file)

    def __getitem__(self, key: Key) -> Value:
        self._file.seek(self._places[key])
        value: Value = pickle.load(self._file)
        return value

    def __delitem__(self, key: Key) -> None:
        del self._places[key]

    def __contains__(self, key: object) -> bool:
        return key in self._places

    def __iter__(self) -> Iterator[Key]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def move_to_end(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._places[key] = self._places.pop(key)

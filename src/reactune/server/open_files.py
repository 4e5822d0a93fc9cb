"""Fitting a server into the number of files that the system lets a process open.

Two thirds of them are for its clients' connections, and one third for those to the provider.
"""

import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

# The most that every macOS grants. It leaves room for the connections that clients keep while idle.
_WORTH_ASKING_FOR = 10_240
_FOR_THE_PROCESS, _FOR_REFUSALS = 64, 32


def fit_to_open_files(concurrency: int, queue: int) -> tuple[int, int]:
    """Raise the limit as far as is allowed, and return how many of these requests can then run, and wait."""
    _raise_limit(max(3 * (concurrency + queue) + _FOR_THE_PROCESS + _FOR_REFUSALS, _WORTH_ASKING_FOR))
    running = min(concurrency, _third())
    return running, min(concurrency + queue, 2 * _third()) - running


class Listener(socket.socket):
    """It hangs up on a client that would take a file which the requests under way need."""

    def __init__(self, listening: socket.socket, note: Callable[[str], None]) -> None:
        super().__init__(fileno=listening.detach())
        self._note = cache(note)
        self._accepted: list[socket.socket] = []

    def accept(self) -> tuple[socket.socket, Any]:
        connection, address = super().accept()
        most = 2 * _third() + _FOR_REFUSALS
        if len(self._accepted) >= min(most, _WORTH_ASKING_FOR):
            self._accepted = [one for one in self._accepted if one.fileno() != -1]
        if len(self._accepted) >= most:
            connection.close()
            self._note("Some clients were turned away, at the limit on open files. Raise it with `ulimit -n`.")
            raise ConnectionAbortedError  # asyncio passes over this in silence
        self._accepted.append(connection)
        return connection, address


def _third() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(1, (limit - _FOR_THE_PROCESS - _FOR_REFUSALS) // 3)


def _raise_limit(wanted: int) -> None:
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # the system may have a lower cap than it states
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))

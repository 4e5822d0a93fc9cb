"""The processes that are recording for a run. Each holds a lock of its own, which ends with it however it ends."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from filelock import FileLock, Timeout

from reactune.store.folder import RunFolder

_FOLDER = ".recorders"


class Recording(NamedTuple):
    database: str
    redactor: str
    """A digest of its `env.redact`."""


@contextmanager
def registered(folder: RunFolder, recording: Recording) -> Iterator[None]:
    path = folder.path / _FOLDER / "-".join([*recording, uuid.uuid4().hex])
    with ExitStack() as held:
        with suppress(OSError):  # a server may have the folder only to read
            # Earlier releases left the folder open to every local user.
            folder.path.chmod(folder.path.stat().st_mode & ~0o077)
        with suppress(OSError):
            held.enter_context(FileLock(path))
            held.callback(path.unlink, missing_ok=True)
        yield


def running(folder: RunFolder) -> list[Recording]:
    found = []
    for path in folder.path.glob(f"{_FOLDER}/*"):
        try:
            with FileLock(path, timeout=0):
                path.unlink(missing_ok=True)
        except Timeout:
            found.append(Recording(*path.name.split("-")[:2]))
    return found

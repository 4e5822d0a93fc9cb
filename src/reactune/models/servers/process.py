"""A model server that reactune starts on loopback, and that does not outlive it."""

import ctypes
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2

from reactune.core.errors import ReactuneError

SECONDS_TO_REPLY = 3600  # a request may wait behind many others
_SECONDS_TO_START = 900
_SECONDS_TO_STOP = 10
_PR_SET_PDEATHSIG = 1
_EXCEPTION = re.compile(r"\w(?:Error|Exception): ")


@dataclass(frozen=True)
class ServerProcess:
    process: "subprocess.Popen[bytes]"
    origin: str
    log: Path

    @property
    def url(self) -> str:
        return f"{self.origin}/v1"

    @property
    def is_running(self) -> bool:
        return self.process.poll() is None

    @property
    def is_healthy(self) -> bool:
        """vLLM goes on answering for a moment after its engine has died."""
        try:
            return self.is_running and httpx2.get(f"{self.origin}/health", trust_env=False).is_success
        except httpx2.TransportError:
            return False

    @property
    def last_words(self) -> str:
        """With the first exception in its log, as the last ones only say that a worker failed."""
        lines = self.log.read_text("utf-8", "replace").splitlines()
        exceptions = [line for line in lines[:-3] if _EXCEPTION.search(line) and "WARNING" not in line]
        return " ".join([*exceptions[:1], *lines[-3:]])


@contextmanager
def server_process(command: Sequence[object], variables: Mapping[str, str], log: Path) -> Iterator[ServerProcess]:
    """Yield it once it answers. Give it a key among the `variables`, or any web page could use it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with (
        log.open("wb") as output,
        subprocess.Popen(
            [*map(str, command), "--host", "127.0.0.1", "--port", str(port)],
            stdout=output,
            stderr=output,
            env={**os.environ, **variables},
            start_new_session=True,  # Ctrl-C is for reactune, which then stops it
            preexec_fn=_end_with_parent if sys.platform == "linux" else None,
        ) as process,
    ):
        try:
            if not _comes_up(server := ServerProcess(process, f"http://127.0.0.1:{port}", log)):
                raise ReactuneError(
                    f"{command[0]} did not start: {server.last_words}\n"
                    "If memory is short, lower agent.context_tokens. To do without it, set the model's engine to torch."
                )
            yield server
        finally:
            _stop(process)


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)  # after SIGKILL, its workers would keep the GPU


def _comes_up(server: ServerProcess) -> bool:
    deadline = time.monotonic() + _SECONDS_TO_START
    while server.is_running and time.monotonic() < deadline:
        if server.is_healthy:
            return True
        time.sleep(0.1)
    return False


def _stop(process: "subprocess.Popen[bytes]") -> None:
    try:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_STOP)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

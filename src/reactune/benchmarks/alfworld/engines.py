"""The game engine's processes. An episode has one to itself, from its first observation to its end."""

import asyncio
import json
import subprocess
import sys
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from reactune.core.errors import InputError, ReactuneError
from reactune.envs.base import NotRun

_REFUSAL = "Nothing happens."


def check_installed() -> None:
    if not all(map(find_spec, ("alfworld", "textworld", "fast_downward"))):
        raise InputError("ALFWorld needs its game engine: pip install 'reactune[alfworld]'")


class Engine:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,  # Ctrl-C is for us. It ends when its input does.
        )
        self._game = ""
        self.won = self.is_busy = False

    def load(self, game: Path) -> str:
        """Return the description of the room."""
        self._game = str(game)
        _, room, *_ = self._ask("load", self._game).split("\n\n")
        return room

    def do(self, command: str) -> str:
        """Act in the room."""
        if (seen := self._ask("step", " ".join(command.lower().split()))) == _REFUSAL:
            raise NotRun(seen, "bad_arguments")
        return seen

    def _ask(self, action: str, text: str) -> str:
        assert self._process.stdin and self._process.stdout
        self.is_busy = True
        with suppress(BrokenPipeError):
            print(json.dumps([action, text]), file=self._process.stdin, flush=True)
        reply = json.loads(self._process.stdout.readline() or '{"error": "its process ended"}')
        if "error" in reply:
            raise ReactuneError(f"{self._game}: the game engine failed: {reply['error']:.300}")
        self.won, self.is_busy = reply["won"], False
        return str(reply["text"])

    def close(self) -> None:
        with suppress(BrokenPipeError), self._process:
            self._process.kill()


class Pool:
    def __init__(self, size: int) -> None:
        self._idle: list[Engine] = []
        # Each stage has its own event loop, and a semaphore belongs to one.
        self._slots = lru_cache(maxsize=1)(lambda loop: asyncio.Semaphore(size))

    def take(self) -> Engine:
        return self._idle.pop() if self._idle else Engine()

    def put_back(self, engine: Engine) -> None:
        if engine.is_busy:  # its next reply would be to a command of the episode before
            engine.close()
        else:
            self._idle.append(engine)

    @property
    def slots(self) -> asyncio.Semaphore:
        return self._slots(asyncio.get_running_loop())

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

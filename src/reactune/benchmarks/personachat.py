"""Small talk from Persona-Chat (Zhang et al., 2018), which an agent should answer without calling a tool.

A message comes alone, with no persona and no earlier turns. Either would let a student know it by its shape.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from pydantic import NonNegativeInt

from reactune.benchmarks.files import benchmark_files, detokenised
from reactune.benchmarks.metrics import token_f1
from reactune.config.schema import EnvSettings
from reactune.core.errors import InputError
from reactune.core.files import file_digest, numbered_lines
from reactune.core.records import Episode, Step, Task
from reactune.core.tasks import SMALL_TALK, Tasks, hold_out, sample
from reactune.envs.base import Env, NotRun, Session
from reactune.scoring.score import Score
from reactune.tools.tool import Tool

DOWNLOADS = {"personachat.tgz": "https://parl.ai/downloads/personachat/personachat.tgz"}
_HELD_OUT_DIALOGUES = 0.2
_LINE = re.compile(r"(\d+) (?:(?:your|partner's) persona:.*|([^\t]*)\t([^\t]*).*)")
_SENTENCE_START = re.compile(r"(?:^|(?<=[.!?] ))[a-z]|\bi\b")


def read_exchanges(path: Path) -> Iterator[Task]:
    """ParlAI's text format: numbered lines, where 1 opens a dialogue, and a tab stands before each reply."""
    dialogue = 0
    for number, line in numbered_lines(path):
        if not (found := _LINE.fullmatch(line.rstrip("\r\n"))):
            raise InputError(
                f"{path}, line {number}: expected a number, then a persona or a message, a tab and a reply"
            )
        dialogue += found[1] == "1"
        if found[2] and found[3] and found[2] != "__SILENCE__":
            message, reply = (_as_people_write(text) for text in (found[2], found[3]))
            name = f"{path.name.partition('_')[0]}-{dialogue}"
            yield Task(id=f"{name}-{found[1]}", question=message, answers=[reply], kind=SMALL_TALK, group=name)


def _exchanges(path: Path) -> list[Task]:
    return _read_once(path, file_digest(path))


@lru_cache(maxsize=2)
def _read_once(path: Path, content: str) -> list[Task]:
    return list(read_exchanges(path))


def _as_people_write(text: str) -> str:
    return _SENTENCE_START.sub(lambda found: found[0].upper(), detokenised(text))


class PersonaChatConfig(EnvSettings):
    folder: Path | None = None
    """Where [its files](environments.md#data) are."""
    eval_tasks: NonNegativeInt = 200
    """The size of the held-out sample."""


def load_small_talk(config: PersonaChatConfig, seed: int) -> Tasks:
    """A copy without the training file is split by dialogue."""
    files = benchmark_files("personachat", config.folder, DOWNLOADS)
    names = {
        split: (f"{split}_self_original_no_cands.txt", f"{split}_self_original.txt") for split in ("train", "valid")
    }
    held_out = train = _exchanges(files.need(*names["valid"]))
    if path := files.find(*names["train"]):
        train = _exchanges(path)
    else:
        held_out = hold_out(held_out, _HELD_OUT_DIALOGUES, seed)
    if not held_out:
        raise InputError(f"{files.folders[0]} has too few dialogues to hold any out")
    whole = Tasks([], held_out)
    train = [task for task in train if not whole.overlaps(task.question_key, task.group)]
    return Tasks(sample(train, None, seed), sample(held_out, config.eval_tasks, seed))


class PersonaChatEnv(Env):
    """Whatever `tools` it is given are offered, and never run."""

    Settings = PersonaChatConfig
    scorer = "an answer with no tool call"
    tools: Sequence[Tool] = ()

    @cached_property
    def tasks(self) -> Tasks:
        return load_small_talk(self.settings, self.seed)

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": "chat"}

    def start(self, task: Task) -> Session:
        return _Session(self.tools, task)


class _Session(Session):
    def __init__(self, tools: Sequence[Tool], task: Task) -> None:
        self.tools, self._task = tools, task

    async def approve(self, tool: Tool, step: Step) -> None:
        raise NotRun("Small talk needs no tool.")

    async def grade(self, episode: Episode) -> None:
        """The F1 is the benchmark's own: over the words shared with the person's reply."""
        answer = episode.answer or ""
        Score(bool(answer) and not episode.calls, f1=token_f1(answer, self._task.answers[0])).mark(episode)

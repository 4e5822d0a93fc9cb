"""Small talk from Persona-Chat (Zhang et al., 2018), which an agent should answer without calling a tool.

A message comes alone, with no persona and no earlier turns. Either would let a student know it by its shape.
"""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from reactune.config import ChatConfig
from reactune.data.benchmark_files import benchmark_files
from reactune.data.files import file_digest, numbered_lines
from reactune.data.records import FINISH, Episode, Example, Step, Task
from reactune.data.tasks import Tasks, hold_out, sample
from reactune.data.text import detokenised, token_f1
from reactune.envs.base import Env, NotRun, Score, Session
from reactune.envs.tools import Arguments, Tool
from reactune.errors import InputError

SMALL_TALK = "small talk"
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


def load_small_talk(config: ChatConfig, seed: int) -> Tasks:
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
    train = [task for task in train if not whole.overlaps(task.wording, task.group)]
    return Tasks(sample(train, None, seed), sample(held_out, config.eval_tasks, seed))


def small_talk_episodes(config: ChatConfig, seed: int, count: int) -> Iterator[Episode]:
    """Each is answered at once, with the reply that a person wrote."""
    tasks = load_small_talk(config, seed).collect
    if len(tasks) < count:
        raise InputError(f"chat.share needs {count:,} exchanges, and there are only {len(tasks):,}")
    for task in tasks[:count]:
        reply = Step(thought="This needs no tool.", tool=FINISH, input=task.answers[0])
        yield Episode.of(task, source="import", steps=[reply], answer=task.answers[0], success=True)


class ChatEnv(Env):
    """Another environment's agent, spoken to in small talk. Its tools are offered, and never run."""

    scorer = "an answer with no tool call"

    def __init__(self, host: Env, config: ChatConfig, seed: int) -> None:
        self._host, self._config, self._seed = host, config, seed
        self.instructions = host.instructions

    @cached_property
    def tasks(self) -> Tasks:
        return load_small_talk(self._config, self._seed)

    @property
    def exemplars(self) -> Sequence[Example]:
        return self._host.exemplars

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": "chat"}

    def start(self, task: Task) -> Session:
        return _Session(self._host.tools, task)


class _Session(Session):
    def __init__(self, tools: Sequence[Tool], task: Task) -> None:
        self.tools, self._task = tools, task

    async def approve(self, tool: Tool, arguments: Arguments) -> None:
        raise NotRun("Small talk needs no tool.")

    async def grade(self, episode: Episode) -> None:
        """The F1 is the benchmark's own: over the words shared with the person's reply."""
        answer = episode.answer or ""
        Score(bool(answer) and not episode.calls, f1=token_f1(answer, self._task.answers[0])).mark(episode)

"""What HotpotQA and FEVER share: the paper's two tools, its prompts and its choice of 500 tasks."""

import random
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Literal

import yaml

from reactune.benchmarks.files import BenchmarkConfig
from reactune.benchmarks.hotpotqa.reader import NOTHING_FOUND, Reader
from reactune.benchmarks.index import Pages
from reactune.benchmarks.paper_prompts import parse_questions, read_prompts
from reactune.core.errors import InputError
from reactune.core.records import Example, Task
from reactune.envs.base import Env, Session
from reactune.scoring.score import Score
from reactune.tools.functions import function_tool

_PAPER_SEED, _PAPER_POOL, _PAPER_TASKS = 233, 7405, 500
_PAPER_PROMPTS = {"react": "webthink", "act": "webact", "cot": "cotqa", "standard": "webqa"}


class EncyclopediaConfig(BenchmarkConfig):
    on_miss: Literal["suggest", "open_best"] = "suggest"
    """What a search for a page that does not exist gives."""
    eval_set: Literal["sample", "paper"] = "sample"
    """`paper` is the ReAct paper's 500."""
    prompts: Path | None = None
    """The paper's `prompts_naive.json` or `fever.json`."""


def papers_choice(dev: Sequence[Task]) -> list[Task]:
    """The paper shuffles HotpotQA's 7,405 positions, and takes the same 500 from FEVER."""
    if len(dev) < _PAPER_POOL:
        raise InputError(f"env.eval_set: the paper's tasks come from the whole dev set, and this has only {len(dev):,}")
    positions = list(range(_PAPER_POOL))
    random.Random(_PAPER_SEED).shuffle(positions)
    return [dev[position] for position in positions[:_PAPER_TASKS]]


class Encyclopedia(Env):
    empty_results = NOTHING_FOUND
    papers_exemplars: int

    def __init__(self, config: EncyclopediaConfig, pages: Pages, score: Callable[[str, str], Score]) -> None:
        """`score` takes an answer and the expected one."""
        self._settings, self.pages, self._score = config, pages, score

    def written_exemplars(self, package: str, name: str) -> list[Example]:
        written = yaml.safe_load(files(package).joinpath(name).read_text("utf-8"))
        return [Example(**one) for one in written if one.get("on_miss") in (None, self._settings.on_miss)]

    @cached_property
    def exemplars_by_method(self) -> Mapping[str, Sequence[Example]]:
        names = {method: f"{name}_simple{self.papers_exemplars}" for method, name in _PAPER_PROMPTS.items()}
        return read_prompts(self._settings.prompts, names, parse_questions) if self._settings.prompts else {}

    def start(self, task: Task) -> Session:
        return _Session(Reader(self.pages, open_best=self._settings.on_miss == "open_best"), task, self._score)


class _Session(Session):
    def __init__(self, reader: Reader, task: Task, score: Callable[[str, str], Score]) -> None:
        self.tools = [function_tool(tool, stateful=True) for tool in (reader.search, reader.lookup)]
        self._answers, self._score = task.answers, score

    def score(self, answer: str | None) -> Score | None:
        return self._score(answer or "", self._answers[0]) if self._answers else None

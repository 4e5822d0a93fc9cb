"""ALFWorld as an environment, on its own engine."""

from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack, closing
from functools import cached_property, partial
from itertools import islice, product
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from pydantic import PositiveInt

from reactune.benchmarks.alfworld import guide
from reactune.benchmarks.alfworld.engines import Engine, Pool, check_installed
from reactune.benchmarks.alfworld.games import KINDS, Games, room_of
from reactune.benchmarks.alfworld.paper import parse_game
from reactune.benchmarks.alfworld.room import compacted
from reactune.benchmarks.demonstration import demonstrate
from reactune.benchmarks.files import BenchmarkConfig
from reactune.benchmarks.paper_prompts import read_prompts
from reactune.core.errors import InputError
from reactune.core.files import file_digest, read_records, write_records
from reactune.core.records import Episode, Example, Step, Task
from reactune.core.tasks import Tasks
from reactune.core.text import digest
from reactune.envs.base import Env, Guide, NotRun, Session
from reactune.scoring.score import Score
from reactune.store.cache import built_once
from reactune.tools.functions import function_tool

_EXEMPLARS_PER_KIND = 2
_MOST_STEPS_IN_AN_EXEMPLAR = 16
# The paper's 49 turns include its thoughts, and leave about this many actions.
_PAPERS_ACTIONS = 40


class AlfworldConfig(BenchmarkConfig):
    eval_set: Literal["valid_seen", "valid_unseen"] = "valid_seen"
    """The games to evaluate on."""
    prompts: Path | None = None
    """The paper's `alfworld_3prompts.json`."""
    compact_room: bool = False
    """[Shorten](environments.md#alfworld) the first list of places."""
    processes: PositiveInt = 8
    """Games at once, each in about 150 MB."""


class AlfworldEnv(Env):
    Settings = AlfworldConfig
    scorer = "the game, which says when its goal is met"
    is_question_answering = False
    guide: Guide

    def __init__(self, config: AlfworldConfig, seed: int) -> None:
        check_installed()
        self._config, self._seed = config, seed
        self.games, self.pool = Games(config.folder), Pool(config.processes)
        self._put = next(self.games.tasks("train", seed)).metadata["put"]
        self.instructions = (
            "Do the task, one command at a time: go to P, open P, examine P, take X from P, "
            f"{self._put.format('X', 'P')}, clean X with P, heat X with P, cool X with P, use X."
        )
        self.guide = guide.next_step

    @cached_property
    def tasks(self) -> Tasks:
        config = self._config
        train, held_out = (
            self.games.tasks("train", self._seed, in_turns=True),
            self.games.tasks(config.eval_set, self._seed),
        )
        return Tasks(list(islice(train, config.train_tasks)), list(islice(held_out, config.eval_tasks)), family=room_of)

    @cached_property
    def exemplars(self) -> list[Example]:
        """The guide's play of two training games of each kind. Loading a game is slow, so they are cached."""
        name = digest(self.games.root, self.identity, self._seed, file_digest(Path(guide.__file__)))
        folder = built_once(f"alfworld-exemplars-{name}", lambda empty: write_records(empty / "all", self._play_some()))
        return list(read_records(folder / "all", Example))

    def _play_some(self) -> list[Example]:
        shown: list[Example] = []
        with closing(Engine()) as engine:
            for kind in KINDS.values():
                plays = (
                    self._play(task, engine) for task in self.games.tasks("train", self._seed) if task.kind == kind
                )
                shown += islice(filter(None, plays), _EXEMPLARS_PER_KIND)
        return shown

    def enter(self, task: Task, engine: Engine) -> str:
        return self._as_shown(engine.load(self.games.file(task)))

    def _as_shown(self, room: str) -> str:
        return compacted(room) if self._config.compact_room else room

    def _play(self, task: Task, engine: Engine) -> Example | None:
        room = self.enter(task, engine)
        try:
            example = demonstrate(task, self.guide, lambda _, command: engine.do(command), lambda: engine.won, room)
        except NotRun:
            return None
        is_good = engine.won and len(example.steps) <= _MOST_STEPS_IN_AN_EXEMPLAR
        return example.model_copy(update={"only_for": task.kind}) if is_good else None

    @cached_property
    def exemplars_by_method(self) -> Mapping[str, Sequence[Example]]:
        """Of the paper's three games of each kind, the two that its notebook shows."""
        if not (path := self._config.prompts):
            return {}
        shown: dict[str, list[Example]] = {"react": [], "act": []}
        names = {key: "_".join(key) for key in product(shown, KINDS.values(), "10")}
        for (method, kind, _), [game] in read_prompts(path, names, partial(parse_game, self._put)).items():
            shown[method].append(
                game.model_copy(update={"opening": self._as_shown(game.opening or ""), "only_for": kind})
            )
        return shown

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": "alfworld", "grammar": self._put, "compact_room": self._config.compact_room}

    def start(self, task: Task) -> Session:
        return _Session(self, task)

    def changed_something(self, episode: Episode) -> bool:
        return any((step.observation or "").startswith("You pick up") for step in episode.calls)

    def measures(self, episodes: Sequence[Episode]) -> dict[str, float]:
        early = (bool(episode.success) and len(episode.steps) <= _PAPERS_ACTIONS for episode in episodes)
        return {f"won within {_PAPERS_ACTIONS}": fmean(early)}

    def close(self) -> None:
        self.pool.close()


class _Session(Session):
    def __init__(self, env: AlfworldEnv, task: Task) -> None:
        self._env, self._task, self._lease = env, task, AsyncExitStack()
        self._engine: Engine | None = None
        self.tools = [function_tool(self.do, stateful=True)]

    def do(self, command: str) -> str:
        """Act in the room, as in do[go to desk 1]."""
        assert self._engine
        return self._engine.do(command)

    async def restore(self, steps: Sequence[Step]) -> None:
        if not self._task.world:
            raise InputError("An ALFWorld agent needs a game to play in, so it runs only in collect and compare.")
        pool = self._env.pool
        await self._lease.enter_async_context(pool.slots)
        self._engine = pool.take()
        self._lease.callback(pool.put_back, self._engine)
        self.opening = await self.workspace.run(partial(self._env.enter, self._task, self._engine))
        await super().restore(steps)

    @property
    def done(self) -> bool:
        return bool(self._engine and self._engine.won)

    def score(self, answer: str | None) -> Score:
        return Score(self.done)

    async def aclose(self) -> None:
        async with self._lease:
            await super().aclose()

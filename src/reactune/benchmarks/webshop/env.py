"""WebShop as an environment, in this process."""

from collections.abc import Sequence
from functools import cached_property, partial
from operator import attrgetter
from statistics import fmean
from typing import Any, Literal

from reactune.benchmarks.demonstration import demonstrate
from reactune.benchmarks.files import BenchmarkConfig, benchmark_files
from reactune.benchmarks.webshop.catalogue import Catalogue
from reactune.benchmarks.webshop.goals import Goal, Instruction, goal_tasks
from reactune.benchmarks.webshop.guide import next_step
from reactune.benchmarks.webshop.reward import reward
from reactune.benchmarks.webshop.shop import NO_RESULTS, Shop
from reactune.core.errors import InputError
from reactune.core.records import Episode, Example, Task
from reactune.core.tasks import Tasks, hold_out, in_turns
from reactune.envs.base import Env, Guide, Session
from reactune.logs.readers.large_json import read_object
from reactune.scoring.evidence import observed
from reactune.scoring.score import Score
from reactune.tools.functions import function_tool

DOWNLOADS = {
    name: f"https://drive.usercontent.google.com/download?id={key}&export=download&confirm=t"
    for name, key in {
        "items_shuffle_1000.json": "1EgHdxQ_YxqIQlvvq5iKlCrkEKR6-j0Ib",
        "items_ins_v2_1000.json": "1IduG0xl544V_A_jv3tHXC0kyFi7PnyBu",
        "items_human_ins.json": "14Kb5SPBk_jfdLZ_CDBNitW98QLDlKR5O",
    }.items()
}
_NO_PURCHASE = "bought nothing"
_HELD_OUT_PRODUCTS = 0.3
_OPTIONS_IN_EXEMPLARS = (2, 0, 1, 2)


class WebshopConfig(BenchmarkConfig):
    goals: Literal["synthetic", "human"] = "synthetic"
    """Who wrote the goals."""


class WebshopEnv(Env):
    Settings = WebshopConfig
    instructions = "Buy the product that is asked for: search, open it, click each option that is named, then Buy Now."
    scorer = "WebShop's reward, which must be 1"
    is_question_answering = False
    empty_results = (NO_RESULTS,)
    guide: Guide

    def __init__(self, config: WebshopConfig, seed: int) -> None:
        self._config, self._seed = config, seed
        self._files = files = benchmark_files("webshop", config.folder, DOWNLOADS)
        products = files.need("items_shuffle.json", "items_shuffle_1000.json", "products_1000.json")
        self._synthetic = dict(read_object(files.need("items_ins_v2.json", "items_ins_v2_1000.json"), Instruction))
        self.catalogue = Catalogue(products, {asin: one.attributes for asin, one in self._synthetic.items()})
        self.guide = partial(next_step, self.catalogue)

    @cached_property
    def _split(self) -> tuple[list[Task], list[Task]]:
        """By product, since the goals of one differ little. Products take turns, so that none fills a sample."""
        instructions = [(asin, one) for asin, one in self._synthetic.items() if one.instruction]
        if self._config.goals == "human":
            written = read_object(self._files.need("items_human_ins.json"), list[Instruction])
            instructions = [(asin, one) for asin, several in written for one in several]
        items = ((self.catalogue.product(asin), one) for asin, one in instructions)
        goals = {task.id: task for item, one in items if item for task in goal_tasks(item, one)}
        if not goals:
            raise InputError(
                f"{self._files.folders[0]}: no {self._config.goals} instruction is for one of its products"
            )
        ordered = in_turns(goals.values(), attrgetter("group"), None, self._seed)
        held_out = hold_out(ordered, _HELD_OUT_PRODUCTS, self._seed)
        products = {task.group for task in held_out}
        return [task for task in ordered if task.group not in products], held_out

    @cached_property
    def tasks(self) -> Tasks:
        train, held_out = self._split
        return Tasks(train[: self._config.train_tasks], held_out[: self._config.eval_tasks])

    @cached_property
    def exemplars(self) -> list[Example]:
        tasks = (task for task in self._split[0] if not self.tasks.overlaps(task.question_key))
        shown = []
        for count in _OPTIONS_IN_EXEMPLARS:
            plays = (self._play(task) for task in tasks if len(task.metadata["options"]) == count)
            shown.append(next(filter(None, plays), None))
        return list(filter(None, shown))

    def _play(self, task: Task) -> Example | None:
        shop = Shop(self.catalogue)
        example = demonstrate(task, self.guide, lambda tool, text: getattr(shop, tool)(text), lambda: bool(shop.bought))
        return example if shop.bought else None

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": "webshop", "pages": self.catalogue.name}

    def start(self, task: Task) -> Session:
        return _Session(self.catalogue, task)

    def saw_evidence(self, task: Task, episode: Episode) -> bool:
        return any(f"[{task.group}]" in text for text in observed(episode))

    def changed_something(self, episode: Episode) -> bool:
        return episode.verdict not in (None, _NO_PURCHASE)

    def measures(self, episodes: Sequence[Episode]) -> dict[str, float]:
        return {"score": fmean(episode.score or 0 for episode in episodes)}


class _Session(Session):
    def __init__(self, catalogue: Catalogue, task: Task) -> None:
        self._catalogue, self._task, self._shop = catalogue, task, Shop(catalogue)
        self.tools = [function_tool(tool, stateful=True) for tool in (self._shop.search, self._shop.click)]

    @property
    def done(self) -> bool:
        return self._shop.bought is not None

    def score(self, answer: str | None) -> Score | None:
        if not self._task.metadata:
            return None
        if not (bought := self._shop.bought):
            return Score(False, reason=_NO_PURCHASE)
        earned = reward(self._catalogue, Goal(**self._task.metadata), bought, list(self._shop.chosen.values()))
        return Score(earned == 1, reward=earned, reason=f"bought {bought.asin}, for a reward of {earned:.2f}")

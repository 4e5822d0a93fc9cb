"""HotpotQA as an environment."""

from functools import cached_property, partial
from importlib.resources import files
from typing import Any

import yaml

from reactune.config import WikiConfig
from reactune.data.records import Example, Task
from reactune.data.tasks import Tasks
from reactune.data.text import digest, normalise, token_f1
from reactune.envs.base import Env, Score, Session
from reactune.envs.tools import function_tool
from reactune.envs.wiki.guide import next_step
from reactune.envs.wiki.hotpotqa import Question, load_hotpotqa
from reactune.envs.wiki.index import Index
from reactune.envs.wiki.reader import Reader


class WikiEnv(Env):
    instructions = "Answer the question in a few words: a name, a date, a number, yes or no."
    scorer = "HotpotQA's exact match"

    def __init__(self, config: WikiConfig, seed: int) -> None:
        self._config = config
        self._seed = seed
        self._data = load_hotpotqa(config.dataset)
        self._pages_digest = self._data.digest()
        self._index = Index(self._pages_digest, self._data.pages)
        self.guide = partial(next_step, self._index)

    @cached_property
    def exemplars(self) -> list[Example]:
        return self._written("exemplars.yaml")

    @property
    def student_exemplars(self) -> list[Example]:
        return self._written("one_search_exemplars.yaml") if self._config.student_exemplars == "one_search" else []

    def _written(self, name: str) -> list[Example]:
        written = yaml.safe_load(files(__package__).joinpath(name).read_text("utf-8"))
        return [Example(**one) for one in written if one.get("on_miss") in (None, self._config.on_miss)]

    @cached_property
    def tasks(self) -> Tasks:
        def sample(questions: list[Question], count: int | None) -> list[Task]:
            shuffled = sorted(questions, key=lambda question: digest(self._seed, question.id))
            return [question.task() for question in shuffled[:count]]

        config, data = self._config, self._data
        return Tasks(sample(data.train, config.train_tasks), sample(data.dev, config.eval_tasks))

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": "wiki", "on_miss": self._config.on_miss, "pages": self._pages_digest}

    def start(self, task: Task) -> Session:
        return _Session(Reader(self._index, open_best=self._config.on_miss == "open_best"), task)


class _Session(Session):
    def __init__(self, reader: Reader, task: Task) -> None:
        self.tools = [function_tool(tool, stateful=True) for tool in (reader.search, reader.lookup)]
        self._answers = task.answers

    def score(self, answer: str | None) -> Score | None:
        if not self._answers:
            return None
        if not answer:
            return Score(False, f1=0.0)
        expected = self._answers[0]
        return Score(normalise(answer) == normalise(expected), f1=token_f1(answer, expected))

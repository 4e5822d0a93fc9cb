"""FEVER as an environment."""

from collections import Counter
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

from reactune.benchmarks.fever.claims import read_claims
from reactune.benchmarks.fever.guide import next_step, unseen_evidence
from reactune.benchmarks.files import benchmark_files
from reactune.benchmarks.hotpotqa.dump import index_dump
from reactune.benchmarks.hotpotqa.encyclopedia import Encyclopedia, EncyclopediaConfig, papers_choice
from reactune.benchmarks.metrics import normalise
from reactune.core.records import Episode, Example, Task
from reactune.core.tasks import Tasks, in_turns, sample
from reactune.scoring.evidence import observed
from reactune.scoring.score import Score

DOWNLOADS = {
    name: f"https://fever.ai/download/fever/{name}" for name in ("train.jsonl", "paper_dev.jsonl", "wiki-pages.zip")
}


class FeverEnv(Encyclopedia):
    Settings = EncyclopediaConfig
    instructions = "Check the claim against Wikipedia. Answer SUPPORTS, REFUTES or NOT ENOUGH INFO."
    scorer = "FEVER's label accuracy"
    papers_exemplars = 3

    def __init__(self, config: EncyclopediaConfig, seed: int) -> None:
        self._config, self._seed = config, seed
        self._files = benchmark_files("fever", config.folder, DOWNLOADS)
        self._pages_name, self.index = index_dump(self._files.need("wiki_pages.jsonl", "wiki-pages", "wiki-pages.zip"))
        super().__init__(config, self.index, lambda answer, label: Score(normalise(answer) == normalise(label)))
        self.guide = partial(next_step, self.index)

    @cached_property
    def exemplars(self) -> list[Example]:
        return self.written_exemplars(__package__, "exemplars.yaml")

    @cached_property
    def tasks(self) -> Tasks:
        """The labels take turns in training, for as long as the rarest lasts."""
        config = self._config
        train = read_claims(self._files.need("train.jsonl", "paper_test.jsonl"))
        labels = Counter(task.kind for task in train)
        balanced = in_turns(train, attrgetter("kind"), len(labels) * min(labels.values()), self._seed)
        dev = read_claims(self._files.need("paper_dev.jsonl"))
        held_out = papers_choice(dev) if config.eval_set == "paper" else sample(dev, None, self._seed)
        return Tasks(balanced[: config.train_tasks], held_out[: config.eval_tasks])

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": "fever", "on_miss": self._config.on_miss, "pages": self._pages_name}

    def saw_evidence(self, task: Task, episode: Episode) -> bool:
        return [] in unseen_evidence(self.index, task, observed(episode))

    def is_grounded(self, task: Task, episode: Episode) -> bool | None:
        """A claim that has no evidence is left out."""
        return self.saw_evidence(task, episode) if task.metadata.get("evidence") else None

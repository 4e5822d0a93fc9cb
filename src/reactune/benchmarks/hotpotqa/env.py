"""HotpotQA as an environment."""

from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from reactune.benchmarks.hotpotqa.dump import index_dump
from reactune.benchmarks.hotpotqa.encyclopedia import Encyclopedia, EncyclopediaConfig, papers_choice
from reactune.benchmarks.hotpotqa.guide import name_in, next_step
from reactune.benchmarks.hotpotqa.mediawiki import MediaWiki
from reactune.benchmarks.hotpotqa.questions import load_hotpotqa
from reactune.benchmarks.index import Index, Pages
from reactune.benchmarks.metrics import normalise, token_f1
from reactune.config.schema import Url
from reactune.core.errors import InputError
from reactune.core.records import Episode, Example, Task
from reactune.core.tasks import Tasks, sample
from reactune.scoring.answers import shows
from reactune.scoring.evidence import can_be_copied, is_supported, observed
from reactune.scoring.score import Score


def _exact_match(answer: str, expected: str) -> Score:
    if not answer:
        return Score(False, f1=0.0)
    return Score(normalise(answer) == normalise(expected), f1=token_f1(answer, expected))


class WikiConfig(EncyclopediaConfig):
    dataset: str = "hotpotqa/hotpot_qa"
    """The hub data set to download."""
    student_exemplars: Literal["same", "one_search"] = "same"
    """`one_search` gives the few-shot student shorter ones, which suit a very small model."""
    dump: Path | None = None
    """A Wikipedia dump, for [other pages](environments.md#hotpotqa) than the questions' own."""
    api_url: Url | None = None
    """A MediaWiki API, for the same."""
    contact: Annotated[str, Field(pattern=r"^[ -~]+$")] | None = None
    """Your address, which that API is told."""

    @model_validator(mode="after")
    def _one_source_of_pages(self) -> Self:
        if self.dump and self.api_url:
            raise ValueError("pages come from a dump or from an api_url, not both")
        if self.api_url and not self.contact:
            raise ValueError("api_url needs env.contact, an email address or URL of yours, as Wikimedia's rules ask")
        return self


class HotpotqaEnv(Encyclopedia):
    Settings = WikiConfig
    instructions = "Answer the question in a few words: a name, a date, a number, yes or no."
    scorer = "HotpotQA's exact match"
    papers_exemplars = 6

    def __init__(self, config: WikiConfig, seed: int) -> None:
        self._config, self._seed = config, seed
        self._data = load_hotpotqa(config.dataset, config.folder)
        self._pages_name, pages = self._open_pages()
        super().__init__(config, pages, _exact_match)
        self.guide = partial(next_step, pages)

    def _open_pages(self) -> tuple[str, Pages]:
        if self._config.api_url:
            return self._config.api_url, MediaWiki(self._config.api_url, str(self._config.contact))
        if self._config.dump:
            return index_dump(self._config.dump)
        name = self._data.digest()
        return name, Index(name, self._data.pages)

    @cached_property
    def exemplars(self) -> list[Example]:
        return self.written_exemplars(__package__, "exemplars.yaml")

    @property
    def student_exemplars(self) -> list[Example]:
        is_own = self._config.student_exemplars == "one_search"
        return self.written_exemplars(__package__, "one_search_exemplars.yaml") if is_own else []

    @cached_property
    def tasks(self) -> Tasks:
        config, data = self._config, self._data
        train = sample((question.task() for question in data.train), config.train_tasks, self._seed)
        if config.eval_set == "paper":
            held_out = papers_choice(data.whole_dev())[: config.eval_tasks]
            bare = sum(not task.metadata["supporting_titles"] for task in held_out)
            if bare and not (config.dump or config.api_url):
                raise InputError(
                    f"env.eval_set: these files lack the paragraphs of {bare} of the paper's questions. "
                    "Use the whole dev set, or set env.dump or env.api_url."
                )
            return Tasks(train, held_out)
        return Tasks(train, sample((question.task() for question in data.dev), config.eval_tasks, self._seed))

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": "wiki", "on_miss": self._config.on_miss, "pages": self._pages_name}

    def saw_evidence(self, task: Task, episode: Episode) -> bool:
        """A comparison names its own answer, so there the evidence is a passage on each of the two."""
        read = [text for text in observed(episode) if not text.startswith(self.empty_results)]
        if task.extractive and task.kind != "comparison":
            return shows(read, task.answers)
        titles = task.metadata.get("supporting_titles")
        return all(any(name_in(text, title) for text in read) for title in titles) if titles else len(read) > 1

    def is_grounded(self, task: Task, episode: Episode) -> bool | None:
        return is_supported(episode) if can_be_copied(episode.answer) else self.saw_evidence(task, episode)

    def close(self) -> None:
        if isinstance(self.pages, MediaWiki):
            self.pages.close()

"""HotpotQA's questions and paragraphs, from local files or the Hugging Face hub."""

import html
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, field_validator

from reactune.benchmarks.files import DATA_VARIABLE, Files, local_files
from reactune.benchmarks.index import Page
from reactune.benchmarks.metrics import YES_OR_NO, normalise
from reactune.core.errors import InputError
from reactune.core.files import read_records
from reactune.core.records import Task
from reactune.core.text import digest
from reactune.logs.readers.large_json import read_list


class Question(BaseModel):
    id: str = Field("", validation_alias=AliasChoices("_id", "id"))
    question: str
    answer: str
    type: str
    supporting_facts: list[tuple[str, int]] = []
    supporting_titles: list[str] = []
    context: list[tuple[str, list[str]]] = []

    @field_validator("supporting_facts", "context", mode="before")
    @classmethod
    def _from_columns(cls, value: Any) -> Any:
        """The hub's copy holds two lists where the official files hold a list of pairs."""
        if not isinstance(value, dict):
            return value
        return list(zip(value.get("title", []), value.get("sent_id") or value.get("sentences", []), strict=True))

    def task(self) -> Task:
        titles = self.supporting_titles or [title for title, _ in self.supporting_facts]
        return Task(
            id=self.id or digest(self.question),
            question=self.question.strip(),
            answers=[self.answer],
            kind=self.type,
            extractive=normalise(self.answer) not in YES_OR_NO,
            metadata={"supporting_titles": [html.unescape(title) for title in dict.fromkeys(titles)]},
        )


@dataclass(frozen=True)
class HotpotQA:
    train: list[Question]
    dev: list[Question]
    dev_questions: Path | None = field(default=None, compare=False)
    """The whole dev set without paragraphs, where `dev` is only a part."""

    def whole_dev(self) -> list[Task]:
        """In the official order."""
        known = {question.question: question for question in self.dev}
        listed = read_list(self.dev_questions, Question) if self.dev_questions else self.dev
        return [known.get(question.question, question).task() for question in listed]

    def pages(self) -> Iterator[Page]:
        """Every question's paragraphs in one pool: the agent has to find its own."""
        seen = set()
        for question in (*self.train, *self.dev):
            for title, sentences in question.context:
                if title not in seen:
                    seen.add(title)
                    yield Page(html.unescape(title), [text.strip() for text in sentences if text.strip()])

    def digest(self) -> str:
        pages = [digest(page.title, page.sentences) for page in self.pages()]
        return digest(sorted(pages))


def load_hotpotqa(dataset: str, folder: Path | None = None) -> HotpotQA:
    files = local_files("hotpotqa", folder)
    return _from_files(files) if files else _from_hub(dataset)


def _from_files(files: Files) -> HotpotQA:
    train = list(read_list(files.need("train.json", "hotpot_train_v1.1.json"), Question))
    if more := files.find("train_titles_only.jsonl"):
        train += read_records(more, Question)
    dev = list(read_list(files.need("dev.json", "hotpot_dev_distractor_v1.json"), Question))
    return HotpotQA(train, dev, files.find("dev_questions.json"))


def _from_hub(dataset: str) -> HotpotQA:
    from datasets import load_dataset

    def questions(rows: Iterable[dict[str, Any]]) -> list[Question]:
        return [Question.model_validate(row) for row in rows]

    try:
        splits = load_dataset(dataset, "distractor")
        return HotpotQA(questions(splits["train"]), questions(splits["validation"]))
    except (OSError, ValueError, KeyError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"Cannot load the data set {dataset}: {cause}\nWithout internet, set {DATA_VARIABLE} to a local copy."
        ) from error

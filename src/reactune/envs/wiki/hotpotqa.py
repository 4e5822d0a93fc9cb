"""HotpotQA's questions and paragraphs, from `REACTUNE_DATA` or the Hugging Face hub."""

import gzip
import html
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter, ValidationError, field_validator

from reactune.data.files import first_cause, read_records, reading
from reactune.data.records import Task
from reactune.data.text import YES_OR_NO, digest, normalise
from reactune.envs.wiki.index import Page
from reactune.errors import InputError

DATA_VARIABLE = "REACTUNE_DATA"


class Question(BaseModel):
    id: str = Field(validation_alias=AliasChoices("_id", "id"))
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
            id=self.id,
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


def load_hotpotqa(dataset: str) -> HotpotQA:
    if local := os.environ.get(DATA_VARIABLE):
        return _from_folder(Path(local) / "hotpotqa")
    return _from_hub(dataset)


def _from_folder(folder: Path) -> HotpotQA:
    train, extra = _read_official(folder / "train.json.gz"), folder / "train_titles_only.jsonl.gz"
    if extra.exists():
        train += read_records(extra, Question)
    return HotpotQA(train, _read_official(folder / "dev.json.gz"))


def _read_official(path: Path) -> list[Question]:
    with reading(path), gzip.open(path, "rt", encoding="utf-8-sig") as file:
        text = file.read()
    try:
        return TypeAdapter(list[Question]).validate_json(text)
    except ValidationError as error:
        raise InputError(f"{path}: {first_cause(error)}") from error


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

"""FEVER's claims."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from reactune.benchmarks.hotpotqa.dump import fever_title
from reactune.core.errors import InputError
from reactune.core.files import read_records
from reactune.core.records import Task


class Claim(BaseModel):
    id: int | str
    claim: str
    label: Literal["SUPPORTS", "REFUTES", "NOT ENOUGH INFO"]
    evidence: list[list[tuple[Any, Any, str | None, int | None]]] = []
    """Sets of sentences, each of which is enough. A sentence is two ids, a page and a number."""

    def task(self) -> Task:
        sets = [[[fever_title(page), number] for *_, page, number in one if page] for one in self.evidence]
        return Task(
            id=str(self.id),
            question=self.claim.strip(),
            answers=[self.label],
            kind=self.label.lower(),
            extractive=False,
            metadata={"evidence": sorted(filter(None, sets), key=len)},
        )


def read_claims(path: Path) -> list[Task]:
    if not (tasks := [claim.task() for claim in read_records(path, Claim)]):
        raise InputError(f"{path} holds no claim")
    return tasks

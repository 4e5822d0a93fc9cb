"""MultiWOZ's dialogues, with one task for each turn of the user's."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from reactune.benchmarks.files import Files, detokenised
from reactune.benchmarks.multiwoz.states import SLOTS, State, cleaned, write_request
from reactune.core.files import read_text
from reactune.core.records import Task
from reactune.logs.readers.large_json import read_object


class _Wants(BaseModel):
    semi: dict[str, str] = {}
    book: dict[str, Any] = {}

    @property
    def values(self) -> dict[str, str]:
        return self.semi | {slot: value for slot, value in self.book.items() if isinstance(value, str)}


class _Turn(BaseModel):
    text: str
    metadata: dict[str, _Wants] = {}


class _Dialogue(BaseModel):
    log: list[_Turn]

    def tasks(self, name: str) -> Iterator[Task]:
        """The question holds only what was said. The state is on the desk's turn that follows."""
        said: list[str] = []
        state: State = {}
        for number, (user, desk) in enumerate(zip(self.log[::2], self.log[1::2], strict=False), 1):
            said.append(f"User: {detokenised(user.text)}")
            now = {domain: cleaned(domain, desk.metadata[domain].values) for domain in SLOTS if domain in desk.metadata}
            # Domains stay in the order in which they came up.
            state = {domain: now[domain] for domain in (*state, *now) if now.get(domain)}
            yield Task(
                id=f"{name}-{number}",
                question="\n".join(said),
                answers=[" / ".join(write_request(*one) for one in sorted(state.items())) or "nothing yet"],
                kind="several domains" if len(state) > 1 else "one domain or none",
                group=name,
                extractive=False,
                metadata={"state": state},
            )
            said.append(f"Desk: {detokenised(desk.text)}")


def load_turns(files: Files) -> tuple[list[Task], list[Task]]:
    """For training and for testing. A copy that has no training dialogues trains on its validation ones."""
    if not (whole := files.find("data.json")):
        paths = files.need("train.json", "val.json"), files.need("test.json")
        train, test = (
            [task for name, one in read_object(path, _Dialogue) for task in one.tasks(name)] for path in paths
        )
        return train, test
    lists = [files.need(f"{split}ListFile.txt", f"{split}ListFile.json") for split in ("val", "test")]
    for_validation, for_test = (set(read_text(path).split()) for path in lists)
    train, test = [], []
    for name, dialogue in read_object(whole, _Dialogue):
        if name not in for_validation:
            (test if name in for_test else train).extend(dialogue.tasks(name.removesuffix(".json")))
    return train, test

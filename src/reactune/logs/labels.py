"""What a log's record says about its conversation: its outcome, its ids and its side of the split."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, cast

from reactune.core.records import Split
from reactune.core.tasks import LOG_FIELDS
from reactune.core.text import from_json

_KEYS = {
    "reward": (
        "success",
        "reward",
        "is_success",
        "successful",
        "passed",
        "correct",
        "is_correct",
        "resolved",
        "score",
        "outcome",
    ),
    "answer": ("gt_answer", "ground_truth", "expected", "expected_answer"),
    "task_id": ("task_id",),
    "conversation_id": ("conversation_id", "session_id", "thread_id"),
    "user": ("user_id", "user", "request.user", "request.metadata.user_id"),
    "group": ("group",),
    "split": ("split",),
    "kind": ("kind",),
    "changed": ("side_effects",),
}
_WORDS = {
    **dict.fromkeys(
        ("true", "yes", "y", "success", "successful", "succeeded", "pass", "passed", "correct", "resolved", "ok"), 1.0
    ),
    **dict.fromkeys(
        ("false", "no", "n", "failure", "fail", "failed", "incorrect", "wrong", "unresolved", "error"), 0.0
    ),
}
_SIDES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation", "heldout", "holdout"), "test"),
}


@dataclass
class Labels:
    score: float | None = None
    outcome_key: str = ""
    unknown_outcome: str | None = None
    """A value under that key that says neither success nor failure."""
    expected: list[str] = field(default_factory=list)
    task_id: str = ""
    conversation_id: str = ""
    user: str = ""
    group: str = ""
    split: Split | None = None
    kind: str = ""
    changed: bool | None = None
    agent: str = ""
    other_ids: set[str] = field(default_factory=set)
    """Of its trace, session and responses."""


@dataclass
class LogLayout:
    """A user's own names for a record's fields, and for its outcomes."""

    columns: Mapping[str, str] = field(default_factory=dict)
    outcomes: Mapping[str, float] = field(default_factory=dict)
    found: set[str] = field(default_factory=set)
    """The fields that some record has had."""

    def find(self, record: dict[str, Any], name: str, usual: Sequence[str] = ()) -> tuple[str, Any]:
        """The key and the value of a field. Only the user's name for it is tried, where they gave one."""
        own = self.columns.get(name) or (self.columns.get("id") if name == "task_id" else None)
        usual = usual or _KEYS[name]
        # `id` and `answer` may be named for a tasks file alone.
        keys = [own] if own and name in LOG_FIELDS and name in self.columns else [*filter(None, [own]), *usual]
        for key in keys:
            for value in _at(record, key), _at(record, f"metadata.{key}"):
                if value not in (None, "", []):
                    self.found.add(name)
                    return key, value
        return "", None

    def labels(self, record: dict[str, Any]) -> Labels:
        given = {name: self.find(record, name)[1] for name in _KEYS}
        names = {name: id_text(given[name]) for name in ("task_id", "conversation_id", "user", "group", "kind")}
        answers = given["answer"] if isinstance(given["answer"], list) else [given["answer"]]
        labels = Labels(
            expected=[str(one) for one in answers if isinstance(one, str | int | float)], **cast(Any, names)
        )
        labels.split = None if given["split"] is None else side_named(given["split"])
        labels.changed = None if (changed := _WORDS.get(_bare(str(given["changed"])))) is None else bool(changed)
        return self.outcome(record, labels)

    def outcome(self, record: dict[str, Any], labels: Labels | None = None) -> Labels:
        key, given = self.find(record, "reward")
        score = None if given is None else self._score(key, given)
        unknown = str(given)[:40] if given is not None and score is None else None
        return replace(labels or Labels(), score=score, outcome_key=key, unknown_outcome=unknown)

    def _score(self, key: str, outcome: Any) -> float | None:
        named = {id_text(from_json(name)).casefold(): score for name, score in self.outcomes.items()}
        word = id_text(from_json(str(outcome).strip().lower())).casefold()
        if word in named or word in _WORDS:
            return named.get(word, _WORDS.get(word))
        try:
            number = float(word)
        except ValueError:
            return None
        # A 4 is more likely a rating, among which 1 is no success.
        if self.has_ratings or not (math.isfinite(number) and number <= 1):
            return None
        if number < 0:
            return 0.0 if key == "reward" else None
        return number

    @property
    def has_ratings(self) -> bool:
        """Whether the user's outcomes are a scale, on which only the numbers that they name have a worth."""
        return any(isinstance(number, int | float) and number > 1 for number in map(from_json, self.outcomes))


def is_side(name: Any) -> bool:
    return _bare(str(name)) in _SIDES


def side_named(name: Any) -> Split:
    if not is_side(name):
        raise ValueError(f"its split is {name!r:.40}, and not train, validation or test")
    return _SIDES[_bare(str(name))]


@lru_cache(maxsize=4096)  # every record has the same keys
def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _at(record: Any, path: str) -> Any:
    """`Task ID`, `taskId` and `task_id` are one key. A dot leads into an object."""
    for names in [path], path.split("."):
        value = record
        for name in names:
            value = (
                next((item for key, item in value.items() if _bare(key) == _bare(name)), None)
                if isinstance(value, dict)
                else None
            )
        if value is not None:
            return value
    return None


def id_text(value: Any) -> str:
    """A table makes 7.0 of the id 7."""
    return (
        "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    )

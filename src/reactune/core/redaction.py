"""Passing all the text of a record through the user's `redact`."""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from reactune.core.records import Episode, Example, Step

Redact = Callable[[str], str]


def redact_value(value: Any, redact: Redact) -> Any:
    """A JSON value, apart from its keys. A number that `redact` changes becomes text."""
    if isinstance(value, dict):
        return {key: redact_value(item, redact) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_value(item, redact) for item in value]
    if value is None or isinstance(value, bool):
        return value
    return value if (hidden := redact(str(value))) == str(value) else hidden


def _redacted(record: BaseModel, redact: Redact, *fields: str) -> dict[str, Any]:
    return {name: redact_value(getattr(record, name), redact) for name in fields}


def redact_step(step: Step, redact: Redact) -> Step:
    return step.model_copy(update=_redacted(step, redact, "thought", "input", "observation", "reply"))


def redact_example(example: Example, redact: Redact) -> Example:
    steps = [redact_step(step, redact) for step in example.steps]
    return example.model_copy(update=_redacted(example, redact, "question", "opening") | {"steps": steps})


def redact_episode(episode: Episode, redact: Redact | None) -> Episode:
    if redact is None:
        return episode
    texts = "question", "opening", "answer", "votes", "expected", "verdict", "error", "system", "tools", "user_goal"
    nested = {
        "history": [turn.model_copy(update={"content": redact(turn.content)}) for turn in episode.history],
        "steps": [redact_step(step, redact) for step in episode.steps],
    }
    return episode.model_copy(
        update=_redacted(episode, redact, *texts) | nested | {"redacted_from": episode.question_key}
    )

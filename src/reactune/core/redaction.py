"""Passing all the text of a record through the user's `redact`."""

from collections.abc import Callable

from reactune.core.records import Episode, Example, Step
from reactune.core.text import map_texts

Redact = Callable[[str], str]


def redact_step(step: Step, redact: Redact) -> Step:
    texts = step.model_dump(include={"thought", "input", "observation", "reply"})
    return step.model_copy(update=map_texts(redact, texts))


def redact_example(example: Example, redact: Redact) -> Example:
    texts = example.model_dump(include={"question", "opening"})
    steps = [redact_step(step, redact) for step in example.steps]
    return example.model_copy(update=map_texts(redact, texts) | {"steps": steps})


def redact_episode(episode: Episode, redact: Redact | None) -> Episode:
    if redact is None:
        return episode
    texts = episode.model_dump(include={"question", "opening", "answer", "votes", "expected", "verdict", "error"})
    nested = {
        "history": [turn.model_copy(update={"content": redact(turn.content)}) for turn in episode.history],
        "steps": [redact_step(step, redact) for step in episode.steps],
    }
    return episode.model_copy(update=map_texts(redact, texts) | nested | {"redacted_from": episode.question_key})

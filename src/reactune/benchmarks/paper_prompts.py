"""The prompt files of the ReAct paper's code: a JSON object from a prompt's name to its text."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from reactune.core.errors import InputError
from reactune.core.records import FINISH, Example, Step
from reactune.logs.readers.large_json import read_object

Key = TypeVar("Key")

_LABEL = re.compile(r"^(Question|Claim|Thought|Action|Observation|Answer)(?: \d+)?:", re.M)
_CALL = re.compile(r"(\w+)\[(.*)\]", re.S)


def read_prompts(
    path: Path, names: Mapping[Key, str], parse: Callable[[str], list[Example]]
) -> dict[Key, list[Example]]:
    """The exemplars of each prompt in `names`, under its key there."""
    texts, found = dict(read_object(path, str)), {}
    for key, name in names.items():
        if name not in texts:
            raise InputError(f"{path} has no prompt {name!r}. It is not the paper's file for this benchmark.")
        try:
            found[key] = parse(texts[name])
        except ValueError as error:
            raise InputError(f"{path}, prompt {name}: {str(error).splitlines()[0]}") from error
    return found


def parse_questions(text: str) -> list[Example]:
    """Numbered thoughts, actions and observations, or a thought and an `Answer:`, after each question or claim."""
    pieces = _LABEL.split(text)[1:]
    worked: list[tuple[str, list[Step]]] = []
    thought = ""
    for label, body in zip(pieces[::2], map(str.strip, pieces[1::2]), strict=True):
        if label in ("Question", "Claim"):
            worked.append((body, []))
        elif not worked or (label == "Observation" and not worked[-1][1]):
            raise ValueError(f"{label} comes before any question or action")
        elif label == "Thought":
            thought = body
        elif label == "Observation":
            worked[-1][1][-1].observation = body
        elif call := _CALL.fullmatch(f"{FINISH}[{body}]" if label == "Answer" else body):
            worked[-1][1].append(Step(thought=thought, tool=call[1].lower(), input=call[2]))
            thought = ""
        else:
            raise ValueError(f"{body[:60]!r} is not an action")
    if not worked or not all(steps for _, steps in worked):
        raise ValueError("expected questions, each with its actions or answer")
    return [Example(question=question, steps=steps) for question, steps in worked]

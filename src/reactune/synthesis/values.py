"""The values that a call may take, each with the task that it was found in."""

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from reactune.core.records import Step
from reactune.core.text import from_literal, leaves
from reactune.scoring.copying import is_code
from reactune.scoring.seen import NUMBER, by_value, pieces
from reactune.scoring.spellings import DATE, occurrences

_LONGEST_VALUE = 300
_QUOTED = re.compile(r"""(?<!\w)(['"`])(\S.{0,300}?)\1(?!\w)""")


class Argument(NamedTuple):
    value: Any
    task_id: str = ""
    origin: str = ""
    """Where the agent finds it, if the request need not give it."""
    is_usual: bool = False
    """It needs no source, as a truth value or a parameter's one value does not."""


def key(value: Any) -> str:
    """The same for 7 and "7", as a tool may return one and take the other."""
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)


def fields(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with the nearest key above it. A key is a value too, as records are often kept by id or name."""
    if isinstance(value, dict):
        for inner, item in value.items():
            yield f"key of {name}", inner
            yield from fields(item, inner)
    elif isinstance(value, list):
        for item in value:
            yield from fields(item, name)
    elif value is not None:
        yield name, value


def result_fields(step: Step) -> list[tuple[str, Any]]:
    return list(fields(from_literal(step.observation or "")))


def all_fields(step: Step) -> list[tuple[str, Any]]:
    return [*fields(step.input), *result_fields(step)]


def names_of(value: Any, among: Iterable[tuple[str, Any]]) -> set[str]:
    return {name for name, one in among if key(one) == key(value)}


def values_under(names: set[str], among: Iterable[tuple[str, Any]]) -> list[Any]:
    return list({key(value): value for name, value in among if name in names}.values())


def stands_in(value: Any, calls: Iterable[Step]) -> bool:
    return any(key(value) in f"{step.input_text} {step.observation}" for step in calls)


def is_stated(value: Any, text: str) -> bool:
    """Whether the text gives all of it. A date may be spelt in words, and a number with separators."""
    numbers = set(map(by_value, NUMBER.findall(text)))

    def gives(part: str) -> bool:
        if NUMBER.fullmatch(part):
            return by_value(part) in numbers
        if day := DATE.match(part):
            time = part[day.end() :].replace("T", " ").strip().removesuffix(":00")
            return bool(occurrences(day[0], text)) and (not time.strip("0:") or time.lstrip("0") in text)
        return not pieces(part) or bool(occurrences(part.rstrip(".!"), text))

    return all(isinstance(part, bool) or gives(str(part)) for _, part in leaves(value))


def named_values(request: str) -> list[str]:
    """What it quotes, and its codes. A teacher may copy those from an example, where they stood for another call."""
    quoted = (found[2].rstrip(".,") for found in _QUOTED.finditer(request))
    return [*quoted, *filter(is_code, re.findall(r"\w+", request.lower()))]


class Pool:
    def __init__(self) -> None:
        self._values: defaultdict[Hashable, dict[str, Argument]] = defaultdict(dict)
        self._names: defaultdict[str, set[Hashable]] = defaultdict(set)

    def add(self, named: Iterable[tuple[Hashable, Any]], task_id: str) -> None:
        for name, value in named:
            if len(spelt := key(value)) <= _LONGEST_VALUE:
                self._values[name].setdefault(spelt, Argument(value, task_id))
                self._names[spelt].add(name)

    def names_of(self, value: Any) -> set[Hashable]:
        return self._names.get(key(value), set())

    def under(self, *names: Hashable) -> list[Argument]:
        return [one for name in sorted(names, key=str) for one in self._values.get(name, {}).values()]

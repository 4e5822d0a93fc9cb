"""`Action: tool[name="value"]` for every call, and records as CSV: one syntax to learn, in few tokens."""

import csv
import io
import json
import re
from functools import lru_cache
from typing import Any

from reactune.core.records import Step
from reactune.core.text import cut, from_literal, well_formed_json
from reactune.prompts.formats.react import ReactFormat

_NAME = re.compile(r"\s*+([\w.-]++)\s*+=\s*+")
_COMMA = re.compile(r"\s*+(?:,|\Z)")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_BRACKETS = str.maketrans({"[": r"\u005b", "]": r"\u005d"})
_CELL_WIDTHS = None, 320, 160, 80, 40, 24


class CompactFormat(ReactFormat):
    rules = ReactFormat.rules.replace("tool[input]", 'tool[parameter="value", ...]')
    how_to_act = 'Reply with Action: tool[parameter="value"], or Action: finish[answer].'
    several_inputs = ""
    names_arguments = True

    def render_call(self, step: Step) -> str:
        if not (isinstance(step.input, dict) and all(_NAME.fullmatch(f"{name}=") for name in step.input)):
            return super().render_call(step)
        named = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in step.input.items())
        if self.parse(call := f"Action: {step.tool}[{named}]").input == step.input:
            return call
        return f"Action: {step.tool}[{_STRING.sub(lambda text: text[0].translate(_BRACKETS), named)}]"

    def parse(self, reply: str, *, cut_off: bool = False) -> Step:
        step = super().parse(reply, cut_off=cut_off)
        if step.is_call and (named := _named(step.input_text)) is not None:
            step.input = named
        return step

    def result(self, text: str, limit: int | None) -> str:
        return _as_table(text, limit)


def _named(text: str) -> dict[str, Any] | None:
    """None for any other spelling, which the tool may still understand."""
    named, place = {}, 0
    while place < len(text):
        if not (name := _NAME.match(text, place)) or name[1] in named:
            return None
        try:
            named[name[1]], place = json.JSONDecoder().raw_decode(text, name.end())
        except (ValueError, RecursionError):
            return None
        if not (comma := _COMMA.match(text, place)):
            return None
        place = comma.end()
    return dict(well_formed_json(named))


@lru_cache(maxsize=1024)  # each is shown again at every later step
def _as_table(text: str, limit: int | None) -> str:
    """Over the limit, long cells are shortened before any row is lost: the next call needs the ids."""
    records = from_literal(text) if text.startswith("[") else None
    if not (isinstance(records, list) and records and all(_is_flat_like(one, records[0]) for one in records)):
        return cut(text, limit)
    for width in _CELL_WIDTHS:
        writer = csv.writer(table := io.StringIO(), lineterminator="\n")
        writer.writerows([records[0], *([_cell(one[name], width) for name in records[0]] for one in records)])
        if len(shown := table.getvalue().removesuffix("\n")) <= (limit or len(shown)):
            break
    return cut(shown, limit)


def _is_flat_like(record: Any, first: Any) -> bool:
    is_alike = isinstance(record, dict) and record and record.keys() == first.keys()
    return bool(is_alike) and not any(isinstance(value, dict | list) for value in record.values())


def _cell(value: Any, width: int | None) -> str:
    text = "" if value is None else str(value)
    return f"{text[:width]}..." if width and len(text) > width and " " in text else text

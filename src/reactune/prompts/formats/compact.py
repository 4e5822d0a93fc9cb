"""`Action: tool[name="value"]` for every call, and records as CSV: one syntax to learn, in few tokens."""

import csv
import io
import json
import re
from functools import lru_cache
from typing import Any

from reactune.core.records import FINISH, Step
from reactune.core.text import cut, from_literal, well_formed_json
from reactune.prompts.formats.react import ReactFormat
from reactune.prompts.grammar import ESCAPED_BRACKETS, Rules, literal, one_of
from reactune.tools.tool import Tool

_NAME = re.compile(r"\s*+([\w.-]++)\s*+=\s*+")
_COMMA = re.compile(r"\s*+(?:,|\Z)")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
_CALL_LINE = re.compile(r'^(Action: ?[\w.-]++\[)((?:"(?:[^"\\\n]|\\.)*+"|[^"\n])*)(?=\]$)', re.M)
_CELL_WIDTHS = None, 320, 160, 80, 40, 24


class CompactFormat(ReactFormat):
    rules = ReactFormat.rules.replace("tool[input]", 'tool[parameter="value", ...]')
    how_to_act = 'Reply with Action: tool[parameter="value"], or Action: finish[answer].'
    several_inputs = ""
    names_arguments = True

    def render_call(self, step: Step) -> str:
        if not (isinstance(step.input, dict) and all(map(_is_plain, step.input))):
            return super().render_call(step)
        named = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in step.input.items())
        if self._parse(call := f"Action: {step.tool}[{named}]").input == step.input:
            return call
        return f"Action: {step.tool}[{_without_brackets(named)}]"

    def input_rule(self, tool: Tool, rules: Rules) -> str:
        members, spellings = rules.arguments(tool), []
        plain = [one for one in members if _is_plain(one.name)]
        if all(one in plain for one in members if one.required):
            named = [(f"{literal(f'{one.name}=')} {one.value}", one.required) for one in plain]
            spellings.append(rules.in_any_order(named))
        if plain != members:
            spellings.append(rules.json_object(members))
        return f'{one_of(spellings)} "]"'

    def parse(self, reply: str, *, cut_off: bool = False) -> Step:
        step = self._parse(reply, cut_off=cut_off)
        if step.tool == FINISH or isinstance(step.input, dict):
            return step
        # A bracket inside a string may have been taken for the call's end.
        escaped = self._parse(_CALL_LINE.sub(lambda call: call[1] + _without_brackets(call[2]), reply), cut_off=cut_off)
        return escaped if isinstance(escaped.input, dict) else step

    def _parse(self, reply: str, *, cut_off: bool = False) -> Step:
        step = super().parse(reply, cut_off=cut_off)
        named = _named(step.input_text) if step.tool else None
        if named is not None and step.is_call:
            step.input = named
        elif named and list(named) == ["answer"] and isinstance(named["answer"], str):  # as the rules seem to ask
            step.input = named["answer"]
        return step

    def result(self, text: str, limit: int | None) -> str:
        return _as_table(text, limit)


def _is_plain(name: str) -> bool:
    return bool(_NAME.fullmatch(f"{name}="))


def _without_brackets(named: str) -> str:
    return _STRING.sub(lambda text: text[0].translate(ESCAPED_BRACKETS), named)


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

"""Tool schemas from the calls in a log that holds none."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from reactune.core.records import Step
from reactune.core.text import digest, from_json

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_DEEPEST = 4


def infer_schemas(calls: Iterable[Step]) -> list[dict[str, Any]]:
    """As a chat request lists them, by name. A tool that is only ever given text has the one parameter `input`."""
    inputs: defaultdict[str, dict[str, tuple[Any, Step]]] = defaultdict(dict)
    for step in calls:  # one of each shape is enough, however long the log
        value = from_json(step.input) if isinstance(step.input, str) else step.input
        inputs[str(step.tool)].setdefault(digest(_schema([value], 0), bool(step.input), step.refused), (value, step))
    schemas = []
    for name, given in sorted((name, list(shapes.values())) for name, shapes in inputs.items()):
        # A refused call may have made up a parameter, or left out a needed one.
        sound = [one for one in given if not one[1].refused] or given
        named = [value for value, _ in sound if isinstance(value, dict)]
        parameters = _schema(named or [{"input": step.input} if step.input else {} for _, step in sound], 0)
        schemas.append({"type": "function", "function": {"name": name, "description": "", "parameters": parameters}})
    return schemas


def _schema(values: list[Any], depth: int) -> dict[str, Any]:
    kinds = {_TYPES[type(value)] for value in values if value is not None}
    kinds -= {"integer"} if "number" in kinds else set()
    if len(kinds) != 1 or depth > _DEEPEST:
        return {}
    [kind], present = kinds, [value for value in values if value is not None]
    if kind == "array":
        return {"type": kind, "items": _schema([item for value in present for item in value], depth + 1)}
    if kind != "object":
        return {"type": kind}
    fields: defaultdict[str, list[Any]] = defaultdict(list)
    for name, item in (entry for value in present for entry in value.items() if entry[1] is not None):
        fields[name].append(item)
    if depth and not all(map(str.isidentifier, fields)):  # its keys are data, such as dates
        return {"type": kind}
    properties = {name: _schema(items, depth + 1) for name, items in fields.items()}
    return {
        "type": kind,
        "properties": properties,
        "required": [name for name in fields if len(fields[name]) == len(present)],
    }

"""A user's tasks, from a file of any supported kind or from a hub data set."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from reactune.core.errors import InputError
from reactune.core.files import first_cause, reading
from reactune.core.messages import Message
from reactune.core.records import Task, with_plain_keys
from reactune.core.tasks import CALL, TASK_FIELDS
from reactune.core.text import digest, from_json, well_formed_json
from reactune.logs.labels import is_side, side_named
from reactune.logs.readers.json_rows import Unreadable, json_rows
from reactune.logs.readers.tables import Header, column_name, delimited_rows, sheet_rows

Columns = Mapping[str, str]
"""For a field, the name of the user's column."""


class _Spelt(NamedTuple):
    value: Any
    as_typed: Any
    """With its numbers as text: an answer of 1.50 is not 1.5."""


def read_tasks(
    path: Path, columns: Columns | None = None, sheet: str | None = None, *, lenient: bool = False
) -> list[Task]:
    """With `lenient`, a named column may be missing, as it may be meant for a log."""
    names = _names(columns or {})
    header = Header([names["question"], names["user_goal"]], names.values())
    rows: Iterable[tuple[int, Any]]
    match Path(path.name.lower().removesuffix(".gz")).suffix:
        case ".csv" | ".tsv" | ".txt":
            rows, unit = delimited_rows(path, header), "line"
        case ".xlsx" | ".xlsm":
            rows, unit = sheet_rows(path, header, sheet), "row"
        case ".parquet":
            rows, unit = _parquet_rows(path), "row"
        case ".xls" | ".ods" | ".numbers":
            raise InputError(f"{path}: this kind of spreadsheet is not read. Save it as xlsx or CSV.")
        case _:
            rows, unit = _json_rows(path), "line"
    return _tasks(rows, names, str(path), unit, lenient)


def hub_tasks(dataset: str, subset: str | None, split: str, columns: Columns) -> list[Task]:
    import datasets

    datasets.disable_progress_bars()
    try:
        rows = datasets.load_dataset(dataset, subset, split=split)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"Cannot load the data set {dataset}: {str(error).strip().splitlines()[0]}") from error
    return _tasks(enumerate(map(well_formed_json, rows), 1), _names(columns), f"{dataset} ({split})", "row")


def _names(columns: Columns) -> dict[str, str]:
    return {field: columns.get(field, field).strip().lower() for field in TASK_FIELDS}


def _json_rows(path: Path) -> Iterator[tuple[int, Any]]:
    as_typed = json_rows(path, parse_int=str, parse_float=str)
    for (line, row), (_, texts) in zip(json_rows(path), as_typed, strict=False):
        if isinstance(row, dict):
            row = {key: _Spelt(value, texts[key]) for key, value in row.items()}
        yield line, row


def _parquet_rows(path: Path) -> Iterator[tuple[int, Any]]:
    from pyarrow import ArrowException, parquet

    try:
        with reading(path):
            return enumerate(map(well_formed_json, parquet.ParquetFile(path).read().to_pylist()), 1)
    except ArrowException as error:
        raise InputError(f"{path}: not a Parquet file ({error})") from error


def _tasks(
    rows: Iterable[tuple[int, Any]], names: dict[str, str], source: str, unit: str, lenient: bool = False
) -> list[Task]:
    found: dict[str, tuple[int, Task]] = {}
    present: set[str] = set()
    fields = {field: name for field, name in names.items() if field != "split"}  # a task's id hashes it as metadata
    for number, row in rows:
        try:
            cells = _cells(row)
            task = _task(cells, _as_headed(fields, cells))
        except ValueError as error:
            cause = first_cause(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{source}, {unit} {number}: {cause}") from error
        present.update(map(column_name, cells))
        first_number, first = found.setdefault(task.id, (number, task))
        if first != task:
            raise InputError(f"{source}, {unit} {number}: the id {task.id!r} is also on {unit} {first_number}")
    if not found:
        raise InputError(f"{source}: holds no tasks")
    for field, name in names.items():
        if name != field and column_name(name) not in present and not lenient:
            raise InputError(f"{source}: no column {name!r}, which env.columns.{field} names")
    return _with_sides(list(found.values()), names["split"], f"{source}, {unit}")


def _with_sides(numbered: list[tuple[int, Task]], column: str, place: str) -> list[Task]:
    """A column that names no side is about something else, and one that is alike in all rows divides nothing."""
    said = [str(task.metadata.get(column) or "").strip() for _, task in numbered]
    if any(map(is_side, said)) and len(set(map(str.lower, said))) > 1:
        for (number, task), name in zip(numbered, said, strict=True):
            try:
                task.split = side_named(name) if name else None
            except ValueError as error:
                raise InputError(f"{place} {number}: {error}") from error
    return [task for _, task in numbered]


def _cells(row: Any) -> dict[str, Any]:
    if isinstance(row, Unreadable):
        raise ValueError(row.cause)
    if not isinstance(row, dict):
        raise ValueError('expected one object per task, such as {"question": "...", "answer": "..."}')
    return dict(with_plain_keys(row))


def _as_headed(names: dict[str, str], cells: dict[str, Any]) -> dict[str, str]:
    headings = {column_name(heading): heading for heading in cells}
    return {field: name if name in cells else headings.get(column_name(name), name) for field, name in names.items()}


def _task(cells: dict[str, Any], names: dict[str, str]) -> Task:
    metadata = {key: _value(cell) for key, cell in cells.items() if key not in names.values()}
    given = {field: _as_text(cells.get(name)) for field, name in names.items()}
    given["initial_state"] = _value(cells.get(names["initial_state"]))  # its numbers stay numbers
    given = {field: value for field, value in given.items() if value not in (None, "", [], {})}
    if not isinstance(given.get("question", given.get("user_goal")), str):
        filled = [name for name, cell in cells.items() if cell != ""]
        raise ValueError(f"no text under {names['question']!r} (it has: {', '.join(filled) or 'nothing'})")
    readers = {
        "answer": _answers,
        "history": _history,
        "required": _calls,
        "forbidden": _calls,
        "user_messages": _messages,
        "offered_tools": _tool_names,
        "initial_state": _state,
    }
    given = {field: readers[field](value) if field in readers else value for field, value in given.items()}
    answers = given.pop("answer", [])
    given.setdefault("id", digest(given, answers, metadata))
    own = [given.get(field) for field in ("system_prompt", "user_messages")]
    own += [given["initial_state"]] if "initial_state" in given else []
    given |= {"system": given.pop("system_prompt", ""), "world": digest(own) if any(own) else ""}
    given["tools"] = [{"type": "function", "function": {"name": name}} for name in given.pop("offered_tools", [])]
    return Task(**given, answers=answers, metadata=metadata)


def _value(cell: Any) -> Any:
    return cell.value if isinstance(cell, _Spelt) else cell


def _as_text(cell: Any) -> Any:
    if isinstance(cell, _Spelt):
        cell = cell.as_typed
    if isinstance(cell, list):
        return list(map(_as_text, cell))
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int | float):
        # pandas makes floats of a column of whole numbers with a gap, and NaN of the gap.
        return None if cell != cell else str(cell).removesuffix(".0")
    return cell.strip() if isinstance(cell, str) else cell


def _answers(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("'answer' must be text, a number or a list of them")
    return items


def _history(value: Any) -> list[Message]:
    turns = from_json(value) if isinstance(value, str) else value
    if isinstance(turns, list) and all(isinstance(turn, dict) for turn in turns):
        said = [(str(turn.get("role")).lower(), turn.get("content")) for turn in map(with_plain_keys, turns)]
        if all(role in ("user", "assistant") and isinstance(text, str) for role, text in said):
            return [Message.model_validate({"role": role, "content": text}) for role, text in said]
    raise ValueError('\'history\' must be a JSON list of {"role": "user" or "assistant", "content": "..."}')


def _messages(value: Any) -> list[str]:
    """A JSON list or, in a table's cell, one on each line."""
    listed = from_json(value) if isinstance(value, str) and value.startswith("[") else value
    messages = listed.splitlines() if isinstance(listed, str) else _as_text(listed)
    if not (isinstance(messages, list) and all(isinstance(one, str) for one in messages)):
        raise ValueError("'user_messages' must be a list of texts")
    return [one.strip() for one in messages if one.strip()]


def _tool_names(value: Any) -> list[str]:
    """A JSON list or, in a table's cell, names with any separator."""
    listed = from_json(value) if isinstance(value, str) and value.startswith("[") else value
    names = listed.replace(",", " ").replace(";", " ").split() if isinstance(listed, str) else listed
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ValueError("'offered_tools' must be a list of names, such as: find_order; refund")
    return list(dict.fromkeys(names))


def _state(value: Any) -> dict[str, Any]:
    state = from_json(value) if isinstance(value, str) else value
    if not isinstance(state, dict):
        raise ValueError("'initial_state' must be a JSON object, such as {\"balance\": 20}")
    return state


def _calls(value: Any) -> list[str]:
    listed = from_json(value) if isinstance(value, str) and value.startswith("[") else value
    text = "; ".join(map(str, listed)) if isinstance(listed, list) else str(listed)
    if CALL.sub("", text).strip(",; \n"):
        raise ValueError(f"{text[:80]!r} is not a list of calls, such as: find_order; refund[1042]")
    return [call[0].strip() for call in CALL.finditer(text)]

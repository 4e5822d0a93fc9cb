"""WorkBench's tasks and logs, from the files of its authors' repository."""

import ast
import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ARCHIVE = "https://github.com/olly-styles/WorkBench/archive/42f1b6dc.tar.gz"
_TASKS = "_queries_and_answers.csv"
# The authors have no split. Of each kind's ten tasks, these three are the test tasks.
_TEST_PLACES = """
    248 124 248 159 178 569 379 478 089 016 579 135 389 278 159 178 489 158 348 167 345 239 047
    129 012 468 389 469 579 159 357 034 135 256 012 013 013 169 159 039 127 038 168 134 145 026
    078 169 345 237 028 458 127 067 489 456 028 157 048 237 459 249 169 035 238 678 068 027 124
""".split()  # noqa: SIM905


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_tasks(data: Path) -> list[dict[str, Any]]:
    tasks: list[dict[str, Any]] = []
    for path in sorted(data.glob(f"processed/queries_and_answers/*{_TASKS}")):
        domain = path.name.removesuffix(_TASKS)
        for number, row in enumerate(_rows(path)):
            kind, place = divmod(len(tasks), 10)
            task = {"id": f"{domain}-{number}", "domain": domain, "question": row["query"]}
            split = "test" if str(place) in _TEST_PLACES[kind] else "train"
            tasks.append(task | {"answer": ast.literal_eval(row["answer"]), "kind": f"t{kind:02}", "split": split})
    return tasks


def read_log(data: Path, run: str) -> Iterator[dict[str, Any]]:
    """The authors store no outcome but an error, so the scorer judges the others."""
    for path in sorted(data.glob(f"results/*/{run}_*.csv")):
        for number, row in enumerate(_rows(path)):
            chat = {"task_id": f"{path.parent.name}-{number}", "messages": list(_messages(row["full_response"]))}
            yield chat | ({"reward": 0} if row["error"] else {})


def _messages(response: str) -> Iterator[dict[str, Any]]:
    """From the `repr` of a LangChain agent's response, which is parsed and never evaluated."""
    tree: Any = ast.parse(response, mode="eval").body
    parts = {key.value: value for key, value in zip(tree.keys, tree.values, strict=True)}
    yield {"role": "user", "content": parts["input"].value}
    for number, (action, result) in enumerate(step.elts for step in parts["intermediate_steps"].elts):
        given = {one.arg: ast.literal_eval(one.value) for one in action.keywords}
        call = {"name": given["tool"], "arguments": json.dumps(given["tool_input"])}
        yield {
            "role": "assistant",
            "content": re.split("Action:|```", given["log"])[0].strip().removeprefix("Thought:").strip() or None,
            "tool_calls": [{"id": f"call_{number}", "type": "function", "function": call}],
        }
        yield {"role": "tool", "tool_call_id": f"call_{number}", "content": _text(result)}
    reply = ast.literal_eval(parts["output"])
    yield {"role": "assistant", "content": reply if isinstance(reply, str) else json.dumps(reply)}


def _text(value: ast.expr) -> str:
    match value:
        case ast.Constant(str(text)):
            return text
        case ast.Call(ast.Name("array"), [items]):
            return ast.unparse(items)
    return ast.unparse(value)

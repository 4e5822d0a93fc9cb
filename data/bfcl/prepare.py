"""Write BFCL's `multi_turn_base` (Patil et al., 2025) as a user's agent, for `reactune run OUT/agent.yaml`."""

import argparse
import json
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from reactune import InputError, ReactuneError
from reactune.benchmarks.files import DATA_VARIABLE, local_files, read_rows, write_rows
from reactune.core.files import read_text, write_text
from reactune.core.text import digest, from_json
from reactune.store.cache import built_once

RELEASE = "bfcl-eval==2026.3.23"
TASKS = "BFCL_v4_multi_turn_base.json"
SCHEMA_FILES = {
    "GorillaFileSystem": "gorilla_file_system",
    "MathAPI": "math_api",
    "MessageAPI": "message_api",
    "TicketAPI": "ticket_api",
    "TradingBot": "trading_bot",
    "TravelAPI": "travel_booking",
    "TwitterAPI": "posting_api",
    "VehicleControlAPI": "vehicle_control",
}
MAIN_APIS = "GorillaFileSystem", "TradingBot", "TravelAPI", "VehicleControlAPI"  # each task has one of these
FOLDS = 4

Rows = list[dict[str, Any]]


def install(folder: Path) -> None:
    """Without its dependencies, which only its model clients need."""
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", folder]
    done = subprocess.run([*command, RELEASE], capture_output=True, text=True, check=False)
    if done.returncode:
        raise ReactuneError(f"pip cannot fetch {RELEASE}: {done.stderr.strip().splitlines()[-1]}")


def as_json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """The authors write Python's names for two types."""
    schema = schema | {"type": {"dict": "object", "float": "number"}.get(schema["type"], schema["type"])}
    if "items" in schema:
        schema["items"] = as_json_schema(schema["items"])
    if "properties" in schema:
        schema["properties"] = {name: as_json_schema(one) for name, one in schema["properties"].items()}
    return schema


def read_tools(data: Path) -> Rows:
    return [
        {"api": api, "name": one["name"], "description": one["description"]}
        | {"parameters": as_json_schema(one["parameters"])}
        for api, file in SCHEMA_FILES.items()
        for one in read_rows(data / "multi_turn_func_doc" / f"{file}.json", "name")
    ]


def read_sides(path: Path) -> dict[str, str]:
    split = from_json(read_text(path))
    if not (isinstance(split, dict) and all(isinstance(split.get(side), list) for side in ("train", "test"))):
        raise InputError(f'{path}: expected {{"train": [ids], "test": [ids]}}')
    return {str(name): side for side in ("train", "test") for name in split[side]}


def read_tasks(data: Path, tools: Rows, sides: dict[str, str]) -> Rows:
    gold = {row["id"]: row["ground_truth"] for row in read_rows(data / "possible_answer" / TASKS, "id")}
    tasks = []
    for row in (row for row in read_rows(data / TASKS, "id") if row["id"] in sides):
        apis, said = row["involved_classes"], [turn[0]["content"] for turn in row["question"]]
        task = {"id": row["id"], "split": sides[row["id"]], "kind": next(api for api in apis if api in MAIN_APIS)}
        task |= {"question": said[0], "user_messages": said[1:], "gold": gold[row["id"]]}
        task["offered_tools"] = [tool["name"] for api in apis for tool in tools if tool["api"] == api]
        task["initial_state"] = {api: row["initial_config"].get(api, {}) for api in apis}
        tasks.append(task)
    return tasks


def with_validation(tasks: Rows, fold: int) -> Rows:
    """The training tasks alone. Every fourth of each kind is set apart, to choose everything on."""
    kinds = defaultdict(list)
    for task in sorted(tasks, key=lambda task: digest(task["id"])):
        if task["split"] == "train":
            kinds[task["kind"]].append(task)
    ordered = [task for kind in kinds.values() for task in kind]
    return [
        task | {"split": "validation" if number % FOLDS == fold - 1 else "train"} for number, task in enumerate(ordered)
    ]


def prepare(out: Path, source: Path | None, fold: int | None) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not empty. Name a new folder.")
    if not (files := local_files("bfcl", source)):
        raise InputError(f"Give the folder that holds split.json and logs/, with --source or in {DATA_VARIABLE}/bfcl.")
    package = built_once(RELEASE.replace("==", "-"), install) / "bfcl_eval"
    tools = read_tools(package / "data")
    tasks = read_tasks(package / "data", tools, read_sides(files.need("split.json")))
    tasks = with_validation(tasks, fold) if fold else tasks
    if not tasks:
        raise InputError(f"{files.need('split.json')} names none of BFCL's tasks.")
    # The log of a task that is not listed has no side, and might be trained on.
    listed = {task["id"] for task in tasks}
    logs = {
        path.name.removesuffix(".gz"): [chat for chat in read_rows(path, "task_id") if chat["task_id"] in listed]
        for path in sorted(files.need("logs").glob("*.jsonl*"))
    }

    shutil.copytree(Path(__file__).parent / "agent", out, ignore=shutil.ignore_patterns("__*"), dirs_exist_ok=True)
    for part in "constants", "eval_checker/multi_turn_eval":
        shutil.copytree(package / part, out / "bfcl_eval" / part)
    write_text(out / "schemas.json", json.dumps(tools, indent=2) + "\n")
    write_rows(out / "tasks.jsonl", tasks)
    for name, chats in logs.items():
        write_rows(out / "logs" / name, chats)
    count = sum(map(len, logs.values()))
    print(f"Wrote {len(tasks):,} tasks and {count:,} conversations. Next: reactune run {out / 'agent.yaml'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, metavar="OUT", help="a new folder")
    parser.add_argument(
        "--source", type=Path, help="the folder of the split and the logs; by default REACTUNE_DATA/bfcl"
    )
    parser.add_argument(
        "--fold",
        type=int,
        choices=range(1, FOLDS + 1),
        help="leave out the test tasks, and score this quarter of the training tasks",
    )
    try:
        prepare(**vars(parser.parse_args()))
    except (ReactuneError, OSError) as error:
        sys.exit(f"Error: {error}")

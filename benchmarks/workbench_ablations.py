"""What each setting adds, on small parts of WorkBench: python -m benchmarks.workbench_ablations OUT [PART ...]

OUT/agent comes from `data/workbench/prepare.py OUT/agent --no-test`, so no test task is scored.
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import reactune
from benchmarks.workbench import Outcome, cell, rows
from reactune.core.records import Episode
from reactune.core.text import digest
from reactune.scoring.copying import Copying
from reactune.scoring.seen import Seen
from reactune.store.folder import RunFolder
from reactune.student.card import Student


class Part(NamedTuple):
    domains: tuple[str, ...]
    variants: dict[str, dict[str, object]]


SCORED_OF_A_KIND = 3
# Each variant goes three times over the same episodes, or their copies.
RECIPE = {
    "train.swaps": 2,
    "compare.arms": ["student-tuned"],
    # As they are derived for the whole log. A part of it is too small for that.
    "agent.format": "compact",
    "train.prompt": "bare",
    "train.epochs": 1,
}
PARTS = {
    "messages": Part(
        ("calendar", "email"),
        {
            "no-swaps": {"train.swaps": 0, "train.epochs": 3},
            "no-savings": {"train.prompt": "short", "agent.format": "react"},
        },
    ),
    # These filters find nothing to drop in the other part.
    "records": Part(
        ("project_management", "customer_relationship_manager"),
        {"no-soundness": {"filter.invalid": False, "filter.invented": False, "filter.lucky": False}},
    ),
}


def cut_down(agent: Path, domains: tuple[str, ...], out: Path) -> None:
    scored, tasks = Counter[str](), []
    for task in sorted(rows(agent / "tasks.jsonl"), key=lambda task: digest(task["id"])):
        if task["domain"] in domains and task["split"] != "test":
            scored[task["kind"]] += 1
            tasks.append(task | {"split": "test" if scored[task["kind"]] <= SCORED_OF_A_KIND else "train"})
    learnt = {task["id"] for task in tasks if task["split"] == "train"}
    chats = [chat for chat in rows(agent / "gpt-4.jsonl") if chat["task_id"] in learnt]
    out.mkdir(exist_ok=True)
    for name, lines in ("tasks.jsonl", tasks), ("log.jsonl", chats):
        (out / name).write_text("".join(json.dumps(line) + "\n" for line in lines), "utf-8")


def invents(episode: Episode, copying: Copying, instructions: str) -> bool:
    seen = Seen(episode, instructions)
    for step in episode.calls:
        if copying.invented([step], seen, wary=True):
            return True
        seen.add_results([step])
    return False


def ablate(agent: Path, part: Part, out: Path) -> str:
    cut_down(agent, part.domains, out)
    files = {"env.tasks": out / "tasks.jsonl", "env.logs": out / "log.jsonl"}
    tasks, arms = [task for task in rows(out / "tasks.jsonl") if task["split"] == "test"], {}
    told, lines = (agent / "instructions.txt").read_text("utf-8"), []
    for name, settings in {"recipe": {}, **part.variants}.items():
        folder = RunFolder(out / name)
        reactune.run(agent / "agent.yaml", out=folder.path, settings=RECIPE | files | settings)
        played = list(folder.read(folder.evaluation("student-tuned")))
        training = Student.load(folder.student(None)).training
        arm = arms[name] = {one.task_id: Outcome.of(one) for one in played}
        cells = (
            cell(tasks, "right", arm),
            cell(tasks, "right", arm, arms["recipe"]) * (name != "recipe"),
            cell(tasks, "harmful", arm),
        )
        copying = Copying(folder.read(folder.kept), told)
        inventing = sum(invents(one, copying, told) for one in played)
        lines.append(f"| {name} | {' | '.join(cells)} | {inventing} | {training.tokens:,} |")
    head = f"| | right, of {len(tasks)} | points over the recipe | harmful | invents an id | tokens in an epoch |"
    return "\n".join([head, f"|{'---|' * 6}", *lines])


def main(out: Path, parts: list[str]) -> None:
    print(*(ablate(out / "agent", PARTS[name], out / name) for name in parts or PARTS), sep="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    main(**vars(parser.parse_args()))

"""What each setting adds, on a small part of WorkBench: python -m benchmarks.workbench_ablations OUT [VARIANT ...]

OUT/agent comes from `data/workbench/prepare.py OUT/agent --no-test`, so no test task is scored.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import reactune
from benchmarks.workbench import Outcome, cell, rows
from reactune.core.identifiers import Seen
from reactune.core.records import Episode
from reactune.core.text import digest
from reactune.rollout.student import Student
from reactune.store.folder import RunFolder

DOMAINS, SCORED_OF_A_KIND = ("calendar", "email"), 3
# Each variant goes three times over the same episodes, or their copies.
RECIPE = {"train.swaps": 2, "compare.arms": ["student-tuned"]}
VARIANTS: dict[str, dict[str, object]] = {
    "recipe": {},
    "no-swaps": {"train.swaps": 0, "train.epochs": 3},
    "no-soundness": {"filter.invalid": False, "filter.invented": False, "filter.lucky": False},
    "no-savings": {"train.prompt": "short", "agent.format": "react"},
}


def cut_down(agent: Path, out: Path) -> None:
    scored, tasks = Counter[str](), []
    for task in sorted(rows(agent / "tasks.jsonl"), key=lambda task: digest(task["id"])):
        if task["domain"] in DOMAINS and task["split"] != "test":
            scored[task["kind"]] += 1
            tasks.append(task | {"split": "test" if scored[task["kind"]] <= SCORED_OF_A_KIND else "train"})
    learnt = {task["id"] for task in tasks if task["split"] == "train"}
    chats = [chat for chat in rows(agent / "gpt-4.jsonl") if chat["task_id"] in learnt]
    for name, lines in ("tasks.jsonl", tasks), ("log.jsonl", chats):
        (out / name).write_text("".join(json.dumps(line) + "\n" for line in lines), "utf-8")


def invents(episode: Episode, instructions: str) -> bool:
    seen = Seen(episode, instructions)
    for step in episode.calls:
        if seen.lacks([step]):
            return True
        seen.add_results([step])
    return False


def main(out: Path, variants: list[str]) -> None:
    cut_down(out / "agent", out)
    files = {"env.tasks": out / "tasks.jsonl", "env.logs": out / "log.jsonl"}
    tasks, arms = [task for task in rows(out / "tasks.jsonl") if task["split"] == "test"], {}
    told, lines = (out / "agent" / "instructions.txt").read_text("utf-8"), []
    for name in dict.fromkeys(["recipe", *(variants or VARIANTS)]):
        folder = RunFolder(out / name)
        reactune.run(out / "agent" / "agent.yaml", out=folder.path, settings=RECIPE | files | VARIANTS[name])
        played = list(folder.read(folder.evaluation("student-tuned")))
        training = Student.load(folder.student(None)).training
        arm = arms[name] = {one.task_id: Outcome.of(one) for one in played}
        cells = (
            cell(tasks, "right", arm),
            cell(tasks, "right", arm, arms["recipe"]) * (name != "recipe"),
            cell(tasks, "harmful", arm),
        )
        inventing = sum(invents(one, told) for one in played)
        lines.append(f"| {name} | {' | '.join(cells)} | {inventing} | {training.tokens:,} |")
    print(f"| | right, of {len(tasks)} | points over the recipe | harmful | invents an id | tokens in an epoch |")
    print(f"|{'---|' * 6}", *lines, sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("variants", nargs="*", metavar="VARIANT", help=", ".join(VARIANTS))
    main(**vars(parser.parse_args()))

"""A run of WorkBench against both of GPT-4's: python -m benchmarks.workbench RUN_FOLDER"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from reactune import InputError, ReactuneError
from reactune.core.records import Episode
from reactune.evaluation.arms import FEW_SHOT, TUNED
from reactune.evaluation.statistics import clustered_comparison, clustered_rate
from reactune.run import Run
from reactune.stages.compare.failures import changed_something

Row = dict[str, Any]
GPT_4 = "gpt-4_all", "gpt-4_domains"  # in the order of a task's logged episodes
_WRITES = "create_", "add_", "update_", "delete_", "send_", "forward_", "reply_"


class Outcome(NamedTuple):
    right: bool
    harmful: bool

    @classmethod
    def of(cls, episode: Episode) -> "Outcome":
        return cls(bool(episode.success), bool(episode.changed and not episode.success))


Arm = Mapping[str, Outcome]


def rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def by_kind(tasks: Iterable[Row], value: Callable[[str], int]) -> list[list[int]]:
    kinds = defaultdict(list)
    for task in tasks:
        kinds[task["kind"]].append(value(task["id"]))
    return list(kinds.values())


def cell(tasks: list[Row], what: str, arm: Arm, other: Arm | None = None) -> str:
    """A count, or a paired difference in points. Each interval allows for the kinds."""
    if other is None:
        rate = clustered_rate(by_kind(tasks, lambda name: getattr(arm[name], what)))
        return f"{rate.successes} ({rate.interval[0]:.0%} to {rate.interval[1]:.0%})" if rate else ""
    gain = clustered_comparison(by_kind(tasks, lambda name: getattr(arm[name], what) - getattr(other[name], what)), 0)
    return "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * x for x in (gain.difference, *gain.interval))) if gain else ""


def sureness(episode: Episode) -> float:
    """Of its calls up to the first that writes, while a task can still be handed over whole."""
    writes = (place for place, step in enumerate(episode.steps) if str(step.tool).split(".")[-1].startswith(_WRITES))
    return min((step.confidence or 0 for step in episode.steps[: next(writes, len(episode.steps)) + 1]), default=0)


def read_episodes(run: Run, path: Path) -> Iterator[Episode]:
    """With `changed` as the report takes it."""
    return (one.model_copy(update={"changed": changed_something(one, run.env)}) for one in run.folder.read(path))


def read_log(run: Run) -> Mapping[str, Arm]:
    """As the run has scored it, since the authors' own files hold no outcomes."""
    logged: dict[str, dict[str, Outcome]] = {name: {} for name in GPT_4}
    for one in read_episodes(run, run.folder.episodes):
        if one.source == "import":
            logged[GPT_4[one.sample]][one.task_id] = Outcome.of(one)
    return logged


def print_tables(run: Run, arm: str) -> None:
    folder, logged = run.folder, read_log(run)
    played = read_episodes(run, folder.evaluation(arm))
    episodes = {one.task_id: one for one in played if all(one.task_id in log for log in logged.values())}
    if not episodes:
        raise InputError(f"{folder.path} has no episode of {arm} on a task that both of GPT-4's runs have.")
    everything = rows(run.config.env.tasks)
    tasks = [task for task in everything if task["id"] in episodes]
    student = {name: Outcome.of(one) for name, one in episodes.items()}

    trained_on = [task["answer"] for task in everything if task["id"] not in episodes and task["split"] != "test"]
    columns = {
        "right": (tasks, "right"),
        "right, needing an action": ([task for task in tasks if task["answer"]], "right"),
        "right, with a new answer": (
            [task for task in tasks if not task["answer"] or task["answer"] not in trained_on],
            "right",
        ),
        "harmful": (tasks, "harmful"),
    }
    print(f"| | {' | '.join(f'{name}, of {len(some)}' for name, (some, _) in columns.items())} |\n|{'---|' * 5}")
    arms = {"doing nothing": {task["id"]: Outcome(not task["answer"], False) for task in tasks}, **logged}
    few_shot = {one.task_id: Outcome.of(one) for one in read_episodes(run, folder.evaluation(FEW_SHOT))}
    arms |= ({FEW_SHOT: few_shot} if few_shot.keys() >= student.keys() else {}) | {arm: student}
    lines: dict[str, tuple[Arm, Arm | None]] = {name: (one, None) for name, one in arms.items()}
    for name, pair in (lines | {f"points over {name}": (student, one) for name, one in logged.items()}).items():
        print(f"| {name} | {' | '.join(cell(some, what, *pair) for some, what in columns.values())} |")

    print(f"\n| handed over | {' | '.join(f'right, harmful: to {name}' for name in GPT_4)} |\n|{'---|' * 3}")
    least_sure_first = sorted(episodes, key=lambda name: sureness(episodes[name]))
    for share in 0, 0.1, 0.2, 0.3, 0.5, 0.75, 1:
        handed = least_sure_first[: round(share * len(tasks))]
        mixes = [(student | {name: one[name] for name in handed}).values() for one in logged.values()]
        print(f"| {share:.0%} | {' | '.join(', '.join(map(str, map(sum, zip(*mix, strict=True)))) for mix in mixes)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--arm", default=TUNED)
    options = parser.parse_args()
    try:
        with Run.open(None, options.run, None, quiet=True) as opened:
            print_tables(opened, options.arm)
    except ReactuneError as error:
        sys.exit(f"Error: {error}")

"""A run of BFCL by turn and by API, against the teacher's logs: python -m benchmarks.bfcl RUN_FOLDER [OTHER_RUN ...]

The tuned student of each other run is compared with the first run's, on the tasks that both have played.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from reactune.core.errors import InputError, ReactuneError
from reactune.core.records import Episode, Task
from reactune.evaluation.arms import FEW_SHOT, TUNED
from reactune.evaluation.statistics import clustered_comparison, clustered_rate
from reactune.run import Run
from reactune.store.folder import RunFolder

Arm = Mapping[str, Episode]
Outcomes = Callable[[Episode, Task], list[bool]]
LAST_TURN_APART = 4


def whole(episode: Episode, task: Task) -> list[bool]:
    return [bool(episode.success)]


def turns(episode: Episode, task: Task) -> list[bool]:
    """A logged failure in which the scorer finds no fault has no verdicts, and counts as wrong throughout."""
    return episode.turn_success or [bool(episode.success)] * (1 + len(task.user_messages))


def turn(number: int) -> Outcomes:
    end = None if number > LAST_TURN_APART else number
    return lambda episode, task: turns(episode, task)[number - 1 : end]


def rate(arm: Arm, tasks: Sequence[Task], outcomes: Outcomes) -> str:
    """The interval allows for the turns of one task going together."""
    clusters = [found for task in tasks if task.id in arm and (found := outcomes(arm[task.id], task))]
    if not (result := clustered_rate(clusters)):
        return ""
    return f"{result.successes} of {sum(map(len, clusters))} [{result.interval[0]:.0%}, {result.interval[1]:.0%}]"


def gain(arm: Arm, other: Arm, tasks: Sequence[Task], outcomes: Outcomes) -> str:
    shared = [task for task in tasks if task.id in arm and task.id in other]
    pairs = [zip(outcomes(arm[task.id], task), outcomes(other[task.id], task), strict=True) for task in shared]
    if not (result := clustered_comparison([[ours - theirs for ours, theirs in pair] for pair in pairs], 0)):
        return ""
    return "{:+.1f} [{:+.1f}, {:+.1f}]".format(*(100 * x for x in (result.difference, *result.interval)))


def played(folder: RunFolder, arm: str) -> Arm:
    return {episode.task_id: episode for episode in folder.read(folder.evaluation(arm))}


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in header, ["---"] * len(header), *rows:
        print("|", " | ".join(cells), "|")
    print()


def main(run: Run, others: Sequence[Path]) -> None:
    folder, tasks = run.folder, run.env.tasks.held_out
    arms = {name: one for name in (TUNED, FEW_SHOT) if (one := played(folder, name))}
    if TUNED not in arms:
        raise InputError(f"{folder.path} has no results of {TUNED}. Run: reactune compare {folder.path}")
    arms |= {path.name: played(RunFolder.existing(path), TUNED) for path in others}
    logged: dict[str, dict[str, Episode]] = {}
    for episode in folder.read(folder.episodes):
        if episode.source == "import":
            logged.setdefault(f"teacher, run {episode.sample + 1}", {})[episode.task_id] = episode
    arms |= logged

    def summary(name: str, arm: Arm) -> list[str]:
        calls = [
            step for task in tasks if task.id in arm for step in arm[task.id].steps if step.is_call or step.invalid
        ]
        gains = [gain(arms[TUNED], arm, tasks, one) if name != TUNED else "" for one in (whole, turns)]
        invalid = f"{sum(step.invalid for step in calls)} of {len(calls)}"
        return [name, rate(arm, tasks, whole), gains[0], rate(arm, tasks, turns), gains[1], invalid]

    header = "arm", "conversations", "the student minus it", "turns", "the student minus it", "invalid calls"
    table(header, [summary(name, arm) for name, arm in arms.items()])
    numbers = range(1, LAST_TURN_APART + 2)
    by_turn = [[name, *(rate(arm, tasks, turn(number)) for number in numbers)] for name, arm in arms.items()]
    table(["right in turn", *map(str, numbers[:-1]), "later"], by_turn)
    apis = sorted({api for task in tasks for api in task.initial_state})
    with_api = {api: [task for task in tasks if api in task.initial_state] for api in apis}
    table(["tasks with", *arms], [[api, *(rate(arm, with_api[api], whole) for arm in arms.values())] for api in apis])


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    try:
        with Run.reopen(sys.argv[1], None, quiet=True) as opened:
            main(opened, list(map(Path, sys.argv[2:])))
    except ReactuneError as error:
        sys.exit(f"Error: {error}")

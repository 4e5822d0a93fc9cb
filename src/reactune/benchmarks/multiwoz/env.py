"""MultiWOZ as an environment."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from pydantic import field_validator

from reactune.benchmarks.demonstration import demonstrate
from reactune.benchmarks.files import BenchmarkConfig, benchmark_files
from reactune.benchmarks.multiwoz.bureau import NO_MATCH, Bureau, load_databases
from reactune.benchmarks.multiwoz.dialogues import load_turns
from reactune.benchmarks.multiwoz.states import BOOKING_SLOTS, SLOTS, State, slot_matches, write_request
from reactune.core.errors import InputError
from reactune.core.records import FINISH, Episode, Example, Step, Task
from reactune.core.tasks import Tasks, sample
from reactune.core.text import digest
from reactune.envs.base import Env, Guide, Session
from reactune.scoring.score import Score
from reactune.tools.functions import function_tool

DOWNLOADS = {
    "2.1": "https://github.com/budzianowski/multiwoz/raw/master/data/MultiWOZ_2.1.zip",
    "2.4": "https://github.com/smartyfh/MultiWOZ2.4/raw/main/data/MULTIWOZ2.4.zip",
}
_EXEMPLARS = 10
_MOST_LINES_IN_AN_EXEMPLAR = 7


def next_step(task: Task, opening: str | None, steps: Sequence[Step]) -> Step:
    """The guide asks for each domain of the label in turn, and replies with what it was told last."""
    state: State = task.metadata["state"]
    # Only the last request of a domain counts.
    asked = {step.input_text.partition(":")[0]: step.input_text for step in steps if not step.fault}
    if not (left := [domain for domain in state if asked.get(domain) != write_request(domain, state[domain])]):
        reply = steps[-1].observation if steps else "How can I help?"
        return Step(thought="That is all.", tool=FINISH, input=reply, subgoal="reply")
    domain, values = left[0], state[left[0]]
    tool = "book" if values.keys() & BOOKING_SLOTS.get(domain, ()) else "find"
    thought = f"{'Still to do' if steps else 'The user has asked for'}: {', '.join(left)}."
    return Step(thought=thought, tool=tool, input=write_request(domain, values), subgoal=f"{tool} the {domain}")


class MultiwozConfig(BenchmarkConfig):
    version: Literal["2.1", "2.4"] = "2.1"
    """The one to download."""

    @field_validator("version", mode="before")
    @classmethod
    def _as_text(cls, version: Any) -> str:
        return str(version)


class MultiwozEnv(Env):
    Settings = MultiwozConfig
    instructions = "Call find or book once for each domain so far, with all that the user wants of it. Then reply."
    scorer = "joint goal accuracy: the agent's last call in each domain must hold exactly the labelled slots"
    is_question_answering = False
    empty_results = (NO_MATCH,)
    guide: Guide

    def __init__(self, config: MultiwozConfig, seed: int) -> None:
        self._config, self._seed = config, seed
        self._files = benchmark_files("multiwoz", config.folder, {"multiwoz.zip": DOWNLOADS[config.version]})
        if config.version == "2.4" and not self._files.find("data.json"):
            raise InputError(f"{self._files.folders[0]} has no data.json, so it is not MultiWOZ 2.4. Set env.version.")
        self._databases = load_databases(self._files)
        self.guide = next_step

    @cached_property
    def _split(self) -> list[list[Task]]:
        return [sample(tasks, None, self._seed) for tasks in load_turns(self._files)]

    @cached_property
    def tasks(self) -> Tasks:
        train, test = self._split
        return Tasks(train[: self._config.train_tasks], test[: self._config.eval_tasks])

    @cached_property
    def exemplars(self) -> list[Example]:
        """Short dialogues, each of which shows a slot that those before it do not."""
        shown: list[Example] = []
        seen: set[tuple[str, str]] = set()
        for task in self._split[0]:
            slots = {(domain, slot) for domain, values in task.metadata["state"].items() for slot in values}
            is_short = task.question.count("\n") < _MOST_LINES_IN_AN_EXEMPLAR
            if (
                len(slots - seen) > 1
                and is_short
                and len(shown) < _EXEMPLARS
                and not self.tasks.overlaps(task.question_key)
            ):
                seen |= slots
                shown.append(self._play(task))
        return shown

    def _play(self, task: Task) -> Example:
        bureau = Bureau(self._databases)
        return demonstrate(task, next_step, lambda tool, text: getattr(bureau, tool)(text), lambda: False)

    @cached_property
    def identity(self) -> dict[str, Any]:
        return {"name": "multiwoz", "pages": digest(self._databases)}

    def start(self, task: Task) -> Session:
        return _Session(Bureau(self._databases), task)

    def changed_something(self, episode: Episode) -> bool:
        return any(step.tool == "book" and not step.fault for step in episode.calls)


class _Session(Session):
    def __init__(self, bureau: Bureau, task: Task) -> None:
        find, book = (function_tool(tool, stateful=True) for tool in (bureau.find, bureau.book))
        slots = " ".join(f"{domain} has {', '.join(slots)}." for domain, slots in SLOTS.items())
        self.tools = [replace(find, description=f"{find.description} {slots}"), book]
        self._bureau, self._task = bureau, task

    def score(self, answer: str | None) -> Score | None:
        """The F1 is over slot values. The reply is not scored."""
        if "state" not in self._task.metadata:
            return None
        right, ours, gold = slot_matches(self._bureau.state, self._task.metadata["state"])
        return Score(right == ours == gold, f1=2 * right / (ours + gold) if ours + gold else 1.0)

"""What the training side has to build on: its worlds, its sequences of calls, and their values."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any

from reactune.core.records import FINISH, Episode, Step, Task, exchanges
from reactune.core.text import digest, from_literal
from reactune.envs.safeguards import can_run
from reactune.rollout.context import RunContext
from reactune.scoring.seen import pieces
from reactune.synthesis.values import Pool, fields, is_stated, key, result_fields, stands_in
from reactune.tools.tool import Tool

MOST_CALLS = 5
_MOST_EPISODES = 2000
_MOST_MESSAGES = 8
_FEWEST_TASKS_FOR_A_HABIT, _SHARE_OF_A_HABIT = 3, 0.8
_WEIGHT_OF_A_FAILURE = 0.5
_OPENING_CHARS = 100


@dataclass(frozen=True)
class Turn:
    """The calls that ran without fault after one message of a user's."""

    task_id: str
    request: str
    was_right: bool
    calls: list[Step]
    earlier: list[Step]

    @property
    def tools(self) -> tuple[str, ...]:
        return tuple(str(step.tool) for step in self.calls)


def arguments_of(step: Step) -> dict[str, Any]:
    return step.input if isinstance(step.input, dict) else {}


def worlds_of(run: RunContext) -> list[Task]:
    """The training tasks whose tools can run, or else the one world that the tools have by themselves."""
    tasks = [task for task in run.split.trainable if not task.written and can_run(run.env, task)]
    return sorted(tasks, key=lambda task: task.id) or [Task(id="")]


def messages_to_write(worlds: Sequence[Task]) -> int:
    """In one conversation. A long one pays for its system prompt only once."""
    return min(_MOST_MESSAGES, 1 + max(len(task.user_messages) for task in worlds))


class Material:
    def __init__(self, run: RunContext, episodes: Iterable[Episode]) -> None:
        split, self._empty_results = run.split, run.env.empty_results
        self.worlds, self._tasks = worlds_of(run), split.by_id
        own = (one for one in episodes if one.source != "synthetic" and not split.holds_out(one))
        self._log = sorted(own, key=lambda one: digest(run.config.seed, one.key))[:_MOST_EPISODES]
        self._complaints = _complaints([step for one in self._log for step in one.calls])
        found = sorted((turn for one in self._log for turn in self._turns(one)), key=lambda turn: not turn.was_right)
        distinct: dict[Hashable, Turn] = {}
        for turn in found:
            distinct.setdefault((turn.task_id, *(step.exact_call for step in turn.calls)), turn)
        self.turns = list(distinct.values())
        self._examples = Counter(tool for turn in self.turns if turn.was_right for tool in set(turn.tools))
        self._patterns = Counter(turn.tools for turn in self.turns)
        self.arguments, self._outlines = Pool(), defaultdict[str | None, set[Hashable]](set)
        self._users: defaultdict[Hashable, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._unasked: defaultdict[Hashable, set[str]] = defaultdict(set)
        for turn in self.turns:
            for place, step in enumerate(turn.calls):
                self._learn(step, turn, [*turn.earlier, *turn.calls[:place]])
        self._values_by_world: dict[str, Pool] = {}

    def _turns(self, episode: Episode) -> Iterator[Turn]:
        said, earlier = [episode.question, *episode.user_messages], list[Step]()
        for number, part in enumerate(exchanges(episode.steps)):
            ran = {step.exact_call: step for step in episode.steps[part] if self._ran(step)}
            was_right = bool(episode.success or episode.turn_success[number : number + 1] == [True])
            if 0 < len(ran) <= MOST_CALLS:
                yield Turn(episode.task_id, said[number], was_right, list(ran.values()), earlier)
            earlier = [*earlier, *ran.values()]

    def _ran(self, step: Step) -> bool:
        if not (step.is_call and isinstance(step.input, dict)) or step.fault or step.refused:
            return False
        result = from_literal(step.observation or "")
        has_failed = result.get("error") if isinstance(result, dict) else _opening(step) in self._complaints
        return not (has_failed or step.found_nothing(self._empty_results))

    def _learn(self, step: Step, turn: Turn, before: Sequence[Step]) -> None:
        for name, value in arguments_of(step).items():
            self.arguments.add([((step.tool, name), value), (name, value)], turn.task_id)
            self._users[step.tool, name][key(value)].add(turn.task_id)
            if not (is_stated(value, turn.request) or stands_in(value, before)):
                self._unasked[step.tool, name, key(value)].add(turn.task_id)
        if turn.was_right:
            self._outlines[step.tool].add(_outline(step))

    def worked(self, step: Step) -> bool:
        """A tool may refuse in its own words, so the result must also look like one in a turn that was right."""
        usual = self._outlines.get(step.tool)
        return self._ran(step) and (not usual or _outline(step) in usual)

    def is_usual(self, tool: str | None, name: str, value: Any) -> bool:
        """Whether the parameter nearly always has this value, and the agent gives it without being told."""
        if len(self._unasked.get((tool, name, key(value)), ())) < _FEWEST_TASKS_FOR_A_HABIT:
            return False
        tasks = {spelt: len(ids) for spelt, ids in self._users.get((tool, name), {}).items()}
        return tasks[key(value)] >= _SHARE_OF_A_HABIT * sum(tasks.values())

    def lineage(self, task_ids: Collection[str]) -> list[str]:
        """These tasks, and those that a written one among them was written from."""
        sources = (name for task in filter(None, map(self._tasks.get, task_ids)) for name in task.derived_from)
        return sorted(filter(None, {*task_ids, *sources}))

    def values_in_world_of(self, task_id: str) -> Pool:
        """What that task's world starts with, and what the tools have returned there."""
        if (world := self._world_of(task_id)) not in self._values_by_world:
            pool = self._values_by_world[world] = Pool()
            if task := self._tasks.get(task_id):
                pool.add(fields(task.initial_state), task_id)
            for turn in self._turns_by_world.get(world, ()):
                pool.add((field for step in turn.calls for field in result_fields(step)), turn.task_id)
        return self._values_by_world[world]

    def _world_of(self, task_id: str) -> str:
        task = self._tasks.get(task_id)
        return digest(task.initial_state if task else {})

    @cached_property
    def _turns_by_world(self) -> dict[str, list[Turn]]:
        found = defaultdict(list)
        for turn in self.turns:
            found[self._world_of(turn.task_id)].append(turn)
        return found

    @cached_property
    def has_worded_replies(self) -> bool:
        replies = [step for one in self._log for step in one.steps if step.tool == FINISH and not step.is_silence]
        return not replies or 2 * sum(bool(step.input) for step in replies) > len(replies)

    def draw_world(self, chance: Random) -> Task:
        return chance.choices(self.worlds, cum_weights=self._world_weights)[0]

    @cached_property
    def _world_weights(self) -> list[float]:
        """Each kind as likely as the next, however few tasks it has."""
        sizes, total = Counter(task.kind for task in self.worlds), 0.0
        return [total := total + 1 / sizes[task.kind] for task in self.worlds]

    def draw_tool(self, tools: Sequence[Tool], chance: Random) -> Tool:
        """The fewer examples a tool has, the likelier. Each draw counts as one more."""
        [drawn] = chance.choices(tools, [1 / (1 + self._examples[tool.name]) for tool in tools])
        self._examples[drawn.name] += 1
        return drawn

    def draw_turn(self, tools: Sequence[Tool], chance: Random) -> Turn | None:
        """One that these tools can follow. A rare sequence is likelier than in the log."""
        names = {tool.name for tool in tools}
        turns = [turn for turn in self.turns if names.issuperset(turn.tools)]
        weights = [
            (1 if one.was_right else _WEIGHT_OF_A_FAILURE) / math.sqrt(self._patterns[one.tools]) for one in turns
        ]
        return chance.choices(turns, weights)[0] if turns else None


def _opening(step: Step) -> tuple[str, ...]:
    return tuple(pieces((step.observation or "")[:_OPENING_CHARS])[:2])


def _complaints(calls: Sequence[Step]) -> set[tuple[str, ...]]:
    """How the plain texts open that came from tools which mostly return records."""
    is_record = [isinstance(from_literal(step.observation or ""), dict | list) for step in calls]
    balance = Counter[str | None]()
    for step, flag in zip(calls, is_record, strict=True):
        balance[step.tool] += 1 if flag else -1
    openings = {
        _opening(step) for step, flag in zip(calls, is_record, strict=True) if not flag and balance[step.tool] > 0
    }
    return {words for words in openings if len(words) > 1}


def _outline(step: Step) -> Hashable:
    """A result's fields, and which of them are false. Keys that are data, such as ids, do not count."""
    result = from_literal(step.observation or "")
    if not isinstance(result, dict):
        return ()
    return frozenset((name, value is False) for name, value in result.items() if name.isidentifier())

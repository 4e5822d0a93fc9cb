"""A run's tasks, and their split between training and evaluation."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest

from reactune.data.records import Task
from reactune.data.text import digest


@dataclass(frozen=True)
class Tasks:
    collect: list[Task]
    """What `collect` runs. It includes the held-out tasks when they are a share of the same file."""
    held_out: list[Task] = field(default_factory=list)
    imported: list[Task] = field(default_factory=list)
    """Those that only an imported log knows."""

    @cached_property
    def by_id(self) -> dict[str, Task]:
        return {task.id: task for task in (*self.imported, *self.collect)}

    @cached_property
    def _held_out_marks(self) -> set[tuple[str, str]]:
        return {mark for task in self.held_out for mark in _marks(task.wording, task.group)}

    def overlaps(self, wording: str, group: str | None = None) -> bool:
        """Whether training on such a task would give away an evaluation task."""
        return not self._held_out_marks.isdisjoint(_marks(wording, group))


def _marks(wording: str, group: str | None) -> list[tuple[str, str]]:
    return [("question", wording), ("group", group)] if group else [("question", wording)]


def sample(tasks: Iterable[Task], count: int | None, seed: int) -> list[Task]:
    """In a seeded order, so that asking for more keeps the earlier ones."""
    return sorted(tasks, key=lambda task: digest(seed, task.id))[:count]


def in_turns(tasks: Iterable[Task], side: Callable[[Task], Hashable], count: int | None, seed: int) -> list[Task]:
    """A sample that takes one task from each side, then a second from each, and so on."""
    sides: defaultdict[Hashable, list[Task]] = defaultdict(list)
    for task in sample(tasks, None, seed):
        sides[side(task)].append(task)
    return [task for turn in zip_longest(*sides.values()) for task in turn if task][:count]


def hold_out(tasks: list[Task], share: float, seed: int) -> list[Task]:
    """A seeded share. Each task's side depends on that task alone, so adding rows moves none."""
    return [task for task in tasks if int(digest(seed, _marks(task.wording, task.group)[-1]), 16) / 16**16 < share]

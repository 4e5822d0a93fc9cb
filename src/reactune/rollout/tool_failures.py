"""Tools that fail on purpose. The call runs as ever, and only what the agent sees of it is replaced."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from random import Random

from reactune.core.errors import InputError
from reactune.core.records import Episode, Example, Step, Task
from reactune.core.text import digest

_DECOYS_PER_TOOL = 200


@dataclass(frozen=True)
class FaultInjector:
    share: float
    seed: int
    decoys: Mapping[str, list[str]]
    """What each tool returned to other calls. With none, a spoiled observation is empty."""

    @classmethod
    def wrong(cls, share: float, seed: int, worked: Iterable[Episode | Example]) -> "FaultInjector":
        seen: defaultdict[str, set[str]] = defaultdict(set)
        for step in (step for one in worked for step in one.steps):
            if step.tool and step.observation and not step.fault and len(seen[step.tool]) < _DECOYS_PER_TOOL:
                seen[step.tool].add(step.observation)
        if not seen:
            raise InputError("compare.tool_failures.wrong takes its results from kept episodes, and none has a call.")
        return cls(share, seed, {tool: sorted(texts) for tool, texts in seen.items()})

    @property
    def identity(self) -> str:
        return digest(self.share, self.seed, self.decoys)

    def for_task(self, task: Task) -> Callable[[Step], None]:
        """A task's nth call fails in every arm or in none, so that arms can be paired. A second try may succeed."""
        fate, choice = (Random(digest(self.seed, task.question_key, use)) for use in ("fate", "choice"))

        def inject_fault(step: Step) -> None:
            if fate.random() < self.share:
                step.observation, step.spoiled = choice.choice(self._decoys_for(step)), True

        return inject_fault

    def _decoys_for(self, step: Step) -> list[str]:
        def others(texts: Iterable[str]) -> list[str]:
            return [text for text in texts if text != step.observation]

        of_any_tool = (text for texts in self.decoys.values() for text in texts)
        return others(self.decoys.get(str(step.tool), [])) or others(of_any_tool) or [""]

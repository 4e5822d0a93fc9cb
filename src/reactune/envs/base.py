"""What the loop needs of an environment."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from reactune.data.records import Episode, Example, Step, Task
from reactune.data.tasks import Tasks
from reactune.envs.tools import Tool

Guide = Callable[[Task, Sequence[Step]], Step]
"""A scripted policy: the next step, from what has been observed and the training labels."""


@dataclass(frozen=True)
class Score:
    success: bool
    f1: float | None = None


class Session(ABC):
    """The world of one episode."""

    tools: Sequence[Tool]
    opening: str | None = None
    done = False
    """Set by a world that ends the episode itself."""

    @abstractmethod
    def score(self, answer: str | None) -> Score | None:
        """None when nothing can score this task."""

    def grade(self, episode: Episode) -> None:
        score = self.score(episode.answer)
        outcome = (score.success, float(score.success), score.f1) if score else (None, None, None)
        episode.success, episode.score, episode.f1 = outcome


class Env(ABC):
    instructions: str
    scorer: str
    """How success is judged, in words for the report."""
    scores_the_answer_alone = False
    """Whether an episode can be scored without running its tools."""
    exemplars: Sequence[Example] = ()
    guide: Guide | None = None

    @property
    @abstractmethod
    def tasks(self) -> Tasks: ...

    @property
    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What, beside the task and the prompt, decides how an episode goes. It enters fingerprints."""

    @abstractmethod
    def start(self, task: Task) -> Session: ...

    def can_score(self, task: Task) -> bool:
        return self.start(task).score(None) is not None

    @cached_property
    def tools(self) -> Sequence[Tool]:
        return self.start(Task(id="", question="")).tools

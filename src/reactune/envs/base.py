"""What the loop needs of an environment."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from reactune.config.schema import EnvSettings
from reactune.core.errors import ReactuneError
from reactune.core.records import EMPTY_RESULTS, Episode, Example, Fault, Step, Task
from reactune.core.redaction import Redact
from reactune.core.tasks import Tasks
from reactune.core.text import digest
from reactune.core.user_code import blaming, code_digest, imported_neighbours
from reactune.scoring.answers import shows
from reactune.scoring.evidence import can_be_copied, is_supported, observed
from reactune.scoring.score import Score
from reactune.tools.outages import is_outage
from reactune.tools.tool import Arguments, Tool, find_tool
from reactune.tools.workspace import Workspace

Guide = Callable[[Task, str | None, Sequence[Step]], Step]
"""A scripted policy: the next step, from the opening, the training labels and the steps so far, whoever took them."""

Permit = Callable[[Step], Awaitable[bool]]
"""Whether a call of a tool with effects may really run."""


class NotRun(Exception):
    """A call was held back or refused. The message is the observation."""

    def __init__(self, observation: str, fault: Fault = "not_run") -> None:
        super().__init__(observation)
        self.fault = fault


class Session:
    """The world of one episode. It lasts for the whole conversation."""

    tools: Sequence[Tool] = ()
    opening: str | None = None
    name = ""
    """The same each time that a bulk stage starts this episode."""
    permit: Permit | None = None
    """Set for a live agent, where effects are real. Without it, their stand-ins run."""
    inject_fault: Callable[[Step], None] | None = None
    """Set to test an agent against failing tools. It sees each step whose call has run."""

    @property
    def done(self) -> bool:
        """Whether the world has ended the episode itself."""
        return False

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace()

    def find(self, name: str) -> Tool | None:
        return find_tool(name, self.tools)

    def runs(self, tool: Tool) -> bool:
        return tool.run is not None

    async def approve(self, tool: Tool, step: Step) -> None:
        """Raise `NotRun` to hold a call back. No time limit applies here, as a person may be asked."""

    async def call(self, tool: Tool, arguments: Arguments) -> str:
        return await tool.call(arguments, self.workspace)

    def allow_repeats(self) -> None:
        """Let a call with effects be made again, as a person who is asked each time may want."""

    async def restore(self, steps: Sequence[Step]) -> None:
        """Bring the state to where these steps left it, with no effect outside."""
        for step in steps:
            tool = None if step.fault else self.find(step.tool or "")
            harmless = tool and (tool.stand_in if tool.has_effects else tool)
            if tool and harmless and harmless.stateful:
                try:
                    await harmless.call(tool.bind(step.input or ""), self.workspace)
                except Exception as error:  # the step's observation stands, whatever a second call says
                    if is_outage(error):
                        raise ReactuneError(f"{tool.name} is down, so an episode's state cannot be rebuilt.") from None

    def score(self, answer: str | None) -> Score | None:
        """None when nothing can score this task."""
        return None

    async def grade(self, episode: Episode) -> None:
        if score := self.score(episode.answer):
            score.mark(episode)

    async def aclose(self) -> None:
        await self.workspace.close()


class Scoring:
    """How stored episodes are scored. Here each session scores its own, once. `TaskScoring` can score them again."""

    needs_state = True
    """Whether an episode's calls must be made again to score it."""

    def __init__(self, env: "Env") -> None:
        self._start = env.start

    def can_score(self, task: Task) -> bool:
        return self._start(task).score(None) is not None

    def needs_judge(self, task: Task) -> bool:
        return False

    def identity(self, task: Task) -> str | None:
        """What, if it changed, would call for a new score. None where an episode is never scored again."""
        return None

    def is_stale(self, episode: Episode, task: Task) -> bool:
        return False


class Env(ABC):
    """A subclass needs `tasks` and `start`. The rest has defaults."""

    Settings: ClassVar[type[EnvSettings]] = EnvSettings
    instructions = ""
    guide: Guide | None = None
    is_question_answering = True
    """Whether a task could be solved by its answer alone."""
    empty_results: tuple[str, ...] = EMPTY_RESULTS
    """How an observation starts when a call found nothing."""
    scorer = "the environment"
    """How success is judged, in words for the report."""
    redact: Redact | None = None

    def __init__(self, settings: Any, seed: int) -> None:
        self.settings, self.seed = settings, seed

    @property
    @abstractmethod
    def tasks(self) -> Tasks: ...

    @abstractmethod
    def start(self, task: Task) -> Session: ...

    @property
    def exemplars(self) -> Sequence[Example]:
        return []

    @property
    def student_exemplars(self) -> Sequence[Example]:
        """For the few-shot student, where it does better with others than the teacher's."""
        return []

    @property
    def exemplars_by_method(self) -> Mapping[str, Sequence[Example]]:
        """Written for one method. The other methods cut theirs from `exemplars`."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Stop whatever it started."""

    @cached_property
    def tools(self) -> Sequence[Tool]:
        with blaming(self._source):
            return self.start(Task(id="", question="")).tools

    @property
    def reads(self) -> frozenset[str]:
        """The names of the tools that are known to change nothing."""
        return frozenset()

    @cached_property
    def scoring(self) -> Scoring:
        return Scoring(self)

    @property
    def identity(self) -> dict[str, Any]:
        """What, beside the task and the prompt, decides how an episode goes. It enters fingerprints."""
        code = digest(*map(code_digest, [self._source, *imported_neighbours(self._source)]))
        return {**self.settings.model_dump(mode="json", exclude={"name"}), "code": code}

    def task_identity(self, task: Task) -> list[Any]:
        """What of a task would, if it changed, call for a new episode."""
        return [*task.shown, task.answers, task.kind]

    # The next four only explain failures in the report.

    def saw_evidence(self, task: Task, episode: Episode) -> bool:
        """Whether the episode observed what it needed for the right answer."""
        return task.extractive is not False and shows(observed(episode), list(filter(can_be_copied, task.answers)))

    def is_grounded(self, task: Task, episode: Episode) -> bool | None:
        """Whether the episode's answer, right or wrong, rests on an observation. None where that cannot be told."""
        return is_supported(episode) if task.extractive is not False and can_be_copied(episode.answer) else None

    def changed_something(self, episode: Episode) -> bool:
        """For an episode whose score does not say."""
        with_effects = {tool.name for tool in self.tools if tool.has_effects and not tool.unmarked}
        return any(step.tool in with_effects and not (step.invalid or step.refused) for step in episode.calls)

    def measures(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """The benchmark's figures beside success, as fractions of one."""
        return {}

    @property
    def _source(self) -> Path:
        return Path(str(sys.modules[type(self).__module__].__file__))

"""An environment's scripted policy."""

from collections.abc import Sequence
from dataclasses import dataclass

from reactune.core.records import Episode, Step, Task
from reactune.core.text import cut
from reactune.envs.base import Guide
from reactune.prompts.formats import FORMATS
from reactune.prompts.prompt import text_input
from reactune.rollout.policies.base import Policy
from reactune.tools.tool import Tool


@dataclass
class GuidePolicy(Policy):
    guide: Guide
    task: Task
    tools: Sequence[Tool]
    observation_chars: int | None = None

    async def next_steps(self, episode: Episode) -> list[Step]:
        return [self.step_after(episode.opening, episode.steps)]

    def step_after(self, opening: str | None, steps: Sequence[Step]) -> Step:
        return self.guide(self.task, opening, [self._as_read(step) for step in steps])

    def _as_read(self, step: Step) -> Step:
        """A guide writes its inputs as text, and sees no more than a model would."""
        seen = step.observation and cut(step.observation, self.observation_chars)
        return step.model_copy(update={"input": text_input(step, self.tools, FORMATS["react"]), "observation": seen})

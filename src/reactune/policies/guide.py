"""An environment's scripted policy."""

from dataclasses import dataclass

from reactune.core.records import Episode, Step, Task
from reactune.envs.base import Guide
from reactune.policies.base import Policy


@dataclass
class GuidePolicy(Policy):
    guide: Guide
    task: Task

    async def next_steps(self, episode: Episode) -> list[Step]:
        return [self.guide(self.task, episode.opening, episode.steps)]

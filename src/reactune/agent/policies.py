"""Who chooses the next step: a prompted model, or an environment's guide."""

from dataclasses import dataclass, field
from typing import Protocol

from reactune.agent.prompt import Prompt
from reactune.data.records import Episode, Step, Task
from reactune.data.text import digest
from reactune.envs.base import Guide
from reactune.models.base import Conversation, Model, Sampling


class Policy(Protocol):
    """Serves one episode."""

    async def next_steps(self, episode: Episode) -> list[Step]:
        """The calls of one reply."""


@dataclass
class ModelPolicy:
    model: Model
    prompt: Prompt
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    thought: str | None = None
    """A person's thought for the next step, which the model goes on from."""
    _conversation: Conversation = field(init=False)

    def __post_init__(self) -> None:
        self._conversation = Conversation(shared_messages=len(self.prompt.shared))

    async def next_steps(self, episode: Episode) -> list[Step]:
        form, thought, self.thought = self.prompt.form, self.thought, None
        opening = form.after_thought(thought) if thought else ""
        seed = int(digest(self.seed, episode.key, len(episode.steps)), 16)
        sampling = Sampling(self.max_tokens, self.temperature, seed, form.stop, form.is_complete, opening)
        reply = await self.model.generate(self.prompt.messages(episode, episode.steps), sampling, self._conversation)
        episode.model, episode.max_reply_tokens = self.model.name, self.max_tokens
        episode.usage.prompt_tokens += reply.prompt_tokens
        episode.usage.completion_tokens += reply.completion_tokens
        steps = form.read(reply)
        steps[0].edited = bool(thought)
        return steps


@dataclass
class GuidePolicy:
    guide: Guide
    task: Task

    async def next_steps(self, episode: Episode) -> list[Step]:
        return [self.guide(self.task, episode.steps)]

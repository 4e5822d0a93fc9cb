"""A model that is prompted for each step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from reactune.core.records import Episode, Step
from reactune.core.text import digest
from reactune.models.base import CacheHandle, Model, Sampling
from reactune.policies.base import Policy
from reactune.policies.echoes import Echoes
from reactune.prompts.prompt import Prompt


@dataclass
class ModelPolicy(Policy):
    model: Model
    prompt: Prompt
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    thought: str | None = None
    """A person's thought for the next step, which the model goes on from."""
    rated: bool = False
    """Whether its steps say how probable it found them."""
    _handle: CacheHandle = field(init=False, default_factory=CacheHandle)
    _echoes: Echoes = field(init=False, default_factory=Echoes)

    async def next_steps(self, episode: Episode) -> list[Step]:
        return await self.sample(episode, episode.steps, self.temperature, len(episode.steps))

    async def sample(
        self, episode: Episode, after: Sequence[Step], temperature: float, draw: int | str, opening: str = ""
    ) -> list[Step]:
        """One reply, charged to the episode. Each `draw` has a seed of its own."""
        prompt, thought, self.thought = self.prompt.for_episode(episode), self.thought, None
        form, self._handle.shared_messages = prompt.form, len(prompt.shared)
        opening = form.after_thought(thought) if thought else opening
        seed = int(digest(self.seed, episode.key, draw), 16)
        sampling = Sampling(self.max_tokens, temperature, seed, form.stop, form.is_complete, opening, self.rated)
        messages = self._echoes.put_back(self.prompt.messages(episode, after), after)
        reply = await self.model.generate(messages, sampling, self._handle)
        episode.model, episode.max_reply_tokens = self.model.name, self.max_tokens
        episode.usage.prompt_tokens += reply.prompt_tokens
        episode.usage.completion_tokens += reply.completion_tokens
        steps = form.read(reply)
        steps[0].edited, steps[0].unaided = bool(thought), not prompt.method.uses_tools
        steps[0].reasoning = reply.reasoning.strip()
        for step in steps if self.rated and reply.logprobs else ():
            # The thought counts too: that is where a small model goes wrong, and its call then only copies.
            step.confidence = round(math.exp(min(0, *reply.logprobs)), 4)
        self._echoes.note(len(messages), reply, steps[0])
        return steps

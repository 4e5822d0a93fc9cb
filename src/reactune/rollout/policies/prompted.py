"""A model that is prompted for each step."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from reactune.core.messages import Message, Reply
from reactune.core.records import FINISH, Episode, Step, last_exchange
from reactune.core.text import digest, leading_object
from reactune.models.base import CacheHandle, Model, Sampling
from reactune.prompts.grammar import Grammar, input_grammar
from reactune.prompts.prompt import Prompt
from reactune.rollout.policies.base import Policy
from reactune.rollout.policies.confidence import Rater, Rating, least_probability
from reactune.rollout.policies.echoes import Echoes
from reactune.tools.tool import canonical, find_tool


@dataclass
class ModelPolicy(Policy):
    model: Model
    prompt: Prompt
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    thought: str | None = None
    """A person's thought for the next step, which the model goes on from."""
    rating: Rating | None = None
    """With this, its steps say how probable it found them, as those of a served student do."""
    constrained: bool = False
    _handle: CacheHandle = field(init=False, default_factory=CacheHandle)
    _echoes: Echoes = field(init=False, default_factory=Echoes)
    _thoughts: dict[int, str] = field(init=False, default_factory=dict)

    async def next_steps(self, episode: Episode) -> list[Step]:
        while True:
            steps = await self.sample(episode, self.with_thoughts(episode), self.temperature, len(episode.steps))
            place = self._lost_thought(episode, steps[0]) if self.rating else None
            if place is None:
                return steps
            self._thoughts[place] = steps[0].thought

    def with_thoughts(self, episode: Episode) -> list[Step]:
        """Its steps, with the thoughts that were written again."""
        return [
            step.model_copy(update={"thought": self._thoughts[place]}) if place in self._thoughts else step
            for place, step in enumerate(episode.steps)
        ]

    def _lost_thought(self, episode: Episode, written: Step) -> int | None:
        """The place of a call that came back without its thought, if `written` only takes that step again.

        Many clients send back calls alone. A student that always thinks first does not know such a call for its own.
        """
        if not (written.is_call and written.thought):
            return None
        call = canonical(written, self.prompt.for_episode(episode).tools).call
        for place in range(len(episode.steps))[last_exchange(episode.steps)]:
            step = episode.steps[place]
            if step.call == call and not (step.thought or step.parallel or step.fault or place in self._thoughts):
                return place
        return None

    async def sample(
        self,
        episode: Episode,
        after: Sequence[Step],
        temperature: float,
        draw: int | str,
        opening: str = "",
        grammar: Grammar | None = None,
    ) -> list[Step]:
        """One reply, charged to the episode. Each `draw` has a seed of its own."""
        prompt, thought, self.thought = self.prompt.for_episode(episode), self.thought, None
        form = prompt.form
        opening = form.after_thought(thought) if thought else opening
        if self.constrained and not grammar and prompt.grammar:
            grammar = Grammar(prompt.grammar, begun=opening.rpartition("\n")[2])
        seed = int(digest(self.seed, episode.key, draw), 16)
        rater = Rater(self.rating, prompt, opening) if self.rating else None
        sampling = Sampling(
            self.max_tokens, temperature, seed, form.stop, form.is_complete, opening, bool(rater), grammar=grammar
        )
        if rater and self.rating and self.rating.needs:
            sampling = replace(sampling, is_hopeless=lambda *written: bool(rater.hopeless(*written)))
        messages = self._echoes.put_back(self.prompt.messages(episode, after), after)
        reply = await self._generate(episode, messages, sampling)
        if rater and reply.was_abandoned and (verdict := rater.hopeless(reply.tokens, reply.logprobs)):
            return [Step(confidence=verdict[0], doubt=verdict[1])]
        steps = form.read(reply)
        steps[0].edited, steps[0].unaided = bool(thought), not prompt.method.uses_tools
        steps[0].reasoning = reply.reasoning.strip()
        if rater and reply.logprobs:
            confidence = rater.confidence(reply.tokens, reply.logprobs, is_reply=steps[0].tool == FINISH)
            for step in steps:
                step.confidence = confidence
        # Only a model that returns its tokens keeps to a grammar.
        if self.constrained and reply.token_ids and not form.names_arguments:
            await self._make_valid(episode, steps[0])
        self._echoes.note(len(messages), reply, steps[0])
        return steps

    async def _make_valid(self, episode: Episode, step: Step) -> None:
        """Values without names have no grammar, so an input that its tool refuses is written again, as JSON."""
        prompt = self.prompt.for_episode(episode)
        tool = find_tool(step.tool, prompt.tools) if step.is_call else None
        if not tool or tool.takes(step.input or "") or not (grammar := input_grammar(tool)):
            return
        opening = prompt.form.call_opening(step.thought, tool.name)
        reply = await self.go_on(episode, opening, grammar)
        if (named := leading_object(reply.text.removeprefix(opening).lstrip())) is not None:
            step.input = named
            step.confidence = step.confidence and min(step.confidence, least_probability(reply.logprobs))

    async def go_on(self, episode: Episode, opening: str, grammar: Grammar) -> Reply:
        """The next reply as it was written, with no format to read it."""
        seed = int(digest(self.seed, episode.key, len(episode.steps)), 16)
        sampling = Sampling(self.max_tokens, self.temperature, seed, opening=opening, logprobs=True, grammar=grammar)
        return await self._generate(episode, self.prompt.messages(episode, self.with_thoughts(episode)), sampling)

    async def _generate(self, episode: Episode, messages: Sequence[Message], sampling: Sampling) -> Reply:
        self._handle.shared_messages = len(self.prompt.for_episode(episode).shared)
        reply = await self.model.generate(messages, sampling, self._handle)
        episode.model, episode.max_reply_tokens = self.model.name, self.max_tokens
        episode.usage.prompt_tokens += reply.prompt_tokens
        episode.usage.completion_tokens += reply.completion_tokens
        episode.usage.cached_tokens += reply.cached_tokens
        return reply

"""Self-consistency (Wang et al., 2022), and the ReAct paper's two ways of joining it with acting."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from reactune.core.records import FINISH, Episode, Step, final_answer, last_exchange
from reactune.rollout.policies.base import Policy
from reactune.rollout.policies.prompted import ModelPolicy
from reactune.scoring.answers import answer_key


def majority(votes: Sequence[str | None]) -> tuple[str | None, int]:
    """The commonest answer as it was first written, and its votes. The earlier wins a tie."""
    given = [vote for vote in votes if vote]
    for winner, count in Counter(map(answer_key, given)).most_common(1):
        return next(vote for vote in given if answer_key(vote) == winner), count
    return None, 0


def is_confident(votes: Sequence[str | None]) -> bool:
    return 2 * majority(votes)[1] >= len(votes)


@dataclass
class Vote(Policy):
    thinker: ModelPolicy
    samples: int
    temperature: float
    held: Episode | None = None
    """An episode of the same model and task whose vote stands for this one, costs included."""

    async def next_steps(self, episode: Episode) -> list[Step]:
        if (held := self.held) and held.steps:
            episode.votes, episode.model = list(held.votes), held.model
            episode.usage.prompt_tokens += held.usage.prompt_tokens
            episode.usage.completion_tokens += held.usage.completion_tokens
            episode.seconds += held.seconds
            return [held.steps[-1].model_copy()]
        said = episode.steps[: last_exchange(episode.steps).start]
        earlier = self.thinker.prompt.method.rewritten(episode.question, said)
        # In turn, so that they share one cache and the concurrency holds. Episodes fill the batch.
        chains = [
            (await self.thinker.sample(episode, earlier, self.temperature, f"vote {n}"))[0] for n in range(self.samples)
        ]
        episode.votes = [final_answer(one) if (one.tool or "").lower() == FINISH else None for one in chains]
        winner, _ = majority(episode.votes)
        step = chains[episode.votes.index(winner) if winner else 0]
        return [step.model_copy(update={"tool": FINISH if winner else step.tool})]


@dataclass
class VoteThenAct(Policy):
    actor: Policy
    vote: Vote

    async def next_steps(self, episode: Episode) -> list[Step]:
        if not episode.steps[last_exchange(episode.steps)]:
            steps = await self.vote.next_steps(episode)
            if is_confident(episode.votes):
                return steps
        return await self.actor.next_steps(episode)


@dataclass
class ActThenVote(Policy):
    actor: Policy
    vote: Vote

    async def next_steps(self, episode: Episode) -> list[Step]:
        return await self.actor.next_steps(episode)

    async def back_off(self, episode: Episode) -> list[Step]:
        return await self.vote.next_steps(episode)

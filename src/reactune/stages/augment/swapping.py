"""Finding other values with which an episode still holds."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from random import Random
from typing import NamedTuple

from reactune.core.records import Episode, Step, Task, question_key
from reactune.envs.safeguards import can_run
from reactune.prompts.methods import ACT
from reactune.rollout.context import RunContext
from reactune.stages.augment.prose import hides_a_change, stays_true
from reactune.stages.augment.renaming import Renaming
from reactune.stages.augment.replaying import renamed, replayed
from reactune.stages.augment.values import Pool

# The share of an episode's values that each try swaps. With none, only its detours and ids change.
TRIES = 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0


class Swapped(NamedTuple):
    copy: Episode
    changes: dict[str, str]


class Swapper:
    def __init__(self, run: RunContext, known: Sequence[Episode]) -> None:
        """The new values come from the `known` episodes."""
        config, split = run.config, run.split
        self._env, self._config, self._known = run.env, config, known
        self.held_out = {question_key(task.question, task.history) for task in (*split.held_out, *split.validation)}
        self.is_live = getattr(config.env, "results", "live") == "live"
        self.thinks = bool(config.agent.strategy != ACT.name or config.train.mix or config.variants)

    @cached_property
    def _pool(self) -> Pool:
        return Pool(self._known)

    def gives_away(self, episode: Episode) -> bool:
        """Whether it asks what a held-out task does."""
        return question_key(episode.question, episode.history) in self.held_out

    def can_replay(self, task: Task | None) -> bool:
        return bool(task and self.is_live and can_run(self._env, task))

    async def swap(
        self,
        episode: Episode,
        task: Task | None,
        chance: Random,
        tries: Sequence[float] = TRIES,
        earlier: Sequence[Step] = (),
        references: Mapping[str, str] | None = None,
    ) -> Swapped | None:
        """The first try that holds after the `earlier` calls. The `references` change in every try."""
        told = episode.system or self._env.instructions
        said = episode.steps if self._config.train.reply_weight else episode.steps[:-1]
        learnt = said if self.thinks else ACT.rewrite(episode.question, said)
        for share in tries:
            changes = {**self._pool.draw(episode, share, chance), **(references or {})}
            asking = Renaming(changes).episode(episode.before(0))
            if asking.question != episode.question and self.gives_away(asking):
                continue
            if task and self.can_replay(task):
                copy = await replayed(episode, changes, told, self._env, task, self._config.agent, earlier)
            else:
                copy = renamed(episode, changes, told)
            if copy and stays_true(learnt, copy, changes) and not hides_a_change(learnt, episode, copy, changes):
                return Swapped(copy, changes)
        return None

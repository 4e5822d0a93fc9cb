"""Making `train.swaps` copies of each kept episode, so that a student learns to copy values and not to recall them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from random import Random

from reactune.core.event_loop import run_to_end
from reactune.core.funnel import REFUSED, REPEATED
from reactune.core.records import FINISH, Episode, Step, question_key, turns
from reactune.core.text import counted, digest
from reactune.envs.safeguards import can_run
from reactune.prompts.methods import ACT
from reactune.rollout.context import RunContext
from reactune.stages.augment.prose import stays_true
from reactune.stages.augment.renaming import Renaming
from reactune.stages.augment.replaying import renamed, replayed
from reactune.stages.augment.values import Pool, other_ids, said_by_user
from reactune.store.folder import StageRecord
from reactune.tools.tool import find_tool

_STAGE = "grow"
# The share of an episode's values that each try swaps. With none, only its detours and ids change.
_TRIES = 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0


def augment(run: RunContext) -> None:
    """Each round, and its corrections, are grown apart, so that none changes what an earlier student learnt."""
    if not run.config.train.swaps:
        return
    folder, kept = run.folder, list(run.folder.read(run.folder.kept))
    cohorts = sorted({one.cohort for one in kept})
    copiers = {
        cohort: _Copier(run, [one for one in kept if not one.round or one.cohort == cohort]) for cohort in cohorts
    }
    made_from = {str(cohort): copier.identity for cohort, copier in copiers.items()}
    done = folder.stage(_STAGE).settings if folder.grown.exists() else {}
    if made_from == done:
        return
    grown: list[Episode] = []
    for cohort, copier in copiers.items():
        if done.get(str(cohort)) == made_from[str(cohort)]:
            grown += (one for one in folder.read(folder.grown) if one.cohort == cohort)
        else:
            grown += run_to_end(copier.copies([one for one in kept if one.cohort == cohort]))
    folder.record_stage(_STAGE, StageRecord())
    folder.write(folder.grown, grown)
    folder.record_stage(_STAGE, StageRecord(settings=made_from))


class _Copier:
    def __init__(self, run: RunContext, known: Sequence[Episode]) -> None:
        """The new values come from the `known` episodes."""
        self._run, self._known, self._env, split = run, known, run.env, run.split
        self._held_out = {question_key(task.question, task.history) for task in (*split.held_out, *split.validation)}
        self._is_live = getattr(run.config.env, "results", "live") == "live"
        self._thinks = bool(run.config.agent.strategy != ACT.name or run.config.train.mix or run.config.variants)

    @property
    def identity(self) -> str:
        config, env = self._run.config, self._env
        episodes = [one.model_dump(include={"question", "history", "steps", "kind"}) for one in self._known]
        world = env.identity, env.instructions, self._is_live, self._thinks
        return digest(
            episodes, sorted(self._held_out), world, config.train.swaps, not config.train.reply_weight, config.seed
        )

    async def copies(self, episodes: Sequence[Episode]) -> list[Episode]:
        config, observer, pool = self._run.config, self._run.observer, Pool(self._known)
        total, copies, asks_anew = config.train.swaps * len(episodes), [], 0
        with observer.progress("copies", 0, total):
            for episode, count in zip(episodes, self._shares(episodes, total), strict=True):
                for number in range(1, count + 1):
                    copy = await self._copy(episode, pool, Random(digest(config.seed, episode.key, number)))
                    copies.append(copy.model_copy(update={"swap": number}))
                    asks_anew += said_by_user(copy) != said_by_user(episode)
                    observer.advance(len(copies), "")
        made = f"{counted(len(copies), 'copy')} of {counted(len(episodes), 'episode')}"
        observer.note(f"{made}, {asks_anew:,} with a new request.")
        return copies

    def _shares(self, episodes: Sequence[Episode], total: int) -> Iterator[int]:
        """More for a kind that has little text, as it is both short of examples and cheap to train on."""
        size: Counter[str] = Counter()
        for one in self._known:
            texts = one.question, *(step.input_text + (step.observation or "") for step in one.steps)
            size[one.kind] += sum(map(len, texts))
        weights, due = [1 / math.sqrt(size[one.kind] + 1) for one in episodes], 0.0
        scale = total / sum(weights)
        for weight in weights:
            before, due = due, due + weight * scale
            yield round(due) - round(before)

    async def _copy(self, episode: Episode, pool: Pool, chance: Random) -> Episode:
        env, task = self._env, self._env.tasks.by_id.get(episode.task_id)
        told = episode.system or env.instructions
        said = episode.steps if self._run.config.train.reply_weight else episode.steps[:-1]
        learnt = said if self._thinks else ACT.rewrite(episode.question, said)
        direct = self._without_detours(episode)
        request = episode.model_copy(update={"steps": []})
        for share in _TRIES:
            changes = pool.draw(episode, share, chance)
            asking = Renaming(changes).episode(request)
            if asking.question != episode.question and question_key(asking.question, asking.history) in self._held_out:
                continue
            if task and self._is_live and can_run(env, task):
                copy = await replayed(direct, changes, told, env, task, self._run.config.agent)
            else:
                copy = renamed(episode, changes, told)
            if copy and stays_true(learnt, copy, changes):
                break
        else:
            copy = episode
        return self._without_unchecked_words(Renaming(other_ids(copy, told, chance)).episode(copy))

    def _without_unchecked_words(self, copy: Episode) -> Episode:
        """Words that are not learnt may still tell of the old values."""
        for step in () if self._thinks else copy.steps:
            step.thought = ""
        if not self._run.config.train.reply_weight and copy.steps and copy.steps[-1].tool == FINISH:
            copy.answer = copy.steps[-1].input = ""
        return copy

    def _without_detours(self, episode: Episode) -> Episode:
        """So that the student sees the right call where it has to make it."""
        needed: list[list[Step]] = []
        for turn in reversed(list(turns(episode.steps))):
            first, *beside = episode.steps[turn]
            # A whole turn is masked for one of its calls, and the others may have been needed.
            if beside or not self._is_detour(first, calls_again=bool(needed) and needed[-1][0].is_call):
                needed.append(episode.steps[turn])
        return episode.model_copy(update={"steps": list(chain(*reversed(needed)))})

    def _is_detour(self, step: Step, *, calls_again: bool) -> bool:
        """A masked call that did nothing. Unless another follows, its failure is the reason for the reply."""
        tool = find_tool(step.tool, self._env.tools)
        only_reads = tool and not (tool.keeps_state or tool.has_effects)
        failed = step.masked == REFUSED or (step.is_call and step.found_nothing(self._env.empty_results))
        is_needless = step.invalid or (failed and calls_again) or (step.masked == REPEATED and only_reads)
        return bool(step.masked and is_needless)

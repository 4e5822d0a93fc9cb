"""Making `train.swaps` copies of each kept episode, so that a student learns to copy values and not to recall them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from random import Random

from reactune.core.event_loop import run_to_end
from reactune.core.funnel import REFUSED, REPEATED
from reactune.core.records import FINISH, Episode, Key, Step, Task, turns
from reactune.core.text import counted, digest
from reactune.envs.safeguards import can_judge_turns, offered_names
from reactune.rollout.context import RunContext
from reactune.rollout.grading import grade_again
from reactune.stages.augment.joining import Joiner, stands_apart
from reactune.stages.augment.renaming import Renaming
from reactune.stages.augment.swapping import Swapper
from reactune.stages.augment.values import other_ids, said_by_user
from reactune.store.stage_records import StageRecord
from reactune.tools.tool import find_tool

_STAGE = "grow"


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
        """The new values, and the borrowed turns, come from the `known` episodes."""
        self._run, self._known, self._env, self._swapper = run, known, run.env, Swapper(run, known)
        is_first = not any(one.round for one in known)
        self._judged = [task for task in run.split.trainable if is_first and can_judge_turns(run.env, task)]

    @property
    def identity(self) -> str:
        config, env, swapper = self._run.config, self._env, self._swapper
        episodes = [one.model_dump(include={"question", "history", "steps", "kind"}) for one in self._known]
        world = env.identity, env.instructions, swapper.is_live, swapper.thinks
        settings = config.train.swaps, not config.train.reply_weight, config.seed
        return digest(episodes, sorted(swapper.held_out), world, *settings, *map(env.scoring.identity, self._judged))

    async def copies(self, episodes: Sequence[Episode]) -> list[Episode]:
        config, observer = self._run.config, self._run.observer
        worlds = await self._worlds_to_join_in(episodes)
        direct = {one.key: self._without_detours(one) for one in episodes if one.key in worlds}
        joiner = Joiner(direct.values(), worlds, self._swapper)
        total, copies, asks_anew, joined = config.train.swaps * len(episodes), [], 0, 0
        with observer.progress("copies", 0, total):
            for episode, count in zip(episodes, self._shares(episodes, total), strict=True):
                for number in range(1, count + 1):
                    chance, world = Random(digest(config.seed, episode.key, number)), worlds.get(episode.key)
                    copy = world and await joiner.copy(
                        direct[episode.key], world, offered_names(self._env, world), chance
                    )
                    copy = self._with_other_ids(copy or await self._swapped(episode, chance), chance)
                    copies.append(copy.model_copy(update={"swap": number}))
                    asks_anew += said_by_user(copy) != said_by_user(episode)
                    joined += copy.derived_from != episode.derived_from
                    observer.advance(len(copies), "")
        made = f"{counted(len(copies), 'copy')} of {counted(len(episodes), 'episode')}"
        borrowed = f" {joined:,} have turns of other tasks." if joined else ""
        observer.note(f"{made}, {asks_anew:,} with a new request.{borrowed}")
        return copies

    async def _worlds_to_join_in(self, episodes: Sequence[Episode]) -> dict[Key, Task]:
        """For each episode whose turns may be taken apart. None may, unless the scorer has a verdict on each turn."""
        judged = {task.id: task for task in self._judged if self._swapper.is_live}
        if not (sample := next((one for one in episodes if one.task_id in judged), None)):
            return {}
        await grade_again(graded := sample.model_copy(), judged[sample.task_id], self._env)
        if not graded.turn_success:
            if any(step.user_message for one in episodes for step in one.steps[:-1]):
                self._run.observer.note(
                    "The copies will join no turns, since the scorer judges only whole conversations. "
                    "Have it return a verdict for each message."
                )
            return {}
        tasks = {task.id: task for task in self._run.split.trainable if self._swapper.can_replay(task)}

        def world_of(episode: Episode) -> Task | None:
            """A conversation that was worked backwards has no task, and took place in that of one of its sources."""
            names = episode.derived_from if episode.source == "synthetic" else [episode.task_id]
            own = filter(None, map(tasks.get, names))
            return next((task for task in own if task.id == episode.task_id or _is_in(episode, task)), None)

        return {one.key: task for one in episodes if stands_apart(one) and (task := world_of(one))}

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

    async def _swapped(self, episode: Episode, chance: Random) -> Episode:
        task = self._env.tasks.by_id.get(episode.task_id)
        direct = self._without_detours(episode) if self._swapper.can_replay(task) else episode
        swapped = await self._swapper.swap(direct, task, chance)
        return swapped.copy if swapped else episode

    def _with_other_ids(self, copy: Episode, chance: Random) -> Episode:
        told = copy.system or self._env.instructions
        return self._without_unchecked_words(Renaming(other_ids(copy, told, chance)).episode(copy))

    def _without_unchecked_words(self, copy: Episode) -> Episode:
        """Words that are not learnt may still tell of the old values."""
        for step in () if self._swapper.thinks else copy.steps:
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
        only_reads = tool and (tool.name in self._env.reads or not (tool.keeps_state or tool.has_effects))
        failed = step.masked == REFUSED or (step.is_call and step.found_nothing(self._env.empty_results))
        is_needless = step.invalid or (failed and calls_again) or (step.masked == REPEATED and only_reads)
        return bool(step.masked and is_needless)


def _is_in(episode: Episode, task: Task) -> bool:
    return (episode.world, episode.system, episode.tools) == (task.world, task.system, task.tools)

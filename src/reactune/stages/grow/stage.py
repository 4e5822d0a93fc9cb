"""Making `train.swaps` copies of each kept episode, so that a student learns to copy values and not to recall them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

from reactune.core.event_loop import run_to_end
from reactune.core.records import Episode, Step
from reactune.core.text import counted, digest
from reactune.rollout.context import RunContext
from reactune.stages.filter.filters import REFUSED, REPEATED
from reactune.stages.grow.renaming import Renaming
from reactune.stages.grow.replaying import renamed, replayed
from reactune.stages.grow.values import Pool, other_ids
from reactune.store.folder import StageRecord
from reactune.tools.tool import find_tool

_STAGE = "grow"
# The share of an episode's values that each try swaps. With none, only its detours and ids change.
_TRIES = 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0


def grow(run: RunContext) -> None:
    """Each round, and its corrections, are grown apart, so that none changes what an earlier student learnt."""
    folder, swaps = run.folder, run.config.train.swaps
    if not swaps:
        return
    kept, done = list(folder.read(folder.kept)), folder.stage(_STAGE).settings if folder.grown.exists() else {}
    held_out = sorted(task.question_key for task in (*run.split.held_out, *run.split.validation))
    grown, made_from = list[Episode](), {}
    for lot in sorted({one.lot for one in kept}):
        own, known = [one for one in kept if one.lot == lot], [one for one in kept if not one.round or one.lot == lot]
        inputs = [one.model_dump(include={"question", "history", "steps", "kind"}) for one in known]
        made_from[str(lot)] = digest(inputs, held_out, swaps, run.config.seed, run.env.identity, run.env.instructions)
        if done.get(str(lot)) == made_from[str(lot)]:
            grown += (one for one in folder.read(folder.grown) if one.lot == lot)
        else:
            grown += run_to_end(_copies(own, known, run))
    if made_from != done:
        folder.record_stage(_STAGE, StageRecord())
        folder.write(folder.grown, grown)
        folder.record_stage(_STAGE, StageRecord(settings=made_from))


async def _copies(episodes: Sequence[Episode], known: Sequence[Episode], run: RunContext) -> list[Episode]:
    pool, copies, asks_anew = Pool(known), [], 0
    counts = list(_shares(episodes, known, run.config.train.swaps * len(episodes)))
    with run.observer.progress("copies", 0, sum(counts)):
        for episode, count in zip(episodes, counts, strict=True):
            for number in range(1, count + 1):
                copy = await _copy(episode, pool, Random(digest(run.config.seed, episode.key, number)), run)
                copies.append(copy.model_copy(update={"swap": number}))
                asks_anew += copy.question != episode.question
                run.observer.advance(len(copies), "")
    run.observer.note(
        f"{counted(len(copies), 'copy')} of {counted(len(episodes), 'episode')}, {asks_anew:,} with a new request."
    )
    return copies


def _shares(episodes: Sequence[Episode], known: Sequence[Episode], total: int) -> Iterator[int]:
    """More for a kind that has little text, as it is both short of examples and cheap to train on."""
    size: Counter[str] = Counter()
    for one in known:
        size[one.kind] += len(one.question) + sum(len(step.input_text + (step.observation or "")) for step in one.steps)
    weights, due = [1 / math.sqrt(size[one.kind] + 1) for one in episodes], 0.0
    scale = total / sum(weights)
    for weight in weights:
        before, due = due, due + weight * scale
        yield round(due) - round(before)


async def _copy(episode: Episode, pool: Pool, chance: Random, run: RunContext) -> Episode:
    env, task = run.env, run.env.tasks.by_id.get(episode.task_id)
    told, copy = episode.system or env.instructions, None
    is_live = getattr(run.config.env, "results", "live") == "live"
    direct = episode.model_copy(update={"steps": [step for step in episode.steps if not _is_detour(step, run)]})
    for share in _TRIES:
        changes = pool.draw(episode, share, chance)
        if changes and run.split.overlaps(_asking(Renaming(changes).episode(episode))):
            continue
        if task and is_live and env.can_run(task):
            copy = await replayed(direct, changes, told, env, task, run.config.agent)
        else:
            copy = renamed(episode, changes, told)
        if copy:
            break
    copy = copy or episode
    return Renaming(other_ids(copy, told, chance)).episode(copy)


def _asking(episode: Episode) -> str:
    return episode.model_copy(update={"redacted_from": None}).question_key


def _is_detour(step: Step, run: RunContext) -> bool:
    """A masked call that did nothing. Without it, the student sees the right call where it has to make it."""
    tool = find_tool(step.tool, run.env.tools)
    only_reads = tool and not (tool.keeps_state or tool.has_effects)
    did_nothing = step.masked == REFUSED or step.invalid or (step.is_call and run.env.found_nothing(step))
    return bool(step.masked and (did_nothing or (step.masked == REPEATED and only_reads)))

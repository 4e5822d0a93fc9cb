"""Running the filters in order, and saving what they kept, dropped and counted."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from reactune.config.schema import FilterConfig
from reactune.core.errors import InputError, ReactuneError, did_you_mean
from reactune.core.files import read_record, read_text, write_record, write_records
from reactune.core.funnel import Dropped, Funnel, FunnelStep
from reactune.core.records import Episode, Key, Step, cut_results, turns
from reactune.prompts.formats.base import Format
from reactune.rollout.agent import format_named
from reactune.rollout.context import RunContext
from reactune.rollout.policies.strategies import STRATEGIES
from reactune.stages.filter.filters import FILTERS, UNSCORED, Context, Drop
from reactune.staleness import FILTER, filter_inputs
from reactune.store.edits import (
    Edit,
    adopt_edits,
    episode_name,
    mark_as_written,
    read_edits,
    unfiltered,
    with_edits,
)
from reactune.store.folder import RunFolder
from reactune.store.stage_records import StageRecord

_BY_HAND = "by hand"


def apply_filters(
    stored: Sequence[Episode], context: Context, edits: dict[str, Edit] | None = None
) -> tuple[list[Episode], list[Dropped], Funnel]:
    episodes = with_edits(stored, edits or {})
    said = {one.key: edit for one in episodes if edits and (edit := edits.get(episode_name(one)))}
    corrected = {one.corrects for one in episodes} - {key for key, edit in said.items() if edit.action != "drop"}
    by_hand = [Drop(one, "dropped") for one in episodes if one.key in said and said[one.key].action == "drop"]
    by_hand += [Drop(one, "replaced by its correction") for one in episodes if one.key in corrected]

    def stands(name: str, drop: Drop) -> bool:
        """A person's word beats every filter but the one that keeps the evaluation honest."""
        edit = said.get(drop.episode.key)
        return not edit or name == "overlap" or (drop.step is not None and not edit.episode)

    # Episodes are stored in the order in which they ended, which differs from run to run.
    standing = sorted(map(_with_proven_steps, episodes), key=lambda episode: episode.key)
    dropped, steps, masks = [], [], []
    for name in ([_BY_HAND] if by_hand else []) + list(FILTERS):
        enabled, found = name == _BY_HAND or bool(getattr(context.settings, name)), by_hand
        if name != _BY_HAND:
            cohorts = _cohorts(standing) if enabled else []
            found = [drop for cohort in cohorts for drop in FILTERS[name](cohort, context) if stands(name, drop)]
        standing, drops, masked = _without(standing, found)
        reasons = dict(Counter(reason for _, reason in drops).most_common())
        steps.append(FunnelStep(filter=name, enabled=enabled, dropped=len(drops), left=len(standing), reasons=reasons))
        masks.append(masked)
        dropped += [
            Dropped(task_id=one.task_id, source=one.source, round=one.round, sample=one.sample, filter=name, reason=why)
            for one, why in drops
        ]
    # A later filter may have dropped the episode of a masked turn.
    for step, masked in zip(steps, masks, strict=True):
        step.masked = Counter(reason for episode in standing for reason in masked.get(episode.key, ()))
    funnel = Funnel(
        collected=len(episodes),
        steps=steps,
        kept=len(standing),
        collected_by_source=Counter(episode.counted_as for episode in episodes),
        kept_by_source=Counter(episode.counted_as for episode in standing),
        collected_by_kind=Counter(episode.kind for episode in episodes),
        kept_by_kind=Counter(episode.kind for episode in standing),
        turns=sum(not one.steps[turn.start].is_silence for one in standing for turn in turns(one.steps)),
        trained_turns=sum(len(_trained_turns(one.steps)) for one in standing),
        cut_results=sum(cut_results(one.steps, context.observation_chars) for one in standing),
    )
    return standing, dropped, funnel


def _with_proven_steps(episode: Episode) -> Episode:
    """A cascade's success is learnt whole. From the hand-overs alone, a student grows less sure of what it knew."""
    if not (episode.is_cascade and episode.success):
        return episode
    steps = [one.model_copy(update={"trained": True}) if one.author == "student" else one for one in episode.steps]
    return episode.model_copy(update={"steps": steps})


def _without(
    episodes: Sequence[Episode], found: Sequence[Drop]
) -> tuple[list[Episode], list[tuple[Episode, str]], dict[Key, list[str]]]:
    """Those that stand, those that are dropped with their reasons, and the reason of each turn that was masked."""
    by_episode: defaultdict[int, dict[int | None, str]] = defaultdict(dict)
    for drop in found:
        by_episode[id(drop.episode)].setdefault(drop.step, drop.reason)
    standing, drops, masked = [], [], {}
    for episode in episodes:
        reasons, steps, own = by_episode.get(id(episode), {}), list(episode.steps), []
        for turn in turns(steps) if reasons else ():
            reason = next(filter(None, map(reasons.get, range(turn.start, turn.stop))), None)
            if reason and all(step.trained for step in steps[turn]):
                steps[turn] = [step.model_copy(update={"trained": False, "masked": reason}) for step in steps[turn]]
                own.append(reason)
        if None in reasons or (own and not _trained_turns(steps)):
            drops.append((episode, reasons.get(None) or own[0]))
        else:
            standing.append(episode.model_copy(update={"steps": steps}) if own else episode)
            masked[episode.key] = own
    return standing, drops, masked


def _trained_turns(steps: Sequence[Step]) -> list[slice]:
    return [turn for turn in turns(steps) if all(step.in_loss for step in steps[turn])]


def _cohorts(episodes: Sequence[Episode]) -> list[list[Episode]]:
    """Each round, and its corrections, are filtered apart, so that none changes what an earlier student learnt."""
    cohorts: defaultdict[tuple[int, bool], list[Episode]] = defaultdict(list)
    for episode in episodes:
        cohorts[episode.cohort].append(episode)
    return list(cohorts.values())


def _settings(run: RunContext) -> FilterConfig:
    strategy = STRATEGIES.get(run.config.agent.strategy)
    if strategy and not all(method.uses_tools for method in strategy.methods):  # it is meant to answer from memory
        return run.config.filter.model_copy(update={"unsupported": False})
    return run.config.filter


def _form(run: RunContext) -> Format:
    return format_named(run.config.student.format or run.config.agent.format)


def _sound_reads(run: RunContext) -> frozenset[str]:
    """Through the environment, which refuses a mistyped name."""
    return run.env.reads if run.config.sound_reads else frozenset()


def _filtered(run: RunContext) -> tuple[list[Episode], list[Dropped], Funnel]:
    folder, episodes = run.folder, unfiltered(run.folder)
    described = read_text(folder.tool_schemas) if folder.tool_schemas.exists() else ""
    instructions = f"{run.env.instructions}\n{described}"
    limit = run.config.agent.max_observation_chars
    empty, reads = run.env.empty_results, _sound_reads(run)
    context = Context(_settings(run), run.split, episodes, instructions, limit, _form(run), empty, reads)
    return apply_filters(episodes, context, read_edits(folder))


def why_dropped(run: RunContext) -> dict[Key, str]:
    """The stored episodes that the filters would drop if they ran now, with the reasons. Nothing is written."""
    return {one.key: one.reason for one in _filtered(run)[1]}


def filter_folder(run: RunContext, *, force: bool = False) -> Funnel:
    """Without `force`, files made from these same inputs stay as they are."""
    folder = run.folder
    if not folder.episodes.exists():
        raise InputError(f"{folder.path} holds no episodes. Run `reactune collect` first.")
    adopt_edits(folder)
    inputs = filter_inputs(run, _settings(run), _form(run), _sound_reads(run))
    if not force and folder.kept.exists() and folder.funnel.exists() and folder.stage(FILTER).settings == inputs:
        return read_record(folder.funnel, Funnel)
    kept, dropped, funnel = _filtered(run)
    # After a crash from here on, the new file must not be taken for an edit of the old.
    folder.record_stage(FILTER, StageRecord())
    folder.kept_as_written.unlink(missing_ok=True)
    folder.write(folder.kept, kept)
    mark_as_written(folder, kept)
    write_records(folder.dropped, dropped)
    write_record(folder.funnel, funnel)
    folder.record_stage(FILTER, StageRecord(settings=inputs))
    return funnel


def check_some_kept(funnel: Funnel, folder: RunFolder) -> None:
    if not funnel.kept:
        reasons = "; ".join(f"{count}: {reason}" for reason, count in funnel.commonest_reasons()[:3])
        unscored = " Give them outcomes or a judge, or set filter.success=false." if UNSCORED in reasons else ""
        raise ReactuneError(
            f"Nothing to train on: 0 of {funnel.collected} episodes were kept ({reasons or 'none collected'}). "
            f"Read them with `reactune show {folder.path}`.{unscored}"
        )


def named_episodes(folder: RunFolder, names: Sequence[str]) -> list[Episode]:
    """Each name is a task's id, for all of its episodes, or `ID:SAMPLE`."""
    episodes, found = with_edits(unfiltered(folder), read_edits(folder)) if names else [], []
    for name in names:
        own = [one for one in episodes if one.task_id == name]
        if not (own := own or [one for one in episodes if f"{one.task_id}:{one.sample}" == name]):
            hint = did_you_mean(name, dict.fromkeys(one.task_id for one in episodes))
            raise InputError(f"{folder.path} has no episode {name!r}. {hint}")
        found += own
    return found

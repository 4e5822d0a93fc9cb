"""Running the filters in order, and saving what they kept, dropped and counted."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from reactune.config.fingerprints import shaping
from reactune.core.errors import InputError
from reactune.core.files import file_digest, read_record, read_text, write_record, write_records
from reactune.core.funnel import Dropped, Funnel, FunnelStep
from reactune.core.records import Episode, Step, turns
from reactune.core.text import digest
from reactune.policies.strategies import STRATEGIES
from reactune.rollout.context import RunContext
from reactune.stages.filter.filters import FILTERS, Context, Drop
from reactune.store.folder import StageRecord


def apply_filters(episodes: Sequence[Episode], context: Context) -> tuple[list[Episode], list[Dropped], Funnel]:
    # Episodes are stored in the order in which they ended, which differs from run to run.
    standing = sorted(episodes, key=lambda episode: episode.key)
    dropped, steps = [], []
    for name, find_drops in FILTERS.items():
        enabled = bool(getattr(context.settings, name))
        found = [drop for lot in _lots(standing) for drop in find_drops(lot, context)] if enabled else []
        standing, drops, masked = _without(standing, found)
        reasons = dict(Counter(reason for _, reason in drops).most_common())
        steps.append(
            FunnelStep(
                filter=name, enabled=enabled, dropped=len(drops), left=len(standing), reasons=reasons, masked=masked
            )
        )
        dropped += [
            Dropped(task_id=one.task_id, source=one.source, round=one.round, sample=one.sample, filter=name, reason=why)
            for one, why in drops
        ]
    funnel = Funnel(
        collected=len(episodes),
        steps=steps,
        kept=len(standing),
        collected_by_source=Counter(episode.source for episode in episodes),
        kept_by_source=Counter(episode.source for episode in standing),
        collected_by_kind=Counter(episode.kind for episode in episodes),
        kept_by_kind=Counter(episode.kind for episode in standing),
        turns=sum(not one.steps[turn.start].is_silence for one in standing for turn in turns(one.steps)),
        trained_turns=sum(len(_trained_turns(one.steps)) for one in standing),
    )
    return standing, dropped, funnel


def _without(
    episodes: Sequence[Episode], found: Sequence[Drop]
) -> tuple[list[Episode], list[tuple[Episode, str]], Counter[str]]:
    """Those that stand, those that are dropped with their reasons, and how many turns were masked for each reason."""
    by_episode: defaultdict[int, dict[int | None, str]] = defaultdict(dict)
    for drop in found:
        by_episode[id(drop.episode)].setdefault(drop.step, drop.reason)
    standing, drops, masked = [], [], Counter[str]()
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
            masked.update(own)
    return standing, drops, masked


def _trained_turns(steps: Sequence[Step]) -> list[slice]:
    return [turn for turn in turns(steps) if all(step.in_loss for step in steps[turn])]


def _lots(episodes: Sequence[Episode]) -> list[list[Episode]]:
    """Each round, and its corrections, are filtered apart, so that none changes what an earlier student learnt."""
    lots: defaultdict[tuple[int, bool], list[Episode]] = defaultdict(list)
    for episode in episodes:
        lots[episode.round, episode.is_correction].append(episode)
    return list(lots.values())


def filter_folder(run: RunContext, *, force: bool = False) -> Funnel:
    """Without `force`, files made from these same inputs stay as they are, with any edits made by hand."""
    config, folder, tasks = run.config, run.folder, run.split
    if not folder.episodes.exists():
        raise InputError(f"{folder.path} holds no episodes. Run `reactune collect` first.")
    shape = [
        [digest(task.model_dump()) for task in part] for part in (tasks.collect, tasks.held_out + tasks.validation)
    ]
    files = [path for path in (folder.episodes, folder.corrections) if path.exists()]
    settings = config.filter
    strategy = STRATEGIES.get(config.agent.strategy)
    if strategy and not all(method.uses_tools for method in strategy.methods):  # it is meant to answer from memory
        settings = settings.model_copy(update={"unsupported": False})
    inputs = {"episodes": " ".join(map(file_digest, files)), "tasks": digest(shape), **shaping("filter", settings)}
    limit, has_logs = config.agent.max_observation_chars, folder.imported_agent.exists()
    inputs |= {"max_observation_chars": limit} if has_logs else {}
    before = folder.stage("filter").settings if folder.kept.exists() and folder.funnel.exists() and not force else {}
    if inputs == {key: value for key, value in before.items() if key != "before practice"}:
        return read_record(folder.funnel, Funnel)
    episodes = [one for path in files for one in folder.read(path)]
    described = read_text(folder.tool_schemas) if folder.tool_schemas.exists() else ""
    told = f"{run.env.instructions}\n{described}"
    kept, dropped, funnel = apply_filters(episodes, Context(settings, tasks, episodes, told, limit))
    if config.practice.methods:
        inputs["before practice"] = digest([digest(one.model_dump()) for one in episodes if not one.round])
        if inputs == before | {"episodes": inputs["episodes"]}:
            as_edited = [one for one in folder.read(folder.kept) if not one.round]
            kept = as_edited + [one for one in kept if one.round]
    folder.record_stage("filter", StageRecord())
    folder.write(folder.kept, kept)
    write_records(folder.dropped, dropped)
    write_record(folder.funnel, funnel)
    folder.record_stage("filter", StageRecord(settings=inputs))
    return funnel

"""Running the filters in order, and saving what they kept, dropped and counted."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from reactune.config.fingerprints import shaping
from reactune.config.schema import FilterConfig
from reactune.core.errors import InputError
from reactune.core.files import file_digest, read_record, read_records, write_record, write_records
from reactune.core.funnel import Dropped, Funnel, FunnelStep
from reactune.core.records import Episode
from reactune.core.tasks import Tasks
from reactune.core.text import digest
from reactune.policies.strategies import STRATEGIES
from reactune.rollout.context import RunContext
from reactune.stages.filter.filters import FILTERS, Context
from reactune.store.folder import StageRecord
from reactune.store.ledger import read_episodes


def apply_filters(
    episodes: Sequence[Episode], tasks: Tasks, settings: FilterConfig
) -> tuple[list[Episode], list[Dropped], Funnel]:
    context = Context(settings, tasks, episodes)
    # Episodes are stored in the order in which they ended, which differs from run to run.
    standing = sorted(episodes, key=lambda episode: episode.key)
    dropped, steps = [], []
    for name, find_drops in FILTERS.items():
        enabled = bool(getattr(settings, name))
        drops = [drop for lot in _lots(standing) for drop in find_drops(lot, context)] if enabled else []
        gone = {id(episode) for episode, _ in drops}
        standing = [episode for episode in standing if id(episode) not in gone]
        reasons = dict(Counter(reason for _, reason in drops).most_common())
        steps.append(FunnelStep(filter=name, enabled=enabled, dropped=len(drops), left=len(standing), reasons=reasons))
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
    )
    return standing, dropped, funnel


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
    before = folder.stage("filter").settings if folder.kept.exists() and folder.funnel.exists() and not force else {}
    if inputs.items() <= before.items():
        return read_record(folder.funnel, Funnel)
    episodes = [one for path in files for one in read_episodes(path)]
    kept, dropped, funnel = apply_filters(episodes, tasks, settings)
    if config.practice.methods:
        inputs["before practice"] = digest([digest(one.model_dump()) for one in episodes if not one.round])
        if inputs == before | {"episodes": inputs["episodes"]}:
            as_edited = [one for one in read_records(folder.kept, Episode) if not one.round]
            kept = as_edited + [one for one in kept if one.round]
    folder.record_stage("filter", StageRecord())
    write_records(folder.kept, kept)
    write_records(folder.dropped, dropped)
    write_record(folder.funnel, funnel)
    folder.record_stage("filter", StageRecord(settings=inputs))
    return funnel

"""The episodes that one student learns from."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from reactune.config.schema import Config, VariantConfig
from reactune.core.errors import InputError
from reactune.core.records import FINISH, Episode, Key, Step
from reactune.core.text import digest
from reactune.envs.loading import open_small_talk
from reactune.store.folder import RunFolder


def check_sources(config: Config) -> None:
    settings = config.collect
    collected = {
        "guide": settings.guide,
        "teacher": settings.teacher_tasks != 0 or settings.new_tasks,
        "synthetic": settings.backwards,
    }
    for name, variant in config.variants.items():
        if not collected.get(variant.source or "", True):
            raise InputError(f"variants.{name}.source is {variant.source}, and this run collects no such episode")


def training_episodes(config: Config, folder: RunFolder, variant: str | None) -> Iterator[Episode]:
    """What it imitates first: the kept episodes of its source, and then small talk up to its share of the whole."""
    own, count = config.all_variants.get(variant or "", VariantConfig()), 0
    kept = (one for one in kept_episodes(config, folder) if not one.round and own.source in (None, one.source))
    for episode in _with_copies(some_of(kept, own.episodes, config.seed) if own.episodes else kept, config, folder):
        count += 1
        yield episode
    if share := config.chat.share if own.chat_share is None else own.chat_share:
        yield from _small_talk(config, round(count * share / (1 - share)))


def _with_copies(episodes: Iterable[Episode], config: Config, folder: RunFolder) -> Iterator[Episode]:
    """Where a copy has a turn of a task that the student is not to learn from, its episode takes its place."""
    sources, task_ids, owed = {}, set(), defaultdict[Key, list[int]](list)
    for episode in episodes:
        sources[episode.key] = episode.derived_from
        task_ids.add(episode.task_id)
        yield episode
    for copy in _as_learnt(folder.read(folder.grown), config) if config.train.swaps else ():
        if copy.key in sources and set(copy.derived_from).difference(sources[copy.key]) <= task_ids:
            yield copy
        elif copy.key in sources:
            owed[copy.key].append(copy.swap)
    for episode in kept_episodes(config, folder) if owed else ():
        yield from (episode.model_copy(update={"swap": number}) for number in owed.get(episode.key, ()))


def kept_episodes(config: Config, folder: RunFolder) -> Iterator[Episode]:
    return _as_learnt(folder.read(folder.kept), config)


def _as_learnt(episodes: Iterable[Episode], config: Config) -> Iterator[Episode]:
    for episode in episodes:
        for step in episode.steps if config.train.reasoning else ():
            # On one line, where nothing in it can be read as an action.
            step.thought = step.thought or " ".join(step.reasoning.split())
        if not config.train.reply_weight and episode.steps and episode.steps[-1].tool == FINISH:
            episode.steps[-1].input = ""
        yield episode


def _small_talk(config: Config, count: int) -> Iterator[Episode]:
    """Each is answered at once, with the reply that a person wrote."""
    tasks = open_small_talk(config).tasks.collect
    if len(tasks) < count:
        raise InputError(f"chat.share needs {count:,} exchanges, and there are only {len(tasks):,}")
    for task in tasks[:count]:
        reply = Step(thought="This needs no tool.", tool=FINISH, input=task.answers[0])
        yield Episode.of(task, source="import", steps=[reply], answer=task.answers[0], success=True)


def practice_episodes(config: Config, folder: RunFolder, number: int, *, own: bool, corrected: bool) -> list[Episode]:
    """What a round kept and, so that it is not forgotten, some of what came before. Empty if the round kept nothing."""
    kept = kept_episodes(config, folder)
    practised = [one for one in kept if 0 < one.round <= number and (corrected if one.is_correction else own)]
    practised = list(_with_copies(practised, config, folder))
    new = [one for one in practised if one.round == number]
    earlier = [*training_episodes(config, folder, None), *(one for one in practised if one.round < number)]
    return new + some_of(earlier, round(config.practice.replay * len(new)), (config.seed, number))


def some_of(episodes: Iterable[Episode], count: int, seed: object) -> list[Episode]:
    """A seeded sample, which holds every smaller one."""
    return sorted(episodes, key=lambda one: digest(seed, one.key, *([one.swap] if one.swap else [])))[:count]

"""The tasks and the episodes that one student learns from."""

from collections.abc import Iterable, Iterator

from reactune.config import Config, VariantConfig
from reactune.data.files import read_records
from reactune.data.folder import RunFolder
from reactune.data.records import Episode
from reactune.data.tasks import Tasks
from reactune.data.text import digest
from reactune.envs.base import Env
from reactune.envs.chat import small_talk_episodes
from reactune.errors import InputError


def split_tasks(config: Config, env: Env) -> Tasks:
    """With the validation tasks set apart, if the run has students to choose between."""
    practice = config.practice
    return env.tasks.with_validation(practice.validation_tasks, config.seed) if practice.methods else env.tasks


def check_sources(config: Config) -> None:
    collected = {"guide": config.collect.guide, "teacher": config.collect.teacher_tasks != 0}
    for name, variant in config.variants.items():
        if not collected.get(variant.source or "", True):
            raise InputError(f"variants.{name}.source is {variant.source}, and this run collects no such episode")


def lessons(config: Config, folder: RunFolder, variant: str | None) -> Iterator[Episode]:
    """What it imitates first: the kept episodes of its source, and then small talk up to its share of the whole."""
    own, count = config.all_variants.get(variant or "", VariantConfig()), 0
    kept = (one for one in read_records(folder.kept, Episode) if not one.round and own.source in (None, one.source))
    for episode in some_of(kept, own.episodes, config.seed) if own.episodes else kept:
        count += 1
        yield episode
    if share := config.chat.share if own.chat_share is None else own.chat_share:
        yield from small_talk_episodes(config.chat, config.seed, round(count * share / (1 - share)))


def further_lessons(config: Config, folder: RunFolder, number: int, *, own: bool, corrected: bool) -> list[Episode]:
    """What a round kept and, so that it is not forgotten, some of what came before. Empty if the round kept nothing."""
    kept = read_records(folder.kept, Episode)
    practised = [one for one in kept if 0 < one.round <= number and (corrected if one.is_correction else own)]
    new = [one for one in practised if one.round == number]
    earlier = [*lessons(config, folder, None), *(one for one in practised if one.round < number)]
    return new + some_of(earlier, round(config.practice.replay * len(new)), (config.seed, number))


def some_of(episodes: Iterable[Episode], count: int, seed: object) -> list[Episode]:
    """A seeded sample, which holds every smaller one."""
    return sorted(episodes, key=lambda one: digest(seed, one.key))[:count]

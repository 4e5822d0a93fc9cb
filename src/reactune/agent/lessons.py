"""The episodes that one student learns from."""

from collections.abc import Iterator

from reactune.config import Config
from reactune.data.files import read_records
from reactune.data.folder import RunFolder
from reactune.data.records import Episode
from reactune.envs.chat import small_talk_episodes
from reactune.errors import InputError


def check_sources(config: Config) -> None:
    collected = {"guide": config.collect.guide, "teacher": config.collect.teacher_tasks != 0}
    for name, variant in config.variants.items():
        if not collected.get(variant.source or "", True):
            raise InputError(f"variants.{name}.source is {variant.source}, and this run collects no such episode")


def _chat_share(config: Config, variant: str | None) -> float:
    own = config.variants.get(variant or "")
    return own.chat_share if own and own.chat_share is not None else config.chat.share


def lessons(config: Config, folder: RunFolder, variant: str | None) -> Iterator[Episode]:
    """The kept episodes of its source, and then small talk up to its share of the whole."""
    own, count = config.variants.get(variant or ""), 0
    for episode in read_records(folder.kept, Episode):
        if not (own and own.source) or episode.source == own.source:
            count += 1
            yield episode
    if share := _chat_share(config, variant):
        yield from small_talk_episodes(config.chat, config.seed, round(count * share / (1 - share)))

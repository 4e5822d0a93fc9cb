"""Copies that are shown fewer tools, in another order, so that a student reads its list and does not recall it.

A tool that is always listed and never called would be learnt as never right.
"""

from collections.abc import Sequence
from random import Random

from reactune.core.records import Episode
from reactune.core.text import digest
from reactune.tools.tool import Tool

_SHARE_KEPT = 0.25


def with_fewer_distractors(episode: Episode, known: Sequence[Tool], seed: int) -> Episode:
    """Only a copy that is offered a part of the `known` tools changes. A list that never varies needs no reading."""
    names = [one["function"]["name"] for one in episode.tools]
    if not (episode.swap and episode.calls and {tool.name for tool in known}.difference(names)):
        return episode
    chance, called = Random(digest(seed, episode.key, episode.swap)), {step.tool for step in episode.calls}
    offered = zip(names, episode.tools, strict=True)
    kept = [schema for name, schema in offered if name in called or chance.random() < _SHARE_KEPT]
    chance.shuffle(kept)
    return episode.model_copy(update={"tools": kept}) if kept else episode

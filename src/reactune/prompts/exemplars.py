"""Exemplars for a user who wrote none, drawn from the episodes that the student learns from."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import zip_longest

from reactune.core.records import Episode, Example


def draw(episodes: Sequence[Episode], count: int) -> list[Example]:
    """The shortest clean episode of each way of solving a task, the commonest ways first; then the next shortest."""
    ways: defaultdict[Hashable, dict[str, Episode]] = defaultdict(dict)
    for episode in sorted(episodes, key=lambda one: (sum(len(step.model_dump_json()) for step in one.steps), one.key)):
        is_clean = episode.answer and episode.success is not False and not any(step.fault for step in episode.steps)
        if is_clean and not episode.history:
            ways[episode.kind, *(step.tool for step in episode.steps)].setdefault(episode.question_key, episode)
    rounds = zip_longest(*(way.values() for way in sorted(ways.values(), key=len, reverse=True)))
    drawn = {one.question_key: one for episodes in rounds for one in episodes if one}
    return [
        Example(question=one.question, opening=one.opening, steps=one.steps) for one in list(drawn.values())[:count]
    ]

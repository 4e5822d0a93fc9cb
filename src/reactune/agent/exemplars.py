"""Exemplars for a user who wrote none, drawn from the episodes that the student learns from."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest

from reactune.config import Config
from reactune.data.files import read_records
from reactune.data.folder import RunFolder
from reactune.data.records import Episode, Example
from reactune.envs.base import Env


def few_shot_exemplars(
    config: Config, env: Env, folder: RunFolder, is_held_out: Callable[[Episode], bool] = lambda _: False
) -> Sequence[Example]:
    if env.exemplars:
        return env.exemplars
    kept = read_records(folder.kept, Episode, appended=True)
    return draw(
        [episode for episode in kept if not (episode.round or is_held_out(episode))], config.compare.drawn_exemplars
    )


def draw(episodes: Sequence[Episode], count: int) -> list[Example]:
    """The shortest clean episode of each way of solving a task, the commonest ways first; then the next shortest."""
    ways: defaultdict[Hashable, dict[str, Episode]] = defaultdict(dict)
    for episode in sorted(episodes, key=lambda one: (sum(len(step.model_dump_json()) for step in one.steps), one.key)):
        is_clean = episode.answer and episode.success is not False and not any(step.fault for step in episode.steps)
        if is_clean and not episode.history:
            ways[episode.kind, *(step.tool for step in episode.steps)].setdefault(episode.wording, episode)
    rounds = zip_longest(*(way.values() for way in sorted(ways.values(), key=len, reverse=True)))
    drawn = {one.wording: one for episodes in rounds for one in episodes if one}
    return [
        Example(question=one.question, opening=one.opening, steps=one.steps) for one in list(drawn.values())[:count]
    ]

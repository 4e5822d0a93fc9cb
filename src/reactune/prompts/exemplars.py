"""Exemplars for a user who wrote none, drawn from the episodes that the student learns from."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest

from reactune.core.records import Episode, Example, Step

# Whole conversations are long. This is about 3,000 tokens, which leaves a small model room for the task.
_MOST_CONVERSATION_CHARS = 10_000


def draw(episodes: Sequence[Episode], count: int, shown: Callable[[str], str] = str) -> list[Example]:
    """Clean episodes that show many ways of solving a task, in few tokens. `shown` shortens a result."""
    clean = [one for one in episodes if _is_clean(one)]
    drawn = _conversations([one for one in clean if one.is_conversation], count)
    drawn = _questions([one for one in clean if not one.is_conversation])[: count - len(drawn)] + drawn
    return [
        Example(question=one.question, opening=one.opening, steps=[_seen(step, shown) for step in one.steps])
        for one in drawn
    ]


def _is_clean(episode: Episode) -> bool:
    has_fault = any(step.fault or step.masked or not step.trained for step in episode.steps)
    has_an_end = episode.answer or episode.is_conversation
    follows_on = any(turn.role == "user" for turn in episode.history)
    is_whole = all(step.observation is not None for step in episode.calls)
    return bool(has_an_end) and is_whole and episode.success is not False and not (has_fault or follows_on)


def _seen(step: Step, shown: Callable[[str], str]) -> Step:
    return step.model_copy(update={"observation": step.observation and shown(step.observation)})


def _questions(episodes: Sequence[Episode]) -> list[Episode]:
    """The shortest of each way, the commonest ways first; then the next shortest."""
    ways: defaultdict[Hashable, dict[str, Episode]] = defaultdict(dict)
    for episode in sorted(episodes, key=lambda one: (sum(len(step.model_dump_json()) for step in one.steps), one.key)):
        ways[episode.kind, *(step.tool for step in episode.steps)].setdefault(episode.question_key, episode)
    rounds = zip_longest(*(way.values() for way in sorted(ways.values(), key=len, reverse=True)))
    return list({one.question_key: one for episodes in rounds for one in episodes if one}.values())


def _conversations(episodes: Sequence[Episode], count: int) -> list[Episode]:
    """Each next one shows, for its length, the most of the common calls that those before it do not."""
    worth = {tool: float(uses) for tool, uses in Counter(step.tool for one in episodes for step in one.calls).items()}
    left = {
        one.key: (one, sum(len(step.thought + step.input_text + (step.observation or "")) + 1 for step in one.steps))
        for one in episodes
    }
    drawn: list[Episode] = []
    room = _MOST_CONVERSATION_CHARS
    while len(drawn) < count and (fitting := [(one, size) for one, size in left.values() if size <= room]):
        best, size = max(
            fitting,
            key=lambda entry: (1 + sum(map(worth.__getitem__, {step.tool for step in entry[0].calls}))) / entry[1],
        )
        worth |= {step.tool: worth[step.tool] / 4 for step in best.calls}
        drawn.append(left.pop(best.key)[0])
        room -= size
    return drawn

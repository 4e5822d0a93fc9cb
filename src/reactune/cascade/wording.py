"""Whether a teacher's thoughts and replies are formulas, as its log shows."""

from collections.abc import Hashable, Iterable
from itertools import islice

from reactune.core.records import FINISH, Episode, turns
from reactune.rollout.policies.confidence import FreeWording
from reactune.scoring.seen import pieces

_EPISODES_READ = 1000
# One situation may have several formulas, such as one for each status of an order.
_LEAST_SHARE_ALIKE = 0.2


class _Pairs:
    """Compares each text with the last one that was written in the same situation."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[list[str], frozenset[str]]] = {}
        self._compared = self._alike = 0

    def add(self, situation: Hashable, text: str, given: frozenset[str]) -> None:
        words = [word for word in pieces(text) if word.isalpha()]
        if situation in self._last:
            other_words, other_given = self._last[situation]
            slots = given | other_given
            self._compared += 1
            self._alike += [one for one in words if one not in slots] == [
                one for one in other_words if one not in slots
            ]
        self._last[situation] = words, given

    @property
    def is_free(self) -> bool:
        return self._alike < _LEAST_SHARE_ALIKE * self._compared


def free_wording(log: Iterable[Episode]) -> FreeWording:
    """Two texts are one formula if they differ only in numbers, and in words that their conversations had given."""
    thoughts, replies = _Pairs(), _Pairs()
    for episode in islice(log, _EPISODES_READ):
        given, previous = set(pieces(f"{episode.question}\n{episode.opening or ''}")), None
        for turn in turns(episode.steps):
            step = episode.steps[turn.start]
            situation = episode.kind, previous, step.tool
            if step.in_loss and step.thought:
                thoughts.add(situation, step.thought, frozenset(given))
            if step.in_loss and step.tool == FINISH:
                replies.add(situation, step.input_text, frozenset(given))
            given.update(word for one in episode.steps[turn] for word in pieces(one.observation or ""))
            previous = step.tool
    return FreeWording(thoughts=thoughts.is_free, replies=replies.is_free)

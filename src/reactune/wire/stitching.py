"""A log of requests holds each conversation many times, a little longer each time. Only the longest is kept."""

from collections import Counter, defaultdict, deque
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass

from reactune.core.text import digest
from reactune.wire.logged import Logged


@dataclass(slots=True)
class _Request:
    length: int
    end: str
    score: float | None
    has_conversation_id: bool
    is_recorded_reply: bool


class _Waiting:
    """The requests that a longer one may continue: by where they end, and then by their last call's id."""

    def __init__(self) -> None:
        self._by_end: defaultdict[str, dict[str, deque[int]]] = defaultdict(dict)
        self._ever: Counter[tuple[str, str | None]] = Counter()

    def add(self, end: str, call_ids: Sequence[str], number: int) -> None:
        last = call_ids[-1] if call_ids else ""
        self._by_end[end].setdefault(last, deque()).append(number)
        self._ever.update([(end, last), (end, None)])

    def take(self, passed: Sequence[str], call_ids: Sequence[str]) -> tuple[int, bool] | None:
        """The longest beginning, and whether no other request could be meant. Of several, the first."""
        for end in filter(self._by_end.get, reversed(passed)):
            alike = self._by_end[end]
            own = next((name for name in reversed(call_ids) if self._ever[end, name]), None)
            # An app may send the calls back under ids of its own.
            if (name := next(iter(alike)) if own is None else own) in alike:
                number = alike[name].popleft()
                if not alike[name]:
                    del alike[name]
                return number, self._ever[end, own] == 1
        return None


def stitch(conversations: MutableMapping[int, Logged]) -> None:
    """Few are held at a time, so they may be on disk."""
    requests = {number: _outline(one) for number, one in conversations.items()}
    ends = {one.end for one in requests.values()}
    scores_of_longer: dict[str, float | None] = {}
    waiting = _Waiting()
    continued: set[int] = set()
    for number in sorted(requests, key=lambda number: requests[number].length):
        *passed, end = _trail(one := conversations[number])
        scores_of_longer |= dict.fromkeys(ends.intersection(passed), one.labels.score)
        # Two people may begin alike, so each request that has an id is continued by one other at most.
        if found := waiting.take(passed, one.call_ids):
            beginning, is_certain = found
            continued.add(beginning)
            _hand_on(conversations[beginning], one, with_ids=is_certain)
            conversations[number] = one
        if one.labels.other_ids:
            waiting.add(end, one.call_ids, number)
    for number, request in requests.items():
        # A request that was continued may still be a trial of its own, with its own outcome.
        is_beginning = request.end in scores_of_longer and not _stands_apart(request, scores_of_longer[request.end])
        if is_beginning or (number in continued and request.score is None):
            del conversations[number]


def _outline(logged: Logged) -> _Request:
    trail, labels = _trail(logged), logged.labels
    return _Request(
        len(trail), trail[-1], labels.score, bool(labels.conversation_id), bool(logged.requests and logged.reply)
    )


def _trail(logged: Logged) -> list[str]:
    """Thoughts play no part, as few apps send them back."""
    opening = digest(logged.labels.conversation_id, logged.labels.task_id, logged.system, logged.history)
    return logged.points(opening, with_thoughts=False)


def _stands_apart(request: _Request, score_of_longer: float | None) -> bool:
    """One trial may succeed by stopping where another goes on to fail."""
    did_better = score_of_longer is not None and (request.score or 0) > score_of_longer
    return not request.has_conversation_id and (request.is_recorded_reply or did_better)


def _hand_on(beginning: Logged, whole: Logged, *, with_ids: bool) -> None:
    """What only the earlier request knew. An id that may be another conversation's would bring that one's outcome."""
    for earlier, step in zip(beginning.steps, whole.steps, strict=False):
        step.thought, step.trained = step.thought or earlier.thought, step.trained and earlier.trained
        step.author, step.reasoning = step.author or earlier.author, step.reasoning or earlier.reasoning
    if with_ids:
        whole.labels.other_ids |= beginning.labels.other_ids
    whole.labels.group = beginning.labels.group or whole.labels.group  # a conversation that grows keeps its side
    whole.requests = [*beginning.requests, *whole.requests]
    whole.tools = whole.tools or beginning.tools

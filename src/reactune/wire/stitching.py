"""A log of requests holds each conversation many times, a little longer each time. Only the longest is kept."""

from collections import defaultdict
from collections.abc import MutableMapping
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


def stitch(conversations: MutableMapping[int, Logged]) -> None:
    """Few are held at a time, so they may be on disk."""
    requests = {number: _outline(one) for number, one in conversations.items()}
    ends = {one.end for one in requests.values()}
    scores_of_longer: dict[str, float | None] = {}
    waiting: defaultdict[str, list[int]] = defaultdict(list)
    continued: set[int] = set()
    for number in sorted(requests, key=lambda number: requests[number].length):
        *passed, end = _trail(one := conversations[number])
        scores_of_longer |= dict.fromkeys(ends.intersection(passed), one.labels.score)
        # Two people may begin alike, so each request that has an id is continued by one other at most.
        if earlier := next(filter(None, map(waiting.get, reversed(passed))), None):
            continued.add(beginning := earlier.pop())
            _hand_on(conversations[beginning], one)
            conversations[number] = one
        if one.labels.other_ids:
            waiting[end].append(number)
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


def _hand_on(beginning: Logged, whole: Logged) -> None:
    """What only the earlier request knew."""
    for earlier, step in zip(beginning.steps, whole.steps, strict=False):
        step.thought, step.trained = step.thought or earlier.thought, step.trained and earlier.trained
        step.author = step.author or earlier.author
    whole.labels.other_ids |= beginning.labels.other_ids
    whole.labels.group = beginning.labels.group or whole.labels.group  # a conversation that grows keeps its side
    whole.requests = [*beginning.requests, *whole.requests]
    whole.tools = whole.tools or beginning.tools

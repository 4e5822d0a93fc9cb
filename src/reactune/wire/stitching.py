"""A log of requests holds each conversation many times, a little longer each time. Only the longest is kept."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from reactune.core.text import digest
from reactune.wire.logged import Logged


def stitched(conversations: Sequence[Logged]) -> list[Logged]:
    trails = [(one, (one.labels.conversation_id, one.labels.task_id), _trail(one)) for one in conversations]
    longer: dict[object, Logged] = {}
    waiting: defaultdict[object, list[Logged]] = defaultdict(list)
    continued: set[int] = set()
    for one, ids, trail in sorted(trails, key=lambda entry: len(entry[2])):
        longer |= {(ids, point): one for point in trail[:-1]}
        # Two people may begin alike, so each request that has an id is continued by one other at most.
        if earlier := next(filter(None, (waiting.get((ids, point)) for point in reversed(trail[:-1]))), None):
            _hand_on(beginning := earlier.pop(), one)
            continued.add(id(beginning))
        if one.labels.other_ids:
            waiting[ids, trail[-1]].append(one)
    ends = ((one, longer.get((ids, trail[-1]))) for one, ids, trail in trails)
    # A request that was continued may still be a trial of its own, with its own outcome.
    return [
        one
        for one, whole in ends
        if not (id(one) in continued and one.labels.score is None) and _stands_apart(one, whole)
    ]


def _trail(logged: Logged) -> list[str]:
    """A name for each point that it has passed. Thoughts play no part, as few apps send them back."""
    said: list[object] = [logged.question]
    for step in logged.steps:
        said += [[step.tool, step.input, step.reply], *([] if step.observation is None else [step.observation])]
    return list(accumulate(said, digest, initial=digest(logged.system, logged.history)))[1:]


def _stands_apart(logged: Logged, longer: Logged | None) -> bool:
    """One trial may succeed by stopping where another goes on to fail."""
    if logged.requests and logged.reply and not logged.labels.conversation_id:
        return True
    if longer is None or logged.labels.conversation_id or longer.labels.score is None:
        return longer is None
    return (logged.labels.score or 0) > longer.labels.score


def _hand_on(beginning: Logged, whole: Logged) -> None:
    """What only the earlier request knew."""
    for earlier, step in zip(beginning.steps, whole.steps, strict=False):
        step.thought, step.trained = step.thought or earlier.thought, step.trained and earlier.trained
        step.author = step.author or earlier.author
    whole.labels.other_ids |= beginning.labels.other_ids
    whole.labels.group = beginning.labels.group or whole.labels.group  # a conversation that grows keeps its side
    whole.requests = [*beginning.requests, *whole.requests]
    whole.tools = whole.tools or beginning.tools

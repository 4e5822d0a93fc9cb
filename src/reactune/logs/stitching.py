"""A log of requests holds each conversation many times, a little longer each time. Only the longest is kept.

A conversation is known by its id, by the ids of its calls, and by its turns. Its system prompt may hold a clock, and so
only decides between requests that are otherwise the same.
"""

import re
from collections import defaultdict, deque
from collections.abc import MutableMapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from reactune.core.records import turns
from reactune.core.text import digest
from reactune.logs.logged import Logged
from reactune.logs.pieces import Join, join_pieces


@dataclass(slots=True)
class _Request:
    length: int
    end: str
    """The name of the point that it has reached."""
    asked_at: str
    """The point before that. A retry has the same."""
    follows: str
    """The point at which the request before it would have ended."""
    last_call_id: str
    system: str
    score: float | None
    has_conversation_id: bool
    is_recorded_reply: bool
    broke_off: bool


class _Beginnings:
    """The requests that a longer one may continue. Two people may begin alike, so each is continued once at most."""

    def __init__(self, requests: dict[int, _Request]) -> None:
        self._requests = requests
        self._by_end: defaultdict[str, list[int]] = defaultdict(list)
        for number, request in requests.items():
            self._by_end[request.end].append(number)
        self._queues: dict[str, dict[tuple[str | None, str | None], tuple[int, deque[int]]]] = {}
        self.continued: set[int] = set()

    def __contains__(self, end: str) -> bool:
        return end in self._by_end

    def find(self, passed: Sequence[str], longer: Logged) -> tuple[int, bool] | None:
        """The longest beginning, and whether no other could be meant. One not yet continued comes first."""
        fallback = None
        for end in reversed(passed):
            if end in self._by_end:
                number, is_certain = self._best(end, longer)
                if number not in self.continued:
                    return number, is_certain
                fallback = fallback or (number, is_certain)
        return fallback

    def _best(self, end: str, longer: Logged) -> tuple[int, bool]:
        numbers = self._by_end[end]
        if len(numbers) == 1:
            return numbers[0], True
        if end not in self._queues:
            self._queues[end] = self._by_marks(numbers)
        queues, system = self._queues[end], digest(longer.system)
        # An app may send the calls back under ids of its own.
        call_id = next((name for name in reversed(longer.call_ids) if (name, None) in queues), None)
        count, queue = queues.get((call_id, system)) or queues[call_id, None]
        while len(queue) > 1 and queue[0] in self.continued:
            queue.popleft()
        return queue[0], count == 1

    def _by_marks(self, numbers: list[int]) -> dict[tuple[str | None, str | None], tuple[int, deque[int]]]:
        """By the id of the last call and by the system prompt, where None stands for any."""
        queues: defaultdict[tuple[str | None, str | None], deque[int]] = defaultdict(deque)
        for number in numbers:
            request = self._requests[number]
            for call_id in request.last_call_id, None:
                for system in request.system, None:
                    queues[call_id, system].append(number)
        return {marks: (len(queue), queue) for marks, queue in queues.items()}


def stitch(conversations: MutableMapping[int, Logged]) -> None:
    """Few are held at a time, so they may be on disk."""
    requests = {number: _outline(one) for number, one in conversations.items()}
    for number in _retried(requests):
        del conversations[number], requests[number]
    beginnings = _Beginnings(requests)
    scores_of_longer: dict[str, float | None] = {}
    joins: dict[int, Join] = {}
    of_another_prompt: set[int] = set()
    for number in sorted(requests, key=lambda number: requests[number].length):
        one = conversations[number]
        passed = _trail(one)[:-1]
        scores_of_longer |= {point: one.labels.score for point in passed if point in beginnings}
        if not (found := beginnings.find(passed, one)):
            if join := Join.of_orphan(one):
                joins[number] = join
            continue
        earlier, is_certain = found
        beginning = conversations[earlier]
        if earlier in beginnings.continued:  # as when a user has a reply written again
            if is_certain:
                _keep_side(beginning, one)
        elif _can_stand_for(one, beginning):
            _hand_on(beginning, one, with_ids=is_certain)
            if earlier in joins:
                joins[number] = joins[earlier]
        else:
            of_another_prompt.add(earlier)
            if beginning.is_request:
                joins[number] = Join(inherited=len(beginning.steps), earlier=earlier)
        beginnings.continued.add(earlier)
        conversations[number] = one
    for number, request in requests.items():
        # A request that was continued may still be a trial of its own, with its own outcome.
        is_beginning = request.end in scores_of_longer and not _stands_apart(request, scores_of_longer[request.end])
        is_absorbed = is_beginning or (number in beginnings.continued and request.score is None)
        if is_absorbed and number not in of_another_prompt:
            del conversations[number]
    join_pieces(conversations, {number: join for number, join in joins.items() if number in conversations})


def _outline(logged: Logged) -> _Request:
    trail, last = ["", *_trail(logged)], logged.steps[-1]
    return _Request(
        length=len(trail),
        end=trail[-1],
        asked_at=trail[-2],
        follows=trail[-3],
        last_call_id=logged.call_ids[-1] if logged.call_ids else "",
        system=digest(logged.system),
        score=logged.labels.score,
        has_conversation_id=bool(logged.labels.conversation_id),
        is_recorded_reply=bool(logged.requests and logged.reply),
        broke_off=logged.is_request and not (last.trained or last.author or last.observation),
    )


def _trail(logged: Logged) -> list[str]:
    """A name for each point at which a request may end. Thoughts play no part, as few apps send them back."""
    said: list[object] = [logged.question]
    for turn in turns(logged.steps):
        steps = logged.steps[turn]
        said.append([[step.tool, step.input, step.reply] for step in steps])
        if any(step.observation is not None for step in steps):
            said.append([step.observation for step in steps])
    opening = digest(logged.labels.conversation_id, logged.labels.task_id, logged.history)
    return list(accumulate(said, digest, initial=opening))[1:]


def _retried(requests: dict[int, _Request]) -> list[int]:
    """The requests whose reply broke off, and which were sent again."""
    answered = {one.asked_at for one in requests.values() if not one.broke_off}
    followed = {one.follows for one in requests.values()}
    return [
        number
        for number, one in requests.items()
        if one.broke_off and one.asked_at in answered and one.end not in followed
    ]


def _stands_apart(request: _Request, score_of_longer: float | None) -> bool:
    """One trial may succeed by stopping where another goes on to fail."""
    did_better = score_of_longer is not None and (request.score or 0) > score_of_longer
    return not request.has_conversation_id and (request.is_recorded_reply or did_better)


def _can_stand_for(longer: Logged, beginning: Logged) -> bool:
    """Whether the beginning's turns can be learnt under the longer one's prompt. After a handoff, they cannot."""
    if len({longer.labels.agent, beginning.labels.agent} - {""}) > 1:
        return False
    withdrawn = beginning.tool_names - longer.tool_names if longer.tools else set()
    if any(step.tool in withdrawn for step in beginning.steps):
        return False
    if longer.system == beginning.system:
        return True
    first, second = (set(re.findall(r"[^\W\d]+", one.system)) for one in (beginning, longer))
    return 2 * len(first & second) >= max(len(first), len(second))


def _keep_side(beginning: Logged, longer: Logged) -> None:
    if beginning.is_request:
        longer.first_system = beginning.first_system or beginning.system
        longer.labels.group = beginning.labels.group or longer.labels.group


def _hand_on(beginning: Logged, whole: Logged, *, with_ids: bool) -> None:
    """What only the earlier request knew. An id that may be another conversation's would bring that one's outcome."""
    # Some datasets have a record for each turn, in which the turns before it are only context.
    *_, last = turns(beginning.steps)
    is_context = not any(step.trained for step in whole.steps[: last.stop])
    if is_context and not beginning.is_request and beginning.labels.score == whole.labels.score:
        for step in whole.steps[: last.stop]:
            step.trained = True
    for earlier, step in zip(beginning.steps, whole.steps, strict=False):
        step.thought, step.reasoning = step.thought or earlier.thought, step.reasoning or earlier.reasoning
        step.author, step.fault = step.author or earlier.author, step.fault or earlier.fault
        step.trained, step.charge = step.trained and earlier.trained, step.charge or earlier.charge
    if with_ids:
        whole.labels.other_ids |= beginning.labels.other_ids
    _keep_side(beginning, whole)
    whole.requests = [*beginning.requests, *whole.requests]
    whole.absorbed = [*beginning.absorbed, beginning.name]
    whole.tools = whole.tools or beginning.tools

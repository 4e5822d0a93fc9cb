"""A conversation that no one request holds: its app forgot the oldest turns, or handed it to another agent.

It stays in pieces, so that each turn is learnt from what its author was shown. A piece repeats turns of the one before
it, which are only its context. All the pieces have one task, and so one side of the split.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from functools import reduce

from reactune.core.records import turns
from reactune.core.tasks import safer_side
from reactune.core.text import digest
from reactune.logs.logged import Logged

_NEAREST_TRIED = 8


@dataclass(frozen=True, slots=True)
class Join:
    """Where a piece goes on from another."""

    inherited: int
    """How many of its steps it repeats."""
    earlier: int | None = None
    """The piece before it, where that is known."""
    mark: str = ""
    """Otherwise, what that piece ends with."""

    @classmethod
    def of_orphan(cls, logged: Logged) -> "Join | None":
        """For a request that begins with no other. Any turns before its last were written in some other context."""
        *_, last = turns(logged.steps)
        if not (last.start and (logged.is_request or logged.labels.conversation_id)):
            return None
        return cls(last.start, mark=_mark(logged, last.start, _last_call_id(logged, last.start)))


def join_pieces(conversations: MutableMapping[int, Logged], joins: dict[int, Join]) -> None:
    following = {join.earlier: number for number, join in joins.items() if join.earlier is not None}
    _add_matches(following, conversations, joins)
    for first in following.keys() - following.values():
        chain = [first]
        while chain[-1] in following:
            chain.append(following[chain[-1]])
        _make_one(chain, conversations, joins)


def _add_matches(following: dict[int, int], conversations: MutableMapping[int, Logged], joins: dict[int, Join]) -> None:
    """For each piece with a mark, the nearest in the log that ends with it."""
    wanted = {join.mark for join in joins.values() if join.mark}
    ending_with: defaultdict[str, list[int]] = defaultdict(list)
    for number in sorted(conversations) if wanted else ():
        one = conversations[number]
        # The app may have forgotten the last call too.
        for call_id in {"", _last_call_id(one, len(one.steps))}:
            if (mark := _mark(one, len(one.steps), call_id)) in wanted:
                ending_with[mark].append(number)
    for number, join in sorted(joins.items()):
        for earlier in _nearest(ending_with[join.mark], number):
            if earlier not in following and _goes_on(conversations[number], join.inherited, conversations[earlier]):
                following[earlier] = number
                break


def _last_call_id(logged: Logged, end: int) -> str:
    calls = sum(step.is_call for step in logged.steps[:end])
    return logged.call_ids[calls - 1] if 0 < calls <= len(logged.call_ids) else ""


def _mark(logged: Logged, end: int, call_id: str) -> str:
    """A name for the step before `end`, which does not depend on how much is remembered."""
    *before, step = logged.steps[:end]
    asked = next((one.user_message for one in reversed(before) if one.user_message), logged.question)
    return digest(logged.labels.conversation_id, logged.labels.task_id, call_id, asked, step.tool, step.input)


def _nearest(numbers: Sequence[int], own: int) -> Iterator[int]:
    place = bisect(numbers, own)
    before, after = numbers[max(0, place - _NEAREST_TRIED) : place], numbers[place : place + _NEAREST_TRIED]
    return (number for number in (*reversed(before), *after) if number != own)


def _goes_on(later: Logged, inherited: int, earlier: Logged) -> bool:
    """Many conversations end with the same thanks. Without an id, every turn that it repeats must be there."""
    if later.labels.conversation_id or _last_call_id(later, inherited):
        return True
    return {step.call for step in later.steps[:inherited]} <= {step.call for step in earlier.steps}


def _make_one(chain: list[int], conversations: MutableMapping[int, Logged], joins: dict[int, Join]) -> None:
    labels = [conversations[number].labels for number in chain]
    ids = {name for one in labels for name in one.other_ids}
    split = reduce(safer_side, (one.split for one in labels))
    for number in chain:
        piece = conversations[number]
        piece.labels.other_ids, piece.labels.split, piece.labels.group = ids, split, labels[0].group
        if piece.labels.score is None:
            piece.labels.score, piece.labels.outcome_key = labels[-1].score, labels[-1].outcome_key
        if number != chain[0]:
            piece.first_piece, piece.inherited = chain[0], joins[number].inherited
            for step in piece.steps[: piece.inherited]:
                step.trained = False
        piece.has_ended = piece.has_ended or number != chain[-1]
        conversations[number] = piece

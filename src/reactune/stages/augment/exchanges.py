"""One message of a user's with what followed it, and what its calls took from the conversation before."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from reactune.core.records import FINISH, Episode, Step, exchanges, last_exchange
from reactune.core.text import from_literal, leaves
from reactune.scoring.seen import Seen, by_value, pieces, stems
from reactune.stages.augment.identifiers import identifiers
from reactune.stages.augment.prose import own_words
from reactune.stages.augment.renaming import Renaming
from reactune.stages.augment.values import SHORTEST_WORD, is_hinted_at

_CAPITAL = re.compile(r"(?=[A-Z])")

Record = list[tuple[str, str]]
"""A call's arguments and results, each with its name."""


@dataclass(frozen=True)
class Exchange:
    alone: Episode
    """The message as a question, with the calls and the reply that followed it."""
    earlier: Episode
    """The conversation before it."""

    @cached_property
    def tools(self) -> set[str]:
        return {str(step.tool) for step in self.alone.calls}

    def renamed(self, changes: Mapping[str, str]) -> "Exchange":
        """A value that the message only hints at stays, since the hint cannot be changed with it."""
        changes = {old: new for old, new in changes.items() if not is_hinted_at(old, self.alone.question)}
        return Exchange(*map(Renaming(changes).episode, (self.alone, self.earlier)))

    def references(self, now: Episode, last_job: Sequence[Step]) -> dict[str, str] | None:
        """For each id that it took from earlier, the one that stands there now. None if it would not fit there.

        `last_job` has the calls for the last thing that was asked, which may be only the end of a message.
        """
        changes, seen = {}, _seen(now)
        if not seen.words.issuperset(self._recalled):
            return None
        for step, value in self._taken_from_earlier:
            if not (source := _last_record(self.earlier.calls, value=value)):
                if not seen.has(value):
                    return None
                continue
            name = next(name for name, one in source if one == value)
            latest = _last_record(last_job if self.leans_on_the_last else now.calls, name=name)
            before, after = _under(name, _last_record(self.earlier.calls, name=name)), _under(name, latest)
            # "The ticket about the parcel" is not just any ticket.
            if not _words(latest).issuperset(_words(source) & self._words):
                return None
            if before == [value] and len(after) == 1 and value.lower() in identifiers(step):
                changes[value] = after[0]
            elif before != after or not seen.has(value):  # it may be hinted at, as "San Francisco" hints at SFO
                return None
            # "That booking" was just made, and is not one that a list happened to show.
            if _origin(self.earlier.calls, value) != _origin(now.calls, changes.get(value, value)):
                return None
        return {old: new for old, new in changes.items() if old != new}

    @cached_property
    def leans_on_the_last(self) -> bool:
        """Whether only the turn before says what it is about. One word of its calls, as in "Cancel it", is too few."""
        names = [*self.tools, *(name for step in self.alone.calls for name, _ in leaves(step.input))]
        is_clear = len(stems(self.alone.question) & stems(_CAPITAL.sub(" ", " ".join(names)))) > 1
        last = _last_calls(self.earlier)
        return not is_clear and any(_last_record(last, value=value) for _, value in self._taken_from_earlier)

    @cached_property
    def _taken_from_earlier(self) -> list[tuple[Step, str]]:
        own, earlier, found = _seen(self.alone.before(0)), _seen(self.earlier), []
        for step in self.alone.calls:
            values = (_spelt(value) for _, value in leaves(step.input) if not isinstance(value, bool))
            was_used = (one for one in values if earlier.has(one) or _last_record(self.earlier.calls, value=one))
            found += [(step, value) for value in was_used if not own.has(value)]
            own.add_results([step])
        return found

    @cached_property
    def _words(self) -> set[str]:
        """The user's and the agent's."""
        return {*pieces(self.alone.question), *pieces("\n".join(own_words(self.alone.steps)))}

    @cached_property
    def _recalled(self) -> set[str]:
        """What the agent's words have only from earlier calls."""
        earlier = {word for step in self.earlier.calls for word in _words(_record(step))}
        return (self._words & earlier) - _seen(self.alone).words


def right_exchanges(episode: Episode) -> Iterator[Exchange]:
    """Those that end in a reply that is learnt."""
    earlier = unbegun(episode)
    for said, part in zip([episode.question, *episode.user_messages], exchanges(episode.steps), strict=True):
        if (steps := episode.steps[part]) and steps[-1].tool == FINISH:
            steps[-1] = steps[-1].model_copy(update={"observation": None})
            alone = episode.model_copy(update={"question": said, "steps": steps})
            if steps[-1].in_loss:
                yield Exchange(alone, earlier)
            earlier = followed_by(earlier, alone)


def unbegun(episode: Episode) -> Episode:
    return episode.model_copy(update={"question": "", "steps": [], "success": None, "turn_success": []})


def followed_by(conversation: Episode, exchange: Episode, *, in_one_message: bool = False) -> Episode:
    """With `in_one_message`, the user's last message asks for both, and there is one reply."""
    question, steps, added = conversation.question, list(conversation.steps), list(exchange.steps)
    if not steps:
        question = exchange.question
    elif not in_one_message:
        steps[-1] = steps[-1].model_copy(update={"observation": exchange.question})
    else:
        reply = f"{steps.pop().input_text} {added[-1].input_text}".strip()
        added[-1] = added[-1].model_copy(update={"input": reply})
        if places := [place for place, step in enumerate(steps) if step.user_message]:
            last = steps[places[-1]]
            steps[places[-1]] = last.model_copy(update={"observation": f"{last.observation} {exchange.question}"})
        else:
            question = f"{question} {exchange.question}"
    return conversation.model_copy(update={"question": question, "steps": steps + added, "answer": added[-1].input})


def _spelt(value: object) -> str:
    return by_value(str(value)) if isinstance(value, float) else str(value)


def _seen(episode: Episode) -> Seen:
    seen = Seen(episode.model_copy(update={"tools": []}), "")
    seen.add_results(episode.steps)
    return seen


def _record(step: Step) -> Record:
    return [(name, _spelt(one)) for name, one in leaves([step.input, from_literal(step.observation or "")])]


def _last_record(calls: Sequence[Step], *, name: str | None = None, value: str | None = None) -> Record:
    """Of the last call that went through, and has a field of that name or with that value."""
    records = (_record(step) for step in reversed(calls) if not step.refused)
    return next((one for one in records if any(name == field or value == text for field, text in one)), [])


def _origin(calls: Sequence[Step], value: str) -> str | None:
    """The tool that first gave the value. None if it was an argument before that, as what the user says is."""
    for step in calls:
        if any(_spelt(one) == value for _, one in leaves(step.input)):
            return None
        if any(one == value for _, one in _record(step)):
            return step.tool
    return None


def _last_calls(episode: Episode) -> list[Step]:
    return [step for step in episode.steps[last_exchange(episode.steps)] if step.is_call]


def _under(name: str, record: Record) -> list[str]:
    return list(dict.fromkeys(value for field, value in record if field == name))


def _words(record: Record) -> set[str]:
    """Without figures, which are checked as values, and short words, which any text has."""
    found = (word for _, value in record for word in pieces(value) if word.isalpha())
    return {word for word in found if len(word) >= SHORTEST_WORD or not word.isascii()}

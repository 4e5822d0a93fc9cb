"""One message of a user's with what followed it, and what its calls took from the conversation before."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from reactune.core.records import FINISH, Episode, Step, exchanges
from reactune.core.text import from_literal, leaves
from reactune.scoring.seen import Seen, by_value
from reactune.stages.augment.identifiers import identifiers
from reactune.stages.augment.renaming import Renaming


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
        return Exchange(*map(Renaming(changes).episode, (self.alone, self.earlier)))

    def references(self, now: Episode) -> dict[str, str] | None:
        """For each id that it took from earlier, the one that stands there now. None if another value is missing."""
        changes, seen = {}, _seen(now)
        for step, value in self._taken_from_earlier:
            if (name := _last_field_with(value, self.earlier)) is None:
                if not seen.has(value):
                    return None
            elif (before := _last_values(name, self.earlier)) != (after := _last_values(name, now)):
                # Any other value may be hinted at, as "San Francisco" hints at SFO.
                if not (len(before) == len(after) == 1 and value.lower() in identifiers(step)):
                    return None
                changes[value] = after[0]
        return changes

    @cached_property
    def _taken_from_earlier(self) -> list[tuple[Step, str]]:
        own, earlier, found = _seen(self.alone.before(0)), _seen(self.earlier), []
        for step in self.alone.calls:
            values = (_spelt(value) for _, value in leaves(step.input) if not isinstance(value, bool))
            was_used = (one for one in values if earlier.has(one) or _last_field_with(one, self.earlier) is not None)
            found += [(step, value) for value in was_used if not own.has(value)]
            own.add_results([step])
        return found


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
    return episode.model_copy(update={"question": "", "steps": [], "turn_success": []})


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


def _latest_fields(episode: Episode) -> Iterator[list[tuple[str, str]]]:
    """The arguments and results of each call that went through, from the last to the first."""
    for step in (step for step in reversed(episode.calls) if not step.refused):
        yield [(name, _spelt(one)) for name, one in leaves([step.input, from_literal(step.observation or "")])]


def _last_field_with(value: str, episode: Episode) -> str | None:
    return next((name for fields in _latest_fields(episode) for name, one in fields if one == value), None)


def _last_values(name: str, episode: Episode) -> list[str]:
    found = ([one for field, one in fields if field == name] for fields in _latest_fields(episode))
    return list(dict.fromkeys(next(filter(None, found), [])))

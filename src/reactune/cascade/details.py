"""The names and amounts of one conversation, which a student may have learnt by heart from another."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import regex

from reactune.core.records import Episode, Step
from reactune.core.text import folded, from_literal, leaves
from reactune.scoring.copying import MOST_WORDS_IN_A_VALUE
from reactune.scoring.seen import NUMBER, Seen, by_value, pieces, written

# A capital that does not open a sentence, a line or an item of a list.
_NAME = regex.compile(r"(?<=[\p{L},] [*_\"']{0,3})\p{Lu}\p{Ll}[\p{L}\p{M}]*+")
_PRICE = regex.compile(rf"(?<=\p{{Sc}} ?){NUMBER.pattern}|(?<![0-9.,]){NUMBER.pattern}(?= ?\p{{Sc}})")
_ONE_DIGIT = r"[0-9](?![.,]?[0-9])"
_ITEM_NUMBER = r"(?<=^ {0,8})[0-9]++\. "
# No part of a code or a time.
_FIGURE = regex.compile(rf"(?<![a-z0-9_:.,])(?!{_ONE_DIGIT}|{_ITEM_NUMBER}){NUMBER.pattern}(?!:[0-9])", regex.M)
_WITH_UNIT = regex.compile(rf"(?<![a-z0-9_:.,])({NUMBER.pattern}) (\p{{L}}++)")


class Details:
    """A name is a value or a proper noun of the log, unless the agent writes it unprompted in several tasks."""

    def __init__(self, log: Iterable[Episode], instructions: str) -> None:
        self._names: set[tuple[str, ...]] = set()
        self._units: set[str] = set()
        """The words that follow the figures in its replies, such as "euros"."""
        unprompted: defaultdict[object, set[str]] = defaultdict(set)
        for episode in log:
            seen, question = Seen(episode, instructions), episode.question_key
            self._learn_names(episode.question)
            for step in episode.steps:
                text = f"{step.thought}\n{written(step)}"
                for word in set(pieces(text)) - seen.words:
                    unprompted[word].add(question)
                for setting in _numeric_arguments(step):
                    unprompted[setting].update([] if seen.has(setting[-1]) else [question])
                self._learn_names(f"{text}\n{step.observation or ''}")
                if step.is_call:
                    self._learn_values([step.input, from_literal(step.observation or "")])
                else:
                    self._units.update(
                        unit for figure, unit in _WITH_UNIT.findall(folded(written(step))) if len(figure) > 1
                    )
                seen.add_results([step])
        self._own = {word for word, questions in unprompted.items() if len(questions) > 1}

    def _learn_names(self, text: str) -> None:
        self._names.update(tuple(pieces(name)) for name in _NAME.findall(text))

    def _learn_values(self, data: object) -> None:
        for _, value in leaves(data):
            words = pieces(value) if isinstance(value, str) else []
            if len(words) <= MOST_WORDS_IN_A_VALUE and any(map(str.isalpha, words)):
                self._names.add(tuple(words))

    def unseen(self, steps: Sequence[Step], seen: Seen) -> str | None:
        """The first name or amount of a turn that its conversation never gave."""
        for step in steps:
            for detail in (*self._unseen_names(step, seen), *self._amounts(step)):
                if not seen.has(detail):
                    return detail
        return None

    def _unseen_names(self, step: Step, seen: Seen) -> Iterator[str]:
        words = pieces(f"{step.thought}\n{written(step)}")
        # Code has capitals too, so in a call only the names that the log knows count.
        capitalised = set() if step.is_call else set(pieces(" ".join(_NAME.findall(step.input_text))))
        for place, word in enumerate(words):
            if word in seen.words or word in self._own:
                continue
            starts = range(max(0, place + 1 - MOST_WORDS_IN_A_VALUE), place + 1)
            spans = (
                words[start:end] for start in starts for end in range(place + 1, start + MOST_WORDS_IN_A_VALUE + 1)
            )
            if word in capitalised or any(tuple(span) in self._names for span in spans):
                yield word

    def _amounts(self, step: Step) -> Iterator[str]:
        """Even a sum of what was given counts, as a small model's arithmetic is not to be trusted."""
        text = folded(written(step))
        yield from _PRICE.findall(text)
        if step.is_call:
            yield from (setting[-1] for setting in _numeric_arguments(step) if setting not in self._own)
        else:
            yield from _FIGURE.findall(text)
            yield from (figure for figure, unit in _WITH_UNIT.findall(text) if unit in self._units)


def _numeric_arguments(step: Step) -> Iterator[tuple[str | None, str, str]]:
    for name, value in leaves(step.input if step.is_call else None):
        if _FIGURE.fullmatch(str(value)):
            yield step.tool, name, by_value(str(value))

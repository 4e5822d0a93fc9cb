"""What a conversation has given so far, and whether a value stands in it."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import regex

from reactune.core.records import Episode, Step
from reactune.core.text import LETTER, SYLLABLE, folded, leaves

ADDRESS = re.compile(r"(?<![\w.+-])[.+-]*+(\w[\w.+-]*+@[a-z0-9-]++(?:\.[a-z0-9-]++)*\.[a-z]{2,})", re.ASCII)
NUMBER = re.compile(r"(?:[0-9]{1,3}(?:,[0-9]{3})++(?![0-9])|[0-9]++)(?:\.[0-9]++)?")
_STEM = 4
_ASCII_WORD = re.compile(r"[a-z0-9]+")
_WORD = regex.compile(rf"{SYLLABLE}|{LETTER}+")
_ESCAPE = re.compile(r"\\u(?![dD][89a-fA-F])([0-9a-fA-F]{4})|\\[nrt]")


def pieces(text: str) -> list[str]:
    """Its runs of letters and digits, in lower case: `Mia_Li.3` has three."""
    plain = folded(text)
    return (_ASCII_WORD if plain.isascii() else _WORD).findall(plain.replace("_", " "))


def stems(text: str) -> set[str]:
    """How its longer words begin, so that "cancel" meets "cancellation"."""
    return {word[:_STEM] for word in pieces(text) if len(word) >= _STEM}


def by_value(number: str) -> str:
    """One spelling for 1,250.00 and 1250."""
    digits = number.replace(",", "")
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def written(step: Step) -> str:
    """The values of a call, or the words of a reply."""
    return "\n".join(str(value) for _, value in leaves(step.input))


class _Index(NamedTuple):
    phrases: str
    words: frozenset[str]
    numbers: frozenset[str]
    addresses: frozenset[str]


def _index(text: str) -> _Index:
    if "\\" in text:  # a result is often JSON, in which "\nbob" is bob
        text += "\n" + _ESCAPE.sub(lambda found: chr(int(found[1], 16)) if found[1] else " ", text)
    plain = folded(text)
    words, numbers = pieces(text), set(NUMBER.findall(plain))
    # A comma may as well part two cells of a table.
    numbers |= {part for number in numbers if "," in number for part in number.split(",")}
    addresses = ADDRESS.findall(plain) if "@" in text else ()
    return _Index(f" {' '.join(words)} ", frozenset(words), frozenset(map(by_value, numbers)), frozenset(addresses))


_prompt_index = lru_cache(maxsize=16)(_index)  # the same few open every conversation


class Seen:
    def __init__(self, episode: Episode, instructions: str) -> None:
        """Holds what came before the episode's first step."""
        self.words: set[str] = set()
        self._phrases: list[str] = []
        self._numbers: set[str] = set()
        self._addresses: set[str] = set()
        for prompt in instructions, episode.system, json.dumps(episode.tools, ensure_ascii=False):
            self._take(_prompt_index(prompt))
        for text in *(turn.content for turn in episode.history), episode.question, episode.opening:
            self.add(text)

    def add(self, text: str | None) -> None:
        if text:
            self._take(_index(text))

    def add_results(self, steps: Sequence[Step]) -> None:
        """What the tools, or the user, said to these steps."""
        for step in steps:
            if not (step.fault or step.refused):
                self.add(step.observation)
                continue
            # An error may list the right values. It often quotes the wrong ones too, and those do not count.
            said, own = _index(step.observation or ""), _index(written(step) or step.reply or "")
            news = said.words - own.words, said.numbers - own.numbers, said.addresses - own.addresses
            self._take(_Index(said.phrases, *news))

    def has(self, value: str) -> bool:
        """Whether it stands whole, whatever its case and punctuation. Plain words may stand apart."""
        if ADDRESS.fullmatch(plain := folded(value)):
            return plain in self._addresses
        if NUMBER.fullmatch(value):
            return by_value(value) in self._numbers
        words = pieces(value)
        if not self.words.issuperset(words):
            return False
        return len(words) < 2 or all(map(str.isalpha, words)) or self.stands(value)

    def stands(self, value: str) -> bool:
        """Whether its words stand together, in this order."""
        phrase = f" {' '.join(pieces(value))} "
        return any(phrase in text for text in reversed(self._phrases))

    def _take(self, index: _Index) -> None:
        self._phrases.append(index.phrases)
        self.words |= index.words
        self._numbers |= index.numbers
        self._addresses |= index.addresses

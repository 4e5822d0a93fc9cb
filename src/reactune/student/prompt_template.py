"""What the system prompts of a log have in common: text that never varied, with slots where it did."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby

from pydantic import BaseModel

from reactune.core.text import common_length, digest

# A date with its time is one token. In scripts that have no spaces, each character is.
_TOKEN = re.compile(r"\d++(?:[-:./ T]\d++)++|[^\W\u2e80-\U0010ffff]++|.", re.DOTALL)
_SENTENCE_END = re.compile(r"\n|(?<=[.!?]) |(?<=。)")
_MOST_LAYOUTS = 8
_MOST_VERSIONS = 8
_WORDS_OF_A_VALUE = 8
_ALIGNMENT_DEPTH = 4

Tokens = Sequence[str]


class Slot(BaseModel):
    """It takes no more than it held in the log, so a rule that is added beside a value does not pass for one."""

    words: int
    lines: int
    versions: list[str] = []
    """Where the log shows a few wordings of a passage and not a value, the digests of those. No other fits."""

    @classmethod
    def learn(cls, values: Counter[str]) -> "Slot":
        words = max(map(_count_words, values))
        is_passage = "" in values or words > _WORDS_OF_A_VALUE
        has_versions = is_passage and len(values) <= min(_MOST_VERSIONS, values.total() / 2)
        versions = sorted(map(digest, values)) if has_versions else []
        return cls(words=words, lines=max(value.count("\n") for value in values), versions=versions)

    def fits(self, value: str) -> bool:
        if self.versions:
            return digest(value) in self.versions
        return value.count("\n") <= self.lines and _count_words(value) <= self.words


class Layout(BaseModel):
    fixed: list[str]
    slots: list[Slot]
    """One between each two fixed parts."""

    @classmethod
    def learn(cls, prompts: Mapping[str, int], tokens: Mapping[str, Tokens]) -> "Layout":
        fixed = [""]
        for is_slot, run in groupby(_align([tokens[prompt] for prompt in prompts]), lambda token: token is None):
            if is_slot:
                fixed.append("")
            else:
                fixed[-1] = "".join(filter(None, run))
        layout, values = cls(fixed=fixed, slots=[]), [Counter[str]() for _ in fixed[1:]]
        for prompt, times in prompts.items():
            for seen, value in zip(values, layout.values(prompt) or (), strict=True):
                seen[value] += times
        layout.slots = list(map(Slot.learn, values))
        return layout

    def values(self, prompt: str) -> list[str] | None:
        """What stands between the fixed parts. None unless the prompt has them all."""
        if len(self.fixed) == 1:
            return [] if prompt == self.fixed[0] else None
        first, *middle, last = self.fixed
        start, end, values = len(first), len(prompt) - len(last), []
        if start > end or not (prompt.startswith(first) and prompt.endswith(last)):
            return None
        for part in middle:
            found = prompt.find(part, start, end)
            if found < 0:
                return None
            values.append(prompt[start:found])
            start = found + len(part)
        return [*values, prompt[start:end]]

    def fits(self, prompt: str) -> bool:
        values = self.values(prompt)
        return values is not None and all(map(Slot.fits, self.slots, values))


class PromptTemplate(BaseModel):
    layouts: list[Layout]
    """The commonest first. A log has several where some of its prompts are quite unlike the others."""

    @classmethod
    def learn(cls, prompts: Iterable[str]) -> "PromptTemplate":
        """From the prompt of each conversation, repeats included."""
        times = Counter(prompt.strip() for prompt in prompts)
        of_line = cache(lambda line: list(map(sys.intern, _TOKEN.findall(line))))
        tokens = {one: [token for line in one.splitlines(keepends=True) for token in of_line(line)] for one in times}
        families = [Counter({prompt: times[prompt] for prompt in family}) for family in _families(tokens)]
        families.sort(key=Counter.total, reverse=True)
        return cls(layouts=[Layout.learn(family, tokens) for family in families])

    def fits(self, prompt: str) -> bool:
        """Whether it differs from the logged prompts only as they did from each other."""
        return any(layout.fits(prompt.strip()) for layout in self.layouts)

    def has_fixed_parts(self, prompt: str) -> bool:
        """Whatever stands in its slots."""
        return any(layout.values(prompt.strip()) is not None for layout in self.layouts)

    def varying(self, prompt: str) -> str:
        """The sentences that hold a slot, one a line. All of a prompt that lacks the commonest layout's fixed parts."""
        values = self.layouts[0].values(prompt.strip()) if self.layouts else None
        if values is None:
            return prompt
        fixed, shown = self.layouts[0].fixed, []
        for number, part in enumerate(fixed):
            follows_slot, precedes_slot = number > 0, number < len(values)
            # The last sentence may be a heading, with the slot on the next line.
            sentences = _SENTENCE_END.split(part.rstrip())
            if follows_slot and precedes_slot and len(sentences) == 1:
                shown.append(part)
            else:
                if follows_slot:
                    shown.append(sentences[0] + "\n")
                if precedes_slot:
                    shown.append(sentences[-1] + part[len(part.rstrip()) :])
            if precedes_slot:
                shown.append(values[number])
        return "".join(shown).strip()


def _count_words(text: str) -> int:
    return sum(not token.isspace() for token in _TOKEN.findall(text))


def _triples(tokens: Tokens) -> Iterator[tuple[str, str, str]]:
    """Each token with its neighbours."""
    return zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False)


def _families(tokens: Mapping[str, Tokens]) -> Iterator[list[str]]:
    """Prompts that are alike. Without this, one stray prompt would make a slot of everything."""
    left = list(tokens)
    for _ in range(_MOST_LAYOUTS - 1):
        if len(left) < 2:
            break
        counts = Counter(triple for prompt in left for triple in set(_triples(tokens[prompt])))
        # Squared, so that a short fixed part outweighs a long document that a few prompts quote.
        weights = {triple: count**2 for triple, count in counts.items()}
        typical = max(left, key=lambda prompt: _weight(tokens[prompt], weights))
        core = {triple: weights[triple] for triple in _triples(tokens[typical])}
        least = sum(core.values()) / 2
        family = dict.fromkeys(prompt for prompt in left if _weight(tokens[prompt], core) >= least)
        yield list(family)
        left = [prompt for prompt in left if prompt not in family]
    if left:
        yield left


def _weight(tokens: Tokens, weights: Mapping[tuple[str, str, str], int]) -> int:
    return sum(weights.get(triple, 0) for triple in set(_triples(tokens)))


def _align(texts: Sequence[Tokens], depth: int = _ALIGNMENT_DEPTH) -> list[str | None]:
    """The tokens that all have in the same order, with None wherever they differ. It works as a patience diff does."""
    opening = _common_start(texts)
    rests = [text[len(opening) :] for text in texts]
    if not any(rests):
        return list(opening)
    closing = _common_start([rest[::-1] for rest in rests])[::-1]
    middles = [rest[: len(rest) - len(closing)] for rest in rests]
    anchors = _anchors(middles) if depth else []
    if not anchors:
        return [*opening, None, *closing]
    aligned: list[str | None] = list(opening)
    before: Sequence[int] = [-1] * len(middles)
    for places in [*anchors, list(map(len, middles))]:
        gaps = [middle[start + 1 : end] for middle, start, end in zip(middles, before, places, strict=True)]
        aligned += _align(gaps, depth - 1) if any(gaps) else []
        aligned += middles[0][places[0] : places[0] + 1]
        before = places
    return [*aligned, *closing]


def _common_start(texts: Sequence[Tokens]) -> Tokens:
    return texts[0][: min(common_length(texts[0], text) for text in texts)]


def _anchors(texts: Sequence[Tokens]) -> list[list[int]]:
    """For each token that stands once in every text between the same neighbours, its place in each."""
    places: dict[tuple[str, str, str], list[int]] = {triple: [] for triple in _triples(texts[0])}
    for text in texts:
        counts = Counter(_triples(text))
        places = {triple: found for triple, found in places.items() if counts[triple] == 1}
        for place, triple in enumerate(_triples(text)):
            if triple in places:
                places[triple].append(place)
    in_order: list[list[int]] = []
    for found in places.values():
        if not in_order or all(place > last for place, last in zip(found, in_order[-1], strict=True)):
            in_order.append(found)
    return in_order

"""The order of the rows: random, but with those that open alike in one batch, where their opening is computed once."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from reactune.core.text import common_length
from reactune.student.rows import Row

# A shorter one saves too little to be worth batches that are less mixed.
_LEAST_OPENING = 256


def opening_key(input_ids: Sequence[int], opening: int) -> int | None:
    return hash(tuple(input_ids[:opening])) if opening >= _LEAST_OPENING else None


def shared_tokens(sample: Sequence[Row], groups: Sequence[int], batch_size: int) -> float:
    """How many tokens open every row of a batch, on average. `groups` counts the rows of each system prompt."""
    common = min(min(row.opening, common_length(sample[0].input_ids, row.input_ids)) for row in sample)
    opening = fmean(row.opening if row.opening >= _LEAST_OPENING else common for row in sample)
    alike = sum(rows - rows % batch_size for rows in groups) / max(1, sum(groups))
    return common + alike * (opening - common)


@dataclass(frozen=True)
class OpeningSampler:
    keys: Sequence[Hashable]
    """By row. Those with None go with any others."""
    batch_size: int
    """Over all ranks, so that their number does not change what is learnt."""
    seed: int
    steps_done: Callable[[], int]
    """It tells the epoch. `set_epoch` does not reach a sampler on a rank that has resumed."""

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[int]:
        size = self.batch_size
        epoch = self.steps_done() // math.ceil(len(self) / size)
        chance = random.Random(f"{self.seed} {epoch}")
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for number in chance.sample(range(len(self)), len(self)):
            groups[self.keys[number]].append(number)
        alike, mixed = list[int](), groups.pop(None, [])
        for group in groups.values():
            alike += group[len(group) % size :]
            mixed += group[: len(group) % size]
        chance.shuffle(mixed)
        order = alike + mixed
        whole = len(order) - len(order) % size
        for start in chance.sample(range(0, whole, size), whole // size):
            yield from order[start : start + size]
        yield from order[whole:]

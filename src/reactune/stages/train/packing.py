"""A batch as forward passes: its rows end to end with no padding, after the tokens that open all of them.

Each token sees just what comes before it in its own row or branch, so the loss and the gradients are those of the
separate rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from reactune.core.text import common_length
from reactune.student.rows import IGNORED, Row


@dataclass(frozen=True)
class Block:
    """A run of tokens, each of which sees those before it."""

    length: int
    earlier: list[tuple[int, int]]
    """The blocks that it follows, each with how many of its tokens it sees. Block 0 is the opening."""


@dataclass
class Pass:
    """The tokens of one forward pass. Its blocks are numbered from 1, unless it holds the opening."""

    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    targets: list[int] = field(default_factory=list)
    """The token that each one is trained to predict, or `IGNORED`."""
    blocks: list[Block] = field(default_factory=list)

    def add(self, ids: list[int], targets: list[int], earlier: list[tuple[int, int]]) -> None:
        start = sum(count for _, count in earlier)
        self.ids += ids
        self.positions += range(start, start + len(ids))
        self.targets += targets
        self.blocks.append(Block(len(ids), [(block, count) for block, count in earlier if count]))


def pack(rows: Sequence[Row], enough: int, room: int) -> list[Pass]:
    """One pass or, for a larger batch, a pass over the opening and then others that attend to it.

    A pass takes rows up to `enough` tokens, or as far as they and the opening fit in `room`, and at least one. The
    targets stay in the order of the rows' labels.
    """
    shared = _opening_length(rows)
    most, sizes = min(enough, room - shared), [len(row.labels) - shared for row in rows]
    is_one_pass = len(rows) == 1 or sum(sizes) <= most
    passes = [Pass()]
    passes[0].add(rows[0].input_ids[:shared], [IGNORED] * shared, [])
    for row, size in zip(rows, sizes, strict=True):
        if not is_one_pass and (len(passes) == 1 or len(passes[-1].ids) + size > most):
            passes.append(Pass())
        _add_row(passes[-1], row, shared, number=len(passes[-1].blocks) + (0 if is_one_pass else 1))
    return passes


def _opening_length(rows: Sequence[Row]) -> int:
    """It stops short of any token that predicts a label, so it has no loss of its own. A lone row has none."""
    if len(rows) == 1:
        return 0

    def before_its_loss(row: Row) -> int:
        return next((place for place in range(1, row.trunk) if row.labels[place] != IGNORED), row.trunk - 1) - 1

    return max(0, min(min(common_length(rows[0].input_ids, row.input_ids), before_its_loss(row)) for row in rows))


def _add_row(target: Pass, row: Row, shared: int, number: int) -> None:
    """Its trunk becomes the block of that number. The last token of a trunk or branch is predicted, and never read."""
    start = row.trunk
    target.add(row.input_ids[shared : start - 1], row.labels[shared + 1 : start], [(0, shared)])
    for follows, length in row.branches:
        end = start + length
        earlier = [(0, min(follows, shared)), (number, max(0, follows - shared))]
        target.add(row.input_ids[start : end - 1], row.labels[start + 1 : end], earlier)
        start = end

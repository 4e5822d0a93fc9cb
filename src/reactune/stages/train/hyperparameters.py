"""The training settings that follow from the model, the rows and the machine. docs/students.md gives the reasons."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from reactune.config.schema import ModelConfig, TrainConfig
from reactune.stages.train import ranks
from reactune.student.rows import Row

_SMALL_MODEL, _SMALL_MODEL_RATE, _LOWEST_RATE = 135e6, 1e-3, 1e-4
_UPDATES_PER_EPOCH, _LARGEST_BATCH = 128, 16
PASSES, _FEWEST_UPDATES, _MOST_EPOCHS = 3, 100, 8
ROWS_IN_ALL_EPOCHS = 30_000
_REPLIES_BESIDE_CALLS, _LOWEST_REPLY_WEIGHT = 0.25, 0.1


@dataclass
class RowSizes:
    rows: int = 0
    tokens: int = 0
    longest: int = 0
    call_tokens: int = 0
    reply_tokens: int = 0

    @classmethod
    def of(cls, rows: Iterable[Row]) -> "RowSizes":
        sizes = cls()
        for row in rows:
            sizes.add(row)
        return sizes

    def times(self, factor: float) -> "RowSizes":
        """From a sample to the whole."""
        sums = {name: math.ceil(count * factor) for name, count in vars(self).items() if name != "longest"}
        return RowSizes(longest=self.longest, **sums)

    def add(self, row: Row) -> None:
        self.rows += 1
        self.tokens += len(row.labels)
        self.longest = max(self.longest, len(row.labels))
        self.reply_tokens += sum(row.in_reply)
        self.call_tokens += row.in_reply.count(False)


def derive(settings: TrainConfig, model: ModelConfig, sizes: RowSizes, *, is_logged: bool) -> TrainConfig:
    """`settings`, with a value for each one that depends on the rows. It raises if they cannot fit in memory."""
    from reactune.models.weights import count_parameters
    from reactune.stages.train.memory_plan import plan_memory

    settings = settings.with_derived({"batch_size": _batch_size(sizes.rows)})
    settings = plan_memory(settings, model, sizes.longest)
    return settings.with_derived(
        {
            "learning_rate": learning_rate(count_parameters(str(model.model), model.revision), settings.method),
            "epochs": _epochs(sizes.rows, settings),
            "reply_weight": _reply_weight(sizes) if is_logged else 1.0,
        }
    )


def learning_rate(parameters: int, method: str) -> float:
    """It falls with the square root of the model's size, and has one significant digit."""
    rate = min(_SMALL_MODEL_RATE, max(_LOWEST_RATE, _SMALL_MODEL_RATE * math.sqrt(_SMALL_MODEL / parameters)))
    return float(f"{rate / 10 if method == 'full' else rate:.0e}")


def _batch_size(rows: int) -> int:
    size = min(_LARGEST_BATCH, 1 << int(math.log2(max(1, rows / _UPDATES_PER_EPOCH))))
    return ranks.world_size() * math.ceil(size / ranks.world_size())


def _epochs(rows: int, settings: TrainConfig) -> float:
    # A copy with other values is one more pass over its episode.
    passes = min(PASSES / (1 + settings.swaps), ROWS_IN_ALL_EPOCHS / rows)
    for_enough_updates = math.ceil(_FEWEST_UPDATES / math.ceil(rows / settings.batch_size))
    return float(max(1, int(passes), min(for_enough_updates, _MOST_EPOCHS)))


def _reply_weight(sizes: RowSizes) -> float:
    if not sizes.reply_tokens:
        return 1.0
    weight = round(_REPLIES_BESIDE_CALLS * sizes.call_tokens / sizes.reply_tokens, 1)
    return min(1.0, max(_LOWEST_REPLY_WEIGHT, weight))

"""One of several processes that share a stage's tasks."""

import os
import re
from dataclasses import dataclass

from reactune.core.errors import InputError
from reactune.core.text import digest

MAX_SHARDS = 10_000


@dataclass(frozen=True, order=True)
class Shard:
    number: int = 1
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Shard":
        if text is None:
            return cls()
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not (match and 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS):
            raise InputError(f"{text!r} is no shard. Write 3/16 for the third of 16, of {MAX_SHARDS:,} at most.")
        return cls(int(match[1]), int(match[2]))

    def has(self, task_id: str) -> bool:
        """By the id alone, so that a task stays in its shard when others are added."""
        return self.count == 1 or int(digest("shard", task_id), 16) % self.count == self.number - 1

    def part_of(self, total: int) -> int:
        """The parts of all the shards add up to `total`."""
        return total // self.count + (self.number <= total % self.count)

    def __str__(self) -> str:
        return f"{self.number}/{self.count}"


def slurm_shard() -> str | None:
    """This task's place in a Slurm job array, wherever the array's numbers start."""
    try:
        own, first, last, step, count = (
            int(os.environ[f"SLURM_ARRAY_TASK_{name}"]) for name in ("ID", "MIN", "MAX", "STEP", "COUNT")
        )
    except KeyError:
        return None
    if first + (count - 1) * step != last:
        raise InputError("The job array's numbers are not evenly spaced. Give --shard I/N.")
    return f"{(own - first) // step + 1}/{count}"

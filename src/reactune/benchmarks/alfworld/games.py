"""ALFWorld's game files, as tasks."""

import re
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from reactune.benchmarks.files import benchmark_files, unpacked
from reactune.core.errors import InputError
from reactune.core.files import read_record
from reactune.core.records import Task
from reactune.core.tasks import taking_turns
from reactune.core.text import digest

DOWNLOADS = {"games.zip": "https://github.com/alfworld/alfworld/releases/download/0.4.0/json_2.1.2_tw-pddl.zip"}
# By the start of a game's folder name. The kinds have the names of the paper's prompts.
KINDS = {
    "pick_and_place_simple": "put",
    "pick_clean_then_place_in_recep": "clean",
    "pick_heat_then_place_in_recep": "heat",
    "pick_cool_then_place_in_recep": "cool",
    "look_at_obj_in_light": "examine",
    "pick_two_obj_and_place": "puttwo",
}
OLDER_PUT, NEWER_PUT = "put {} in/on {}", "move {} to {}"


class _Game(BaseModel):
    grammar: str
    solvable: bool = True


class Games:
    def __init__(self, folder: Path | None) -> None:
        found = benchmark_files("alfworld", folder, DOWNLOADS).need("json_2.1.1", "games.tar.xz")
        self.root = found if found.is_dir() else unpacked(found) / "json_2.1.1"

    def tasks(self, split: str, seed: int, *, in_turns: bool = False) -> Iterator[Task]:
        """In a seeded order. With `in_turns`, one of each kind, then a second of each, and so on."""
        paths = sorted(self._paths(split), key=lambda path: digest(seed, path.parts[-3:]))
        for path in taking_turns(paths, _kind) if in_turns else paths:
            game = read_record(path, _Game)
            if not (goal := re.search(r'Your task is to: ([^"]+)', game.grammar)):
                raise InputError(f"{path}: its grammar states no task")
            if game.solvable:
                name = path.parent.relative_to(self.root).as_posix()
                put = NEWER_PUT if "move {o} to {r}" in game.grammar else OLDER_PUT
                kind = _kind(path)
                yield Task(id=name, question=goal[1], world=name, kind=kind, extractive=False, metadata={"put": put})

    def file(self, task: Task) -> Path:
        return self.root / task.world / "game.tw-pddl"

    def _paths(self, split: str) -> list[Path]:
        paths = (self.root / split).glob("*/*/game.tw-pddl")
        # The benchmark leaves out the games with sliced things.
        usable = [one for one in paths if one.parts[-3].partition("-")[0] in KINDS and "Sliced" not in one.parts[-3]]
        if not usable:
            raise InputError(f"{self.root / split} holds no game.tw-pddl")
        return usable


def room_of(task: Task) -> str:
    """The number that ends the name of its folder."""
    return Path(task.world).parent.name.rpartition("-")[2]


def _kind(game: Path) -> str:
    return KINDS[game.parts[-3].partition("-")[0]]

"""Where shards write, and how their work comes back into the run.

No two processes append to one file, which a network file system would garble. A shard has a folder of its own, laid
out as a run's, that starts with a copy of the episodes of its tasks.
"""

import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from reactune.core.errors import ReactuneError
from reactune.core.events import Observer
from reactune.core.files import numbered_lines, write_text
from reactune.core.records import Episode
from reactune.core.text import counted
from reactune.store.folder import RunFolder
from reactune.store.shard import Shard

_NAME = re.compile(r"(collect|compare)-([0-9]+)-of-([0-9]+)")
_MOST_NAMED = 8


class ShardFolder(RunFolder):
    def __init__(self, run: RunFolder, stage_name: str, shard: Shard) -> None:
        super().__init__(run.shards / f"{stage_name}-{shard.number}-of-{shard.count}")
        self.run, self.stage_name, self.shard = run, stage_name, shard
        self.finished = self.path / "finished"
        self.imported_tasks, self.imported_agent, self.kept = run.imported_tasks, run.imported_agent, run.kept
        self.shared = run.shared
        if stage_name == "compare":
            self.episodes = run.episodes

    @property
    def whole(self) -> RunFolder:
        return self.run

    def student(self, variant: str | None) -> Path:
        return self.run.student(variant)

    @property
    def busy_message(self) -> str:
        return f"Shard {self.shard} of {self.stage_name} is still running in {self.run.path}. Wait for it."

    def ledgers(self, folder: RunFolder) -> list[Path]:
        """Relative to the folder."""
        paths = [folder.episodes] if self.stage_name == "collect" else folder.evaluations.glob("*.jsonl")
        return [path.relative_to(folder.path) for path in paths]

    def begin(self) -> None:
        self.finished.unlink(missing_ok=True)
        for name in self.ledgers(self.run):
            if not (self.path / name).exists():
                episodes = self.read(self.run.path / name)
                self.write(self.path / name, (one for one in episodes if self.shard.has(one.task_id)))
        for ours, theirs in (self.effects, self.run.effects), (self.tool_results, self.run.tool_results):
            if not ours.exists():
                _add_lines(ours, [theirs])


def shard_folders(run: RunFolder) -> list[ShardFolder]:
    names = filter(None, (_NAME.fullmatch(path.name) for path in run.shards.glob("*")))
    folders = [ShardFolder(run, name[1], Shard(int(name[2]), int(name[3]))) for name in names]
    return sorted(folders, key=lambda folder: folder.shard)


def missing_shards(folders: Sequence[ShardFolder], stage_name: str) -> str | None:
    """Which have not run to their end, in words."""
    begun = [folder for folder in folders if folder.stage_name == stage_name]
    count = begun[0].shard.count if begun else 0
    finished = {folder.shard.number for folder in begun if folder.finished.exists()}
    if not (missing := [f"{number}/{count}" for number in range(1, count + 1) if number not in finished]):
        return None
    more = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
    named = ", ".join(missing[:_MOST_NAMED]) + more
    subject = f"Shard {named} of {stage_name} is" if len(missing) == 1 else f"Shards {named} of {stage_name} are"
    return f"{subject} missing or unfinished."


def check_idle(folders: Sequence[ShardFolder]) -> None:
    for folder in folders:
        with folder.locked():
            pass


def merge(run: RunFolder, folders: Sequence[ShardFolder]) -> None:
    """Move their work into the run, whose lock the caller holds. After a crash, it can be done again."""
    check_idle(folders)
    holders: defaultdict[Path, list[ShardFolder]] = defaultdict(list)
    for folder in folders:
        for name in folder.ledgers(folder):
            holders[name].append(folder)
    for name, shards in holders.items():
        _merge_ledger(run, name, shards)
    _add_lines(run.errors, [folder.errors for folder in folders])
    _add_lines(run.effects, [folder.effects for folder in folders])
    _add_lines(run.tool_results, [folder.tool_results for folder in folders])
    _add_lines(run.spending, [folder.spending for folder in folders], repeats=True)
    _add_seconds(run, folders)
    for folder in folders:
        shutil.rmtree(folder.path)
    if folders and not any(run.shards.iterdir()):
        run.shards.rmdir()


def _merge_ledger(run: RunFolder, name: Path, folders: Sequence[ShardFolder]) -> None:
    def episodes(paths: Sequence[Path]) -> "chain[Episode]":
        return chain.from_iterable(map(run.read, paths))

    live, aside = [one.path / name for one in folders], [one.superseded / name for one in folders]
    _add_lines(run.superseded / name, aside)
    # A shard may have scored its copy again, or set it aside.
    taken_over = {(one.key, one.fingerprint) for one in episodes(live + aside)}
    others = (one for one in episodes([run.path / name]) if (one.key, one.fingerprint) not in taken_over)
    run.write(run.path / name, chain(others, episodes(live)))


def _add_lines(target: Path, sources: Sequence[Path], *, repeats: bool = False) -> None:
    if not any(path.exists() for path in sources):
        return
    lines = (line for path in (target, *sources) if path.exists() for _, line in numbered_lines(path))
    whole = (line for line in lines if line.endswith("\n"))
    write_text(target, whole if repeats else dict.fromkeys(whole))


def _add_seconds(run: RunFolder, folders: Sequence[ShardFolder]) -> None:
    """Shards run side by side, so a stage took as long as its slowest."""
    slowest: dict[str, float] = {}
    for name, record in chain.from_iterable(folder.stages().items() for folder in folders):
        slowest[name] = max(slowest.get(name, 0), record.seconds)
    for name, seconds in slowest.items():
        before = run.stage(name)
        run.record_stage(name, before.model_copy(update={"seconds": before.seconds + seconds}))


def take_in_shards(run: RunFolder, observer: Observer, *, will_collect: bool) -> None:
    """A stage that needs the whole collection stops at a missing shard. One that can do its tasks goes on."""
    if not (folders := shard_folders(run)):
        return
    check_idle(folders)
    if (missing := missing_shards(folders, "collect")) and not will_collect:
        raise ReactuneError(
            f"{missing} Run that, or do whatever tasks are left with: reactune collect --out {run.path}"
        )
    missing = missing or missing_shards(folders, "compare")
    merge(run, folders)
    observer.note(f"Merged {counted(len(folders), 'shard')}.")
    if missing:
        observer.note(f"{missing} That stage does their tasks when it runs unsharded.")

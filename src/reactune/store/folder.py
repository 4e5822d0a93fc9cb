"""The run folder: where each thing lives, and who may write."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from filelock import FileLock, Timeout
from pydantic import BaseModel, RootModel

from reactune.core.errors import Busy, InputError
from reactune.core.files import (
    append_record,
    file_digest,
    minding_the_disk,
    read_record,
    read_records,
    write_record,
    write_records,
)
from reactune.core.records import Episode, Task
from reactune.core.text import digest
from reactune.store.contents import Contents
from reactune.store.shard import Shard
from reactune.store.splicing import finish_splice
from reactune.store.stage_records import StageRecords

CONTENTS, PROMOTION = "contents", "promotion"
_AGENTS, _PRIVATE = "agents", 0o700


class ModelSettings(Protocol):
    @property
    def local_name(self) -> str | None: ...


class _Values(RootModel[dict[str, Any]]):
    pass


class RunFolder(StageRecords):
    shard = Shard()
    """The share of the tasks that is worked on here."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        super().__init__(self.path)
        self.config = self.path / "config.yaml"
        self.episodes = self.path / "episodes.jsonl"
        self.errors = self.path / "errors.jsonl"
        self.corrections = self.path / "corrections.jsonl"
        self.imported_tasks = self.path / "imported_tasks.jsonl"
        self.written_tasks = self.path / "written_tasks.jsonl"
        self.imported_agent = self.path / "imported_agent.json"
        self.shared_values = self.path / "shared.json"
        self.adapter = self.path / "adapter"
        self.versions = self.path / "versions.json"
        self.forgotten = self.path / "forgotten.jsonl"
        # Format 2's journals of traffic.
        self.recorded = self.path / "recorded.jsonl"
        self.feedback = self.path / "feedback.jsonl"
        self.proposals = self.path / "proposals.jsonl"
        self.reply_verdicts = self.path / "reply_verdicts.jsonl"
        self.cascade = self.path / "cascade.json"
        self.unread = self.path / "unread.jsonl"
        self.tool_results = self.path / "tool_results.jsonl"
        self.effects = self.path / "effects.jsonl"
        self.spending = self.path / "spending.jsonl"
        self.agent_files = self.path / "agent_files"
        self.tool_schemas = self.path / "tools.json"
        self.probes = self.path / "probes.json"
        self.exports = self.path / "export"
        self.kept = self.path / "kept.jsonl"
        self.grown = self.path / "grown.jsonl"
        self.kept_as_written = self.path / ".kept.json"
        self.edits = self.path / "edits.jsonl"
        self.dropped = self.path / "dropped.jsonl"
        self.funnel = self.path / "funnel.json"
        self.practice = self.path / "practice.json"
        self.checkpoints = self.path / "checkpoints"
        self.evaluations = self.path / "eval"
        self.superseded = self.path / "superseded"
        self.shards = self.path / "shards"
        self.tensorboard = self.path / "tensorboard"
        self.report_json = self.path / "report.json"
        self.report_html = self.path / "report.html"

    @classmethod
    def existing(cls, path: str | Path) -> "RunFolder":
        folder = cls(path)
        if not folder.config.is_file():
            raise InputError(f"{path} is not a run folder: it has no config.yaml. `run` or `collect` makes one.")
        return folder

    @property
    def whole(self) -> "RunFolder":
        """The run's own folder, where this is a shard's."""
        return self

    @property
    def home(self) -> "RunFolder":
        """The run whose traffic this one learns from: itself, unless it is the folder of one of that run's agents."""
        place = self.path.resolve()
        above = RunFolder(place.parent.parent)
        return above if place.parent.name == _AGENTS and above.is_run() else self

    def of_agent(self, name: str) -> "RunFolder":
        return RunFolder(self.path / _AGENTS / name)

    def agents(self) -> dict[str, "RunFolder"]:
        """Those that have a folder of their own."""
        names = sorted(path.parent.name for path in self.path.glob(f"{_AGENTS}/*/{self._stages.name}"))
        return {name: self.of_agent(name) for name in names}

    @property
    def traffic(self) -> Path:
        return self.home.path / "traffic.db"

    @property
    def postgresql(self) -> Path:
        """There once the traffic is kept in PostgreSQL, so that no command that lacks its URL goes on without it."""
        return self.home.path / "traffic.postgresql"

    def has_traffic(self) -> bool:
        return self.traffic.exists() or self.postgresql.exists() or self.home.recorded.exists()

    def is_run(self) -> bool:
        """Whether a run has written here. A user's own folder may hold a config.yaml too."""
        return self.episodes.exists() or self._stages.exists()

    @property
    def episode_files(self) -> list[Path]:
        return [self.episodes, self.corrections, *sorted(self.evaluations.glob("*.jsonl")), self.errors]

    @property
    def all_episode_files(self) -> list[Path]:
        """With the training sets, and with those that were set aside."""
        aside = [*self.superseded.glob("*.jsonl"), *self.superseded.glob("eval/*.jsonl")]
        return [*self.episode_files, self.kept, self.grown, *aside]

    @property
    def drafts(self) -> list[Path]:
        """Files of records that a crash left half written."""
        return list(self.path.glob("**/.*.jsonl.draft"))

    @property
    def exported_chats(self) -> list[Path]:
        """An export that was killed leaves its chats one folder deeper."""
        return [*self.exports.glob("**/messages*.jsonl"), *self.superseded.glob("export/*/messages*.jsonl")]

    @cached_property
    def shared(self) -> dict[str, Any]:
        """The system prompts and tool schemas that several records have, by digest."""
        path = self.whole.shared_values
        return read_record(path, _Values).root if path.exists() else {}

    @cached_property
    def contents(self) -> Contents:
        return Contents.model_validate(self.stage(CONTENTS).settings) if self.whole is self else self.whole.contents

    def model_identity(self, model: ModelSettings) -> list[str]:
        """What a fingerprint needs of a model beside its name: a folder's weights, or an API's extra fields."""
        if model.local_name:
            return self.contents.of_weights(model.local_name)
        extra_body = getattr(model, "extra_body", None)
        return [digest(extra_body)] if extra_body else []

    def share(self, records: Iterable[Task | Episode]) -> None:
        """From now on, store once what several of these have in common."""
        seen, before = set(), len(self.shared)
        for value in (value for one in records for value in (one.system, one.tools) if value):
            if (name := digest(value)) in seen:
                self.shared.setdefault(name, value)
            seen.add(name)
        if len(self.shared) > before:
            write_record(self.whole.shared_values, _Values(self.shared))

    def unshare(self, names: Collection[str]) -> None:
        """No record may still refer to them."""
        for name in names:
            del self.shared[name]
        if names:
            write_record(self.whole.shared_values, _Values(self.shared))

    def read(self, path: Path) -> Iterator[Episode]:
        """The episodes in one of its files, which may not exist yet."""
        return read_records(path, Episode, appended=True, shared=self.shared)

    def write(self, path: Path, records: Iterable[BaseModel]) -> None:
        write_records(path, records, self.shared)

    def append(self, path: Path, episode: Episode) -> None:
        append_record(path, episode, shared=self.shared)

    def student(self, variant: str | None) -> Path:
        return self.path / "variants" / variant if variant else self.adapter

    def evaluation(self, arm: str) -> Path:
        return self.evaluations / f"{arm}.jsonl"

    @property
    def busy_message(self) -> str:
        return f"Another reactune process is working in {self.path}. Wait for it, or use another folder."

    def check_own(self) -> None:
        # These come before a first stage is recorded, so a crash, or `ask`, may have left them.
        first = self.path, self.shared_values, self.imported_agent, self.imported_tasks, self.spending
        ours = [one for one in vars(self).values() if isinstance(one, Path) and one not in first]
        taken = [path for path in (*ours, self.path / "variants") if path.exists()]
        if taken and not self.is_run():
            raise InputError(f"{taken[0]} was not written by a run, and would be replaced. Use another --out.")

    def set_aside(self, file: Path) -> Path:
        """Move a file that someone else wrote or changed to `superseded/`, and return where."""
        place = self.superseded / file.resolve().relative_to(self.path.resolve())
        place = place.with_name(f"{place.stem}-{file_digest(file)}{place.suffix}")
        place.parent.mkdir(parents=True, exist_ok=True)
        return file.replace(place)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system drops the lock with the process, however that ends."""
        if self.path.is_file():
            raise InputError(f"{self.path} is a file, not a folder")
        is_new, lock_file = not self.path.exists(), self.path / ".lock"
        self.path.mkdir(_PRIVATE, parents=True, exist_ok=True)
        try:
            lock = FileLock(lock_file).acquire(blocking=False)
        except Timeout:
            raise Busy(self.busy_message) from None
        try:
            with lock, minding_the_disk(self.path):
                for name in self.episodes.name, self.imported_tasks.name:
                    finish_splice(self.path / name)
                yield
        finally:
            # A command that was refused leaves no empty folder behind.
            if is_new and set(self.path.iterdir()) <= {lock_file}:
                lock_file.unlink(missing_ok=True)
                self.path.rmdir()

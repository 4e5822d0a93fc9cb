"""What each stage last did in a folder, and how long it took."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, RootModel

from reactune.core.files import read_record, write_record


class StageRecord(BaseModel):
    settings: dict[str, Any] = {}
    """What shaped the stage's output, by names that a user knows."""
    seconds: float = 0.0


class _Stages(RootModel[dict[str, StageRecord]]):
    pass


class StageRecords:
    def __init__(self, folder: Path) -> None:
        self._stages = folder / "stages.json"

    def stages(self) -> dict[str, StageRecord]:
        return read_record(self._stages, _Stages).root if self._stages.exists() else {}

    def stage(self, name: str) -> StageRecord:
        return self.stages().get(name, StageRecord())

    def record_stage(self, name: str, record: StageRecord) -> None:
        write_record(self._stages, _Stages({**self.stages(), name: record}))

    @contextmanager
    def timing(self, name: str, *, resumed: bool) -> Iterator[None]:
        """Count the time towards a stage, however it ends, unless the process is killed outright."""
        began, before = time.monotonic(), self.stage(name)
        try:
            yield
        finally:
            seconds = before.seconds * resumed + time.monotonic() - began
            self.record_stage(name, StageRecord(settings=before.settings, seconds=seconds))

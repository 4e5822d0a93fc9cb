"""How far a run has imported its store of traffic."""

from typing import Any

from pydantic import BaseModel

from reactune.store.folder import RunFolder
from reactune.store.stage_records import StageRecord

_STAGE = "traffic"


class Progress(BaseModel):
    read_by: str = ""
    """A digest of the store and of the settings. Under another, every conversation is read again."""
    clock: int = 0
    agent: str | None = None
    """The one that was taken for the run's own, where `env.agent` names none."""
    is_a_guess: bool = False
    """Nothing but the traffic said which that is, so it may change until a student is trained."""
    next_sample: int | None = None
    """One that no imported episode has, so that none need be read to find a free key."""
    in_order_after: int = 0
    """The episodes of the conversations up to this number were imported by format 2, in another order."""
    untrained: int = 0
    """The conversations to learn from that have come since the last training."""

    @classmethod
    def of(cls, folder: RunFolder) -> "Progress":
        return cls.model_validate(folder.stage(_STAGE).settings)

    @classmethod
    def change(cls, folder: RunFolder, **changes: Any) -> None:
        if folder.has_traffic():
            cls.of(folder).model_copy(update=changes).save(folder)

    def save(self, folder: RunFolder) -> None:
        folder.record_stage(_STAGE, StageRecord(settings=self.model_dump()))

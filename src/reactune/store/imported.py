"""What a run's logs say of its agent and its tasks."""

from typing import Any

from pydantic import BaseModel

from reactune.core.files import read_record, read_records
from reactune.core.records import Task
from reactune.store.folder import RunFolder


class ImportedAgent(BaseModel):
    instructions: str = ""
    """The lines that open every conversation's system prompt."""
    tools: list[dict[str, Any]] = []
    """As the logs list them, or else as their calls suggest."""


def imported_agent(folder: RunFolder) -> ImportedAgent:
    return read_record(folder.imported_agent, ImportedAgent) if folder.imported_agent.exists() else ImportedAgent()


def imported_tasks(folder: RunFolder) -> list[Task]:
    return list(read_records(folder.imported_tasks, Task, appended=True, shared=folder.shared))

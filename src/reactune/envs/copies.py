"""The run folder's copy of an agent's files, which stands in where the originals are out of reach."""

import filecmp
import json
import shutil
from os.path import commonpath
from pathlib import Path

from pydantic import RootModel

from reactune.config.plugins import is_import_path
from reactune.config.schema import Config, ToolsConfig
from reactune.core.files import read_record, write_records, write_text
from reactune.core.records import Task
from reactune.core.tasks import Tasks
from reactune.core.user_code import imported_neighbours
from reactune.envs.base import Env, Session
from reactune.store.folder import RunFolder, StageRecord
from reactune.tools.schemas import described_tool
from reactune.tools.tool import Tool

_RECORD, _ENV = "agent_files", "env"
_FILE_SETTINGS = {
    "env": ("tools", "instructions", "exemplars", "redact"),
    "score": ("function",),
    "student": ("instructions",),
}


class _Schemas(RootModel[list[dict[str, object]]]):
    pass


def _named_files(config: Config) -> dict[tuple[str, str], Path]:
    places = [(section, name) for section, names in _FILE_SETTINGS.items() for name in names]
    return {place: path for place in places if (path := getattr(getattr(config, place[0]), place[1], None))}


def save_copies(config: Config, env: Env, folder: RunFolder) -> None:
    """The tasks are not copied: they are not needed to serve, and may be private."""
    write_text(folder.tool_schemas, json.dumps([tool.schema for tool in env.tools], indent=2) + "\n")
    if is_import_path(config.env.name):
        folder.record_stage(_ENV, StageRecord(settings={"instructions": env.instructions}))
    named = list(_named_files(config).values())
    if not isinstance(config.env, ToolsConfig) or not all(path.exists() for path in (*named, *config.env.files)):
        return
    neighbours = [file for path in named if path.suffix == ".py" for file in imported_neighbours(path)]
    listed = [file for path in config.env.files for file in (path, *path.rglob("*")) if file.is_file()]
    files = [file for file in (*named, *neighbours, *listed) if not file.is_relative_to(folder.agent_files.resolve())]
    if not files:
        return
    root = Path(commonpath([file.parent for file in files]))
    for file in files:
        copy = folder.agent_files / file.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file == config.env.exemplars and env.redact:
            write_records(copy, env.exemplars)
        elif not (copy.exists() and filecmp.cmp(file, copy)):
            copy.unlink(missing_ok=True)  # it may be read-only
            shutil.copy2(file, copy)
    folder.record_stage(_RECORD, StageRecord(settings={"root": str(root)}))


def with_copies(config: Config, folder: RunFolder) -> Config:
    """The config, with the folder's copy in place of each file that is gone."""
    root, changed = folder.stage(_RECORD).settings.get("root"), config.model_copy(deep=True)

    def found(path: Path) -> Path:
        if not root or path.exists() or not path.is_relative_to(root):
            return path
        copy = folder.agent_files.resolve() / path.relative_to(root)
        return copy if copy.exists() else path

    for (section, name), path in _named_files(config).items():
        setattr(getattr(changed, section), name, found(path))
    if isinstance(changed.env, ToolsConfig):
        changed.env.files = list(map(found, changed.env.files))
        for server in changed.env.mcp.values():
            server.cwd = found(server.cwd)
    return changed


def described_tools(folder: RunFolder) -> list[Tool]:
    """The tools as they were last seen, without running their code."""
    return list(map(described_tool, read_record(folder.tool_schemas, _Schemas).root))


class DescribedEnv(Env):
    """What a run recorded of an environment, for the commands that run no code."""

    def __init__(self, folder: RunFolder) -> None:
        self.instructions, self.tools = folder.stage(_ENV).settings.get("instructions", ""), described_tools(folder)

    @property
    def tasks(self) -> Tasks:
        return Tasks([])

    def start(self, task: Task) -> Session:
        return Session()

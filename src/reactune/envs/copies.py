"""The run folder's copy of an agent's files, which stands in where the originals are out of reach."""

import filecmp
import json
import shutil
from collections.abc import Callable
from functools import partial
from os.path import commonpath
from pathlib import Path

from pydantic import RootModel

from reactune.config.plugins import is_import_path
from reactune.config.schema import Config, ToolsConfig
from reactune.core.files import file_digest, read_record, write_records, write_text
from reactune.core.records import Task
from reactune.core.tasks import Tasks
from reactune.core.text import digest
from reactune.core.user_code import code_digest, imported_neighbours
from reactune.envs.base import Env, Session
from reactune.store.contents import files_digest, files_under
from reactune.store.folder import RunFolder
from reactune.store.stage_records import StageRecord
from reactune.tools.schemas import described_tool
from reactune.tools.tool import Tool

_RECORD, _ENV = "agent_files", "env"
_FILE_SETTINGS = {
    "env": ("tools", "instructions", "exemplars", "redact"),
    "score": ("function",),
    "student": ("instructions",),
}

Locate = Callable[[Path], Path]


class _Schemas(RootModel[list[dict[str, object]]]):
    pass


def _named_files(config: Config) -> dict[tuple[str, str], Path]:
    places = [(section, name) for section, names in _FILE_SETTINGS.items() for name in names]
    return {place: path for place in places if (path := getattr(getattr(config, place[0]), place[1], None))}


def _listed_files(config: Config, folder: RunFolder) -> list[Path]:
    listed = config.env.files if isinstance(config.env, ToolsConfig) else []
    return files_under(listed, apart_from=[folder.whole.path.resolve()])


def modules_digest(path: Path | None, locate: Locate = Path) -> str | None:
    """Of the modules that a file imports from beside it."""
    modules = imported_neighbours(path) if path else []
    return digest([code_digest(locate(module)) for module in modules]) if modules else None


def support_digest(config: Config, folder: RunFolder, locate: Locate = Path) -> str | None:
    """Of what the tools rest on: their modules, `env.files`, and the scripts of MCP servers."""
    settings = config.env
    assert isinstance(settings, ToolsConfig)
    scripts = [server.cwd / one for server in settings.mcp.values() for one in server.args if one.endswith(".py")]
    scripts = list(filter(Path.is_file, scripts))
    code = [
        one
        for path in (*_named_files(config).values(), *scripts)
        for one in (path, *(imported_neighbours(path) if path.suffix == ".py" and path.exists() else ()))
    ]
    counted_elsewhere = {*code, settings.tasks, settings.eval_tasks, *settings.logs}
    data = [locate(file) for file in _listed_files(config, folder) if file not in counted_elsewhere]
    parts = [modules_digest(settings.tools, locate), files_digest(data) if data else None]
    parts += [part for one in scripts for part in (code_digest(locate(one)), modules_digest(one, locate))]
    return digest(parts) if any(parts) else None


def copied_digests(config: Config, folder: RunFolder) -> list[str]:
    """Those two, as they were when the copies were made."""
    if not isinstance(config.env, ToolsConfig) or not all(map(Path.exists, _named_files(config).values())):
        return []
    locate = partial(_copy_of, folder)
    return list(filter(None, [support_digest(config, folder, locate), modules_digest(config.score.function, locate)]))


def describe_env(config: Config, env: Env, folder: RunFolder) -> None:
    write_text(folder.tool_schemas, json.dumps([tool.schema for tool in env.tools], indent=2) + "\n")
    if is_import_path(config.env.name):
        folder.record_stage(_ENV, StageRecord(settings={"instructions": env.instructions}))


def save_copies(config: Config, env: Env, folder: RunFolder) -> None:
    """The tasks are not copied: they are not needed to serve, and may be private."""
    if not isinstance(config.env, ToolsConfig):
        return
    named, written = list(_named_files(config).values()), folder.stage(_RECORD).settings.get("written", {})
    if env.redact and config.env.exemplars and (copy := _copy_of(folder, config.env.exemplars)) != config.env.exemplars:
        write_records(copy, env.exemplars)  # even where the originals are gone
    if not all(path.exists() for path in (*named, *config.env.files)):
        return
    neighbours = [file for path in named if path.suffix == ".py" for file in imported_neighbours(path)]
    files = [*named, *neighbours, *_listed_files(config, folder)]
    if not (files := [file for file in files if not file.is_relative_to(folder.agent_files.resolve())]):
        return
    root = Path(commonpath([file.parent for file in files]))
    for file in files:
        copy = folder.agent_files / (name := str(file.relative_to(root)))
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file == config.env.exemplars and env.redact:
            write_records(copy, env.exemplars)
            written.pop(name, None)
        elif not (copy.exists() and filecmp.cmp(file, copy)):
            if copy.exists() and written.get(name) not in (None, file_digest(copy)):
                folder.set_aside(copy)
            copy.unlink(missing_ok=True)  # it may be read-only
            written[name] = file_digest(Path(shutil.copy2(file, copy)))
    folder.record_stage(_RECORD, StageRecord(settings={"root": str(root), "written": written}))


def _copy_of(folder: RunFolder, path: Path) -> Path:
    """Or the path itself, if it has none."""
    root = folder.stage(_RECORD).settings.get("root")
    copy = folder.agent_files.resolve() / path.relative_to(root) if root and path.is_relative_to(root) else path
    return copy if copy.exists() else path


def with_copies(config: Config, folder: RunFolder) -> Config:
    """The config, with the folder's copy in place of each file that is gone."""
    changed = config.model_copy(deep=True)

    def found(path: Path) -> Path:
        return path if path.exists() else _copy_of(folder, path)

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

"""Finding an environment's class: by entry point, by import path, or in a file."""

from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from reactune.core.errors import did_you_mean
from reactune.core.user_code import blaming, code_digest, load_module

GROUP = "reactune.envs"
TOOLS = "tools"
"""The environment that is made of a user's files."""


def is_import_path(name: str) -> bool:
    return ":" in name


def anchored(name: str, base: Path) -> str:
    """`shop:Shop` or `shop.py:Shop` with the file's whole path, if it lies in `base`."""
    module, _, attribute = name.rpartition(":")
    file = base / (module if module.endswith(".py") else f"{module}.py")
    return f"{file.resolve()}:{attribute}" if module.endswith(".py") or (module and file.is_file()) else name


def env_class(name: str) -> Any:
    if is_import_path(name):
        module, _, attribute = name.rpartition(":")
        found = getattr(_module(module, module.endswith(".py") and code_digest(Path(module))), attribute, None)
    elif name in (known := entry_points(group=GROUP)).names:
        with blaming(Path(known[name].module)):
            found = known[name].load()
    else:
        hint = did_you_mean(name, [TOOLS, *sorted(known.names)])
        raise UnknownEnv(f"no such environment. {hint} Name your own as module:Class.")
    if not (isinstance(found, type) and hasattr(found, "Settings")):
        raise UnknownEnv(f"{name} is no subclass of reactune.envs.Env")
    return found


class UnknownEnv(ValueError):
    pass


@cache
def _module(name: str, content: object) -> ModuleType:
    if name.endswith(".py"):
        return load_module(Path(name))
    with blaming(Path(name)):
        return import_module(name)

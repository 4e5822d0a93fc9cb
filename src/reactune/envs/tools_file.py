"""Loading the functions of a user's tools file."""

import ast
import inspect
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from reactune.data.files import read_text
from reactune.data.records import FINISH
from reactune.data.secrets import without_keys
from reactune.data.text import digest
from reactune.envs.tools import Tool
from reactune.errors import InputError


def code_digest(path: Path) -> str:
    """Names the code without running it. Comments and layout make no difference."""
    return digest(ast.unparse(_parse(path)))


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(read_text(path), str(path))
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno or 1}: {error.msg}") from error


def load_tools(path: Path) -> list[Tool]:
    """Run a tools file. Its tools are those that `TOOLS` lists, or else the public functions defined in it."""
    tree = _parse(path)
    module = types.ModuleType(f"reactune_tools_{digest(path)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours
    try:
        exec(compile(tree, str(path), "exec"), vars(module))
        tools = [Tool(function) for function in _functions(module)]
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        cause = without_keys(str(error)).partition("\n")[0]
        raise InputError(f"{place}: {type(error).__name__}: {cause}") from error

    names = [tool.name.lower() for tool in tools]
    if not tools:
        raise InputError(f"{path}: defines no public function, and no TOOLS list")
    if FINISH in names:
        raise InputError(f"{path}: finish is built in. Rename that function.")
    if len(set(names)) < len(names):
        raise InputError(f"{path}: two tools have the same name, apart from letter case")
    return tools


def _functions(module: types.ModuleType) -> list[Any]:
    if not hasattr(module, "TOOLS"):
        return [
            value
            for name, value in vars(module).items()
            if callable(value)
            and inspect.isfunction(inspect.unwrap(value))
            and value.__module__ == module.__name__
            and value.__name__ == name
            and not name.startswith("_")
        ]
    listed = [getattr(module, item) if isinstance(item, str) else item for item in module.TOOLS]
    if not all(callable(item) and getattr(item, "__name__", "").isidentifier() for item in listed):
        raise TypeError("TOOLS must list named functions")
    return listed

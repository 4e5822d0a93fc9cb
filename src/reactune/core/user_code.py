"""Running a Python file of the user's, with errors that name its line."""

import ast
import os
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reactune.core.errors import InputError
from reactune.core.files import read_text
from reactune.core.secrets import without_keys
from reactune.core.text import digest


def code_digest(path: Path) -> str:
    """Names the code without running it. Comments and layout make no difference."""
    return digest(ast.unparse(_parse(path)))


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(read_text(path), str(path))
    except SyntaxError as error:
        raise InputError(f"{path}, line {error.lineno or 1}: {error.msg}") from error


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        cause = without_keys(str(error)).partition("\n")[0]
        raise InputError(f"{place}: {type(error).__name__}: {cause}") from error


def load_module(path: Path) -> types.ModuleType:
    tree = _parse(path)
    module = types.ModuleType(f"reactune_user_{digest(path)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that it can import its neighbours
    with blaming(path):
        exec(compile(tree, str(path), "exec"), vars(module))
    return module


def load_function(path: Path, name: str) -> Callable[..., Any]:
    function: Callable[..., Any] | None = getattr(load_module(path), name, None)
    if not callable(function):
        raise InputError(f"{path}: defines no function {name}")
    return function


def imported_neighbours(path: Path) -> list[Path]:
    """The files of the modules that have been imported from the same folder."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return [
        Path(file)
        for name, file in files.items()
        if isinstance(file, str)
        and file.removesuffix(".py").removesuffix(f"{os.sep}__init__") == str(path.parent.joinpath(*name.split(".")))
    ]

"""Running a Python file of the user's, with errors that name its line."""

import ast
import importlib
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

READ_ONLY = "READ_ONLY"

_homes: set[str] = set()
_met: dict[str, tuple[Path, str]] = {}
"""By module name: its file and code when a user's file last imported it."""


def code_digest(path: Path) -> str:
    """Names the code without running it. Comments, layout and `READ_ONLY` change no episode, and make no difference."""
    tree = _parse(path)
    tree.body = [statement for statement in tree.body if not _sets_read_only(statement)]
    return digest(ast.unparse(tree))


def _sets_read_only(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) | ast.AugAssign(ast.Name(name)):
            return name == READ_ONLY
    return False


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
    _offer_neighbours(path)
    with blaming(path):
        exec(compile(tree, str(path), "exec"), vars(module))
    return module


def _offer_neighbours(path: Path) -> None:
    """Let a file import them as they are now, though this process has met older ones, or another agent's."""
    home = str(path.parent)
    if home not in sys.path:
        _homes.add(home)
    if home in _homes:  # before other agents' folders, and after everything that is installed
        others = [one for one in sys.path if one != home]
        sys.path[:] = [one for one in others if one not in _homes] + [home] + [one for one in others if one in _homes]
    now = {_module_name(file, path.parent): (file, code_digest(file)) for file in imported_neighbours(path)}
    if any(_met.get(name, mark) != mark for name, mark in now.items()):
        for name in now.keys() & _met.keys():
            if getattr(sys.modules.get(name), "__file__", None) == str(_met[name][0]):
                del sys.modules[name]
    _met.update(now)
    importlib.invalidate_caches()


def _module_name(file: Path, home: Path) -> str:
    return ".".join(file.relative_to(home).with_suffix("").parts).removesuffix(".__init__")


def load_function(path: Path, name: str) -> Callable[..., Any]:
    function: Callable[..., Any] | None = getattr(load_module(path), name, None)
    if not callable(function):
        raise InputError(f"{path}: defines no function {name}")
    return function


def imported_neighbours(path: Path) -> list[Path]:
    """The files beside it that it imports, directly or through one another. No code is run."""
    found, waiting = {path: None}, [path]
    while waiting:
        file = waiting.pop()
        for level, name in _imports(file):
            parts, home = name.split("."), file.parents[min(level, len(file.parents)) - 1] if level else path.parent
            places = [home.joinpath(*parts[:end]) for end in range(0 if level else 1, len(parts) + 1)]
            for one in (one for place in places for one in (Path(f"{place}.py"), place / "__init__.py")):
                if one not in found and one.is_relative_to(path.parent) and one.is_file():
                    found[one] = None
                    waiting.append(one)
    return sorted(found.keys() - {path})


def _imports(file: Path) -> Iterator[tuple[int, str]]:
    """Each name that may be a module, and how many dots lead it."""
    for node in ast.walk(_parse(file)):
        match node:
            case ast.Import():
                yield from ((0, one.name) for one in node.names)
            case ast.ImportFrom():
                yield from ((node.level, f"{node.module or ''}.{one.name}".lstrip(".")) for one in node.names)
            case ast.Call(func=called, args=[ast.Constant(str(name)), *_]) if "import" in ast.unparse(called):
                if all(map(str.isidentifier, name.split("."))):
                    yield 0, name

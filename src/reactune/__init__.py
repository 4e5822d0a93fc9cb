"""Teach a small open model to do the job of a large ReAct agent, and measure what it bought.

The names in `__all__` are the public interface. Everything else may change.
"""

import os
import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

# Building a TRL trainer would otherwise report to the hub.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from reactune.api import (
        ask,
        assess,
        chat,
        check,
        collect,
        compare,
        compare_shard,
        dry_run,
        export,
        fetch,
        filter,
        forget,
        import_log,
        init,
        record,
        rollback,
        run,
        serve,
        show,
        train,
        update,
    )
    from reactune.core.errors import InputError, ReactuneError
    from reactune.core.funnel import Funnel
    from reactune.core.records import Episode, Step
    from reactune.evaluation.report import Report

__all__ = [
    "Episode",
    "Funnel",
    "InputError",
    "ReactuneError",
    "Report",
    "Step",
    "ask",
    "assess",
    "chat",
    "check",
    "collect",
    "compare",
    "compare_shard",
    "dry_run",
    "export",
    "fetch",
    "filter",
    "forget",
    "import_log",
    "init",
    "record",
    "rollback",
    "run",
    "serve",
    "show",
    "train",
    "update",
]


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        # Imported on first use, so that `reactune --help` loads none of it.
        if name not in __all__:
            raise AttributeError(f"module 'reactune' has no attribute {name!r}")
        homes = map(import_module, ("reactune.core.errors", "reactune.core.records", "reactune.api"))
        return next(getattr(home, name) for home in homes if hasattr(home, name))

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the module `run` must not hide the function.
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return __all__


sys.modules[__name__].__class__ = _Package

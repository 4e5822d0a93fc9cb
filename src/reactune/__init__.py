"""Teach a small open model to do the job of a large ReAct agent, and measure what it bought.

The names in `__all__` are the public interface. Everything else may change.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# Building a TRL trainer would otherwise report to the hub.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from reactune.api import (
        ask,
        chat,
        check,
        collect,
        compare,
        compare_shard,
        dry_run,
        export,
        fetch,
        filter,
        import_log,
        init,
        run,
        serve,
        show,
        train,
    )
    from reactune.data.funnel import Funnel
    from reactune.data.records import Episode, Step
    from reactune.data.report import Report
    from reactune.errors import InputError, ReactuneError

__all__ = [
    "Episode",
    "Funnel",
    "InputError",
    "ReactuneError",
    "Report",
    "Step",
    "ask",
    "chat",
    "check",
    "collect",
    "compare",
    "compare_shard",
    "dry_run",
    "export",
    "fetch",
    "filter",
    "import_log",
    "init",
    "run",
    "serve",
    "show",
    "train",
]

_HOMES = {
    "Episode": "data.records",
    "Step": "data.records",
    "Funnel": "data.funnel",
    "Report": "data.report",
    "InputError": "errors",
    "ReactuneError": "errors",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `reactune --help` loads none of it.
    if name not in __all__:
        raise AttributeError(f"module 'reactune' has no attribute {name!r}")
    return getattr(import_module(f"reactune.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__

"""Teach a small open model to do the job of a large ReAct agent, and measure what it bought.

The names in `__all__` are the public interface. Everything else may change.
"""

import os

# Building a TRL trainer would otherwise report to the hub.
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# The function `run` takes the place of the module of that name, which `from reactune.run import` still finds.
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
from reactune.core.errors import InputError, ReactuneError
from reactune.core.funnel import Funnel
from reactune.core.records import Episode, Step
from reactune.core.report import Report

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

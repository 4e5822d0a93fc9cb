"""What is costly to make and the same for every run: downloads, indexes and fetched pages."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

CACHE_VARIABLE = "REACTUNE_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("reactune"))


def built_once(name: str, build: Callable[[Path], object]) -> Path:
    """The cached folder of this name. If there is none, `build` fills an empty one."""
    folder = cache_folder() / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                # Built beside its place, so that an interrupted build is never taken for a whole one.
                draft = folder.with_name(f"{name}.draft")
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                build(draft)
                draft.rename(folder)
    return folder

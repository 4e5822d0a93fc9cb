"""Settings in environment variables: REACTUNE__CASCADE__CONTROL_SHARE=0.2 is `--set cascade.control_share=0.2`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from reactune.config.loading import parse_settings
from reactune.core.errors import InputError

_PREFIX = "REACTUNE__"


def _variables() -> dict[str, str]:
    """By the name of their setting."""
    names = sorted(name for name in os.environ if name.startswith(_PREFIX))
    return {name.removeprefix(_PREFIX).lower().replace("__", "."): name for name in names}


def environment_settings() -> dict[str, Any]:
    # A compose file gives an empty value for a variable that is not set, which must clear nothing.
    return parse_settings(f"{key}={value}" for key, name in _variables().items() if (value := os.environ[name]))


@contextmanager
def naming_the_variable() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        place = str(error).removeprefix("--set ").partition(":")[0].partition(",")[0]
        if names := [name for key, name in _variables().items() if f"{key}.".startswith(f"{place}.")]:
            raise InputError(f"{names[0]}: {error}") from error
        raise

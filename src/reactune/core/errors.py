"""The faults that reach a user as one message and an exit status, with no traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class ReactuneError(Exception):
    """Something left work undone."""

    exit_status = 1


class InputError(ReactuneError):
    """A file, flag or setting is wrong."""

    exit_status = 2


class Busy(ReactuneError):
    """Another process is in the way."""


def did_you_mean(given: str, choices: Iterable[str]) -> str:
    names = list(choices)
    if not names:
        return "There is none to choose from."
    close = get_close_matches(given.lower(), names, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(names)}."

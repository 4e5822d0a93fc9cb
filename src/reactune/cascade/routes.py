"""A route is one tool, or the reply. Its kind says what a mistake on it costs."""

from collections.abc import Collection, Sequence

from reactune.core.records import FINISH, Step
from reactune.evaluation.report import RouteKind


def kind_of(route: str, reads: Collection[str]) -> RouteKind:
    if route == FINISH:
        return "reply"
    return "read" if route in reads else "write"


def route_of(turn: Sequence[Step], reads: Collection[str]) -> str:
    """A turn of several calls belongs to its first write, if it has one."""
    return str(next((step.tool for step in turn if step.tool not in reads), turn[0].tool))

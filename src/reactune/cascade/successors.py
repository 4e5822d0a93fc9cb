"""Which routes have followed each tool in a log. Where none is open, the student need not even read the result."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from math import inf

from reactune.core.records import Episode, Step, turns

_FEWEST_CASES = 30


class Successors:
    def __init__(self, log: Iterable[Episode]) -> None:
        self._after: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
        for episode in log:
            for first, second in pairwise(turns(episode.steps)):
                self._after[_tools(episode.steps[first])][str(episode.steps[second.start].tool)] += 1

    def are_all_closed(self, steps: Sequence[Step], needs: Callable[[str], float]) -> bool:
        """Those that may follow the last of these steps. Anything may follow the user's message, or a refusal."""
        *_, last = slice(0), *turns(steps)
        if not steps or not all(step.is_call and not step.refused for step in steps[last]):
            return False
        routes = self._after.get(_tools(steps[last]), Counter())
        return routes.total() >= _FEWEST_CASES and all(needs(route) == inf for route in routes)


def _tools(turn: Sequence[Step]) -> tuple[str, ...]:
    return tuple(sorted(str(step.tool) for step in turn))

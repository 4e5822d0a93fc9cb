"""Each route's gate, as held-out logs propose it. What a route must show depends on what a mistake on it costs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from reactune.cascade.policy import Threshold
from reactune.cascade.replayed import Proposal, ReplayedChat
from reactune.cascade.routes import kind_of
from reactune.cascade.thresholds import LEVELS, STUDENT_ALONE, TEACHER_ALONE
from reactune.core.text import counted
from reactune.evaluation.report import RouteGate
from reactune.evaluation.statistics import loss_bound, tasks_needed

WRITE_SHARE_OF_THE_MARGIN = 0.5
_LEVELS = [level for level in LEVELS if level not in (TEACHER_ALONE, STUDENT_ALONE)]
_FEWEST_TO_CLOSE, _FEWEST_FOR_ITS_OWN = 5, 30
# A reply is worth a live trial if the log's agrees with so many of them. Two right replies often differ too.
_LEAST_RIGHT_FOR_A_TRIAL = 0.5


@dataclass(frozen=True)
class GateSearch:
    chats: Sequence[ReplayedChat]
    independent: Sequence[ReplayedChat]
    """One of each family, for the bounds."""
    reads: frozenset[str]
    floors: Threshold
    """What the settings ask of each route."""
    margin: float

    def gate(self, route: str) -> RouteGate:
        kind = kind_of(route, self.reads)
        search = {"read": self._read, "write": self._write, "reply": self._reply}[kind]
        gate = RouteGate(route=route, kind=kind)
        search(gate)
        return gate

    def _levels(self, route: str) -> list[float]:
        """From the strictest down."""
        return list(dict.fromkeys(max(level, self.floors.needs(route)) for level in _LEVELS))

    def _read(self, gate: RouteGate) -> None:
        """A threshold that is fitted to a few calls is mostly noise, so a rare read takes that of all reads."""
        own, proposed = frozenset([gate.route]), self._count(gate.route, 0)
        levels = self._levels(gate.route)
        if proposed < _FEWEST_FOR_ITS_OWN:
            levels = [max(self._level_of_all_reads, self.floors.needs(gate.route))]
        best = self._cheapest(own, levels) if proposed >= _FEWEST_TO_CLOSE else levels[0]
        if best < TEACHER_ALONE:
            gate.threshold = best
        else:
            cause = "Its wrong calls cost more than its right ones save" if proposed else "It proposed none"
            gate.missing = f"More logs with this call, for the student to learn from. {cause}."

    @cached_property
    def _level_of_all_reads(self) -> float:
        return self._cheapest(self.reads, _LEVELS)

    def _cheapest(self, routes: frozenset[str], levels: Sequence[float]) -> float:
        """With only these routes open. A mistake is cheap, so of levels that save the same it takes the lowest."""
        chats = [chat for chat in self.chats if any(one.route in routes for one in chat.proposals.values())]
        called = {str(step.tool) for chat in chats for one in chat.proposals.values() for step in one.steps}
        closed = dict.fromkeys(map(str.lower, called - routes), TEACHER_ALONE)
        lowest_first = [TEACHER_ALONE, *reversed(levels)]
        return min(lowest_first, key=lambda level: sum(chat.cost(Threshold(level, closed)) for chat in chats))

    def _write(self, gate: RouteGate) -> None:
        def calls(level: float) -> list[bool]:
            """A conversation's calls are no independent draws, so they count as one."""
            taken = (_taken(chat, gate.route, level) for chat in self.independent)
            return [all(one.is_proven for one in own) for own in taken if own]

        bound = WRITE_SHARE_OF_THE_MARGIN * self.margin
        gate.threshold = self._bounded(gate.route, calls, bound)
        if gate.threshold:
            return
        seen = calls(self._levels(gate.route)[-1])
        needed = f"{tasks_needed(bound):,} calibration conversations with this call, and no wrong one" if bound else ""
        gate.missing = f"{needed or 'A margin above 0'}. Calibration had {len(seen)}, and {seen.count(False)} wrong."
        if not self.reads:
            gate.missing += " If the tool only reads, list it in env.read_only."

    def _reply(self, gate: RouteGate) -> None:
        def conversations(level: float) -> list[bool]:
            return [all(one.is_proven for one in _taken(chat, route, level)) for chat in self.independent]

        route = gate.route
        gate.threshold, tried = self._bounded(route, conversations, self.margin), self._worth_a_trial(route)
        if tried and self._count(route, tried) > self._count(route, gate.threshold or TEACHER_ALONE):
            gate.trial_threshold, gate.missing = tried, "Outcomes, posted while you serve the cascade, or a judge."
        elif not gate.threshold:
            own = [one for chat in self.chats for one in _taken(chat, route, self._levels(route)[-1])]
            right = f"{sum(one.is_right for one in own)} of its {counted(len(own), 'reply')}"
            gate.missing = f"More logs to learn from, or a judge. The log agrees with {right}."

    def _bounded(self, route: str, outcomes: Callable[[float], list[bool]], bound: float) -> float | None:
        """The highest level that takes as much as the last one before the bound first fails.

        The order is fixed, and its start depends only on how many cases each level has, so it errs as one test does.
        """
        passed = []
        for level in self._levels(route) if bound else ():
            cases = outcomes(level)
            if len(cases) < tasks_needed(bound):
                continue
            if loss_bound(0, cases.count(False), len(cases)) > bound:
                break
            passed.append(level)
        best = max(passed, key=lambda level: self._count(route, level), default=None)
        return best if best and self._count(route, best) else None

    def _worth_a_trial(self, route: str) -> float | None:
        """The level that takes the most replies, while few of them stand where the log makes a call."""
        fitting = []
        for level in self._levels(route):
            taken = [(chat, place) for chat in self.chats for place in _places(chat, route, level)]
            right = sum(chat.proposals[place].is_right for chat, place in taken)
            instead_of_a_call = sum(chat.steps[place].is_call for chat, place in taken)
            if (
                right
                and right >= _LEAST_RIGHT_FOR_A_TRIAL * len(taken)
                and instead_of_a_call <= self.margin * len(taken)
            ):
                fitting.append(level)
        return max(fitting, key=lambda level: self._count(route, level), default=None)

    def _count(self, route: str, level: float) -> int:
        return sum(len(_places(chat, route, level)) for chat in self.chats)


def _places(chat: ReplayedChat, route: str, level: float) -> list[int]:
    return [place for place, one in chat.proposals.items() if one.route == route and one.confidence >= level]


def _taken(chat: ReplayedChat, route: str, level: float) -> list[Proposal]:
    return [chat.proposals[place] for place in _places(chat, route, level)]

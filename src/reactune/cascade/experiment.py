"""Which group each served conversation is in, and how far its outcomes let the cascade open."""

import math
import random
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from reactune.cascade.falls import Outcomes
from reactune.cascade.live_bound import Evidence, loss_bound
from reactune.evaluation.report import Rate
from reactune.evaluation.statistics import rate_of

Group = Literal["control", "trial", "proven", "reads"]
"""The teacher alone, and the cascade: with its unproven routes open, without them, and with only its reads."""

WINDOW = 20_000
_DELAYS_KEPT, _SILENCE = 200, 200
_UPDATES_PER_WINDOW = 500
_FEWEST_TO_COMPARE_COSTS = 10


@dataclass(eq=False)
class Member:
    """One conversation."""

    name: str
    group: Group
    odds: float
    """Its chance of the trial over that of the control group."""
    began: float
    success: bool | None = None
    calls: int = 0
    cost: float = 0.0


@dataclass
class Totals:
    conversations: int = 0
    calls: int = 0
    cost: float = 0.0
    squares: float = 0.0
    """The sum of the square of each conversation's cost."""


class Standing(BaseModel):
    conversations: dict[Group, int]
    success: dict[str, Rate]
    """Of the latest conversations that have an outcome: in `control`, in the whole `cascade`, and in its `trial`."""
    loss_bound: float
    margin: float
    trial_share: float
    only_reads: bool
    notice: str
    calls_saved: float | None = None
    """A share of what the teacher alone would have taken, as is the next. The control group shows how much that is."""
    bill_saved: float | None = None
    money_saved: float | None = None
    money_error: float | None = None
    """About half the width of its 95% interval."""
    currency: str = ""


class Experiment:
    """All that it concludes follows from its members and their outcomes as they now stand.

    So an outcome that comes late undoes whatever its absence had suggested, and a restart changes nothing.
    """

    def __init__(self, margin: float, control_share: float, chance: random.Random | None = None) -> None:
        self._margin, self._control_share, self._chance = margin, control_share, chance or random.SystemRandom()
        self.members: deque[Member] = deque()
        """The latest, in the order in which they began."""
        self._waiting: deque[Member] = deque()
        self._counted: deque[Member] = deque(maxlen=WINDOW)
        self._delays: deque[float] = deque(maxlen=_DELAYS_KEPT)
        self._patience: float | None = math.inf
        """None once it is to be worked out again."""
        self.totals: defaultdict[Group, Totals] = defaultdict(Totals)
        self._news, self._is_silent, self._has_fallen, self.is_money = 0, True, False, True
        self.weighed: list[Member] = []
        """Those on which the bound rests."""
        self.loss_bound = 1.0
        self.only_reads = False
        """Outside the trial, since live outcomes have belied what the held-out tasks showed."""

    @property
    def trial_share(self) -> float:
        if self._is_silent or not self._control_share:
            return 0
        return min(1 - self._control_share, self._margin / self.loss_bound)

    @property
    def notice(self) -> str:
        """What an operator should know, if anything."""
        if self.only_reads:
            return (
                "The cascade succeeds less often than the control group, so outside the trial the student takes "
                "only reads. Read the failed conversations, and train again."
            )
        if self._is_silent and len(self.members) >= _SILENCE:
            return f"No success was reported in the last {_SILENCE} conversations, so no route is on trial."
        return (
            "The trial's success has fallen, so it has been narrowed, and must prove itself anew."
            if self._has_fallen
            else ""
        )

    def draw(self, name: str, now: float) -> Member:
        """It counts only once it is added, so a first request that fails leaves no trace."""
        lot, control, trial = self._chance.random(), self._control_share, self.trial_share
        rest: Group = "reads" if self.only_reads else "proven"
        group: Group = "control" if lot < control else "trial" if lot < control + trial else rest
        return Member(name, group, trial / control if control else 0, now)

    def add(self, member: Member) -> Member | None:
        """Return the one that is now too old to be held."""
        self.members.append(member)
        self._waiting.append(member)
        self.totals[member.group].conversations += 1
        return self.members.popleft() if len(self.members) > WINDOW else None

    def set_cost(self, member: Member, calls: int, cost: float, *, is_money: bool) -> None:
        """Of the whole conversation so far."""
        totals = self.totals[member.group]
        totals.calls += calls - member.calls
        totals.cost += cost - member.cost
        totals.squares += cost**2 - member.cost**2
        member.calls, member.cost = calls, cost
        self.is_money = self.is_money and is_money

    def set_outcome(self, member: Member, success: bool | None, when: float | None) -> None:
        if success == member.success:
            return
        member.success, self._news = success, self._news + 1
        if success and when:
            self._delays.append(max(0.0, when - member.began))
            self._patience = None

    def update(self, now: float) -> None:
        """Conversations count in the order in which they began, so the quick ones have no advantage.

        Each is waited for until nearly every success would have been reported. It counts as none until one is.
        """
        if self._patience is None:
            self._patience = 2 * float(np.quantile(self._delays, 0.95))
        while self._waiting:
            first = self._waiting[0]
            if first.success is None and now - first.began <= self._patience and len(self._waiting) <= WINDOW:
                break
            self._counted.append(self._waiting.popleft())
            self._news += 1
        if self._news > len(self._counted) // _UPDATES_PER_WINDOW:
            self._news = 0
            self._weigh(list(self._counted))

    def _weigh(self, counted: list[Member]) -> None:
        groups, given = np.array([one.group for one in counted], str), [one.success for one in counted]
        outcomes = Outcomes(
            success=np.array([bool(one) for one in given], bool),
            is_reported=np.array([one is not None for one in given], bool),
            in_control=groups == "control",
        )
        fall = outcomes.start_of_a_fall(groups == "trial")
        start, self.weighed = fall or 0, counted[fall:]
        odds = np.array([one.odds for one in self.weighed], float)
        self.loss_bound = loss_bound(
            Evidence(groups[start:] == "trial", outcomes.in_control[start:], odds, outcomes.success[start:])
        )
        self._has_fallen = fall is not None and self.loss_bound > self._margin
        self._is_silent = not outcomes.success[-_SILENCE:].any()
        self.only_reads = bool(self._control_share) and outcomes.is_behind(groups == "proven", self._margin)

    def standing(self, now: float) -> Standing:
        self.update(now)
        outcomes: defaultdict[str, list[int]] = defaultdict(list)
        for member in self.weighed:
            if member.success is not None:
                outcomes["control" if member.group == "control" else "cascade"].append(member.success)
                outcomes["trial"] += [member.success] if member.group == "trial" else []
        standing = Standing(
            conversations={group: one.conversations for group, one in self.totals.items()},
            success={name: rate_of(own) for name, own in outcomes.items() if own},
            loss_bound=self.loss_bound,
            margin=self._margin,
            trial_share=self.trial_share,
            only_reads=self.only_reads,
            notice=self.notice,
        )
        self._add_savings(standing)
        return standing

    def _add_savings(self, standing: Standing) -> None:
        every, control = list(self.totals.values()), self.totals.get("control", Totals())
        if control.conversations < _FEWEST_TO_COMPARE_COSTS or not (control.calls and control.cost):
            return
        times = sum(one.conversations for one in every) / control.conversations
        standing.calls_saved = 1 - sum(one.calls for one in every) / (times * control.calls)
        standing.bill_saved = 1 - sum(one.cost for one in every) / (times * control.cost)
        if self.is_money:
            standing.money_saved = standing.bill_saved * times * control.cost
            spread = math.sqrt(max(0, control.squares - control.cost**2 / control.conversations))
            standing.money_error = 2 * (times - 1) * spread

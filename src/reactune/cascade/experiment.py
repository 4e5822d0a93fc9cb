"""Which group each served conversation is in, and how far its outcomes let the cascade open."""

import math
import random
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from pydantic import BaseModel

from reactune.cascade.live_bound import Evidence, loss_bound, start_of_a_drop
from reactune.evaluation.report import Rate
from reactune.evaluation.statistics import rate_of

Group = Literal["control", "trial", "proven"]
"""The teacher alone, the cascade with its unproven routes open, and the cascade without them."""

WINDOW = 20_000
_DELAYS_KEPT = 200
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
    verdicts: dict[str, bool] = field(default_factory=dict)
    """By the id under which each was posted."""
    judged: bool | None = None
    marks: list[str] = field(default_factory=list)
    """The digests by which its requests and outcomes are known."""

    @property
    def success(self) -> bool | None:
        return all(self.verdicts.values()) if self.verdicts else self.judged


@dataclass
class _Totals:
    conversations: int = 0
    calls: int = 0
    cost: float = 0.0


class Standing(BaseModel):
    conversations: dict[Group, int]
    success: dict[str, Rate]
    """Of the latest conversations that have an outcome: in `control`, in the whole `cascade`, and in its `trial`."""
    loss_bound: float
    margin: float
    trial_share: float
    only_reads: bool
    calls_saved: float | None
    """A share of what the teacher alone would have taken, as is the next. The control group shows how much that is."""
    bill_saved: float | None
    money_saved: float | None


class Experiment:
    def __init__(self, margin: float, control_share: float, chance: random.Random | None = None) -> None:
        self._margin, self._control_share, self._chance = margin, control_share, chance or random.SystemRandom()
        self.members: deque[Member] = deque()
        """The latest, in the order in which they began."""
        self._waiting: deque[Member] = deque()
        self.counted: deque[Member] = deque(maxlen=WINDOW)
        """Those on which the bound rests."""
        self._delays: deque[float] = deque(maxlen=_DELAYS_KEPT)
        self._totals: defaultdict[Group, _Totals] = defaultdict(_Totals)
        self._news, self._has_outcomes, self._has_dropped, self.is_money = 0, False, False, True
        self.loss_bound = 1.0
        self.only_reads = False
        """Outside the trial, since live outcomes have belied what the held-out tasks showed."""

    @property
    def trial_share(self) -> float:
        if not (self._has_outcomes and self._control_share):
            return 0
        return min(1 - self._control_share, self._margin / self.loss_bound)

    def draw(self, name: str, now: float) -> Member:
        """It counts only once it is added, so a first request that fails leaves no trace."""
        lot, control, trial = self._chance.random(), self._control_share, self.trial_share
        group: Group = "control" if lot < control else "trial" if lot < control + trial else "proven"
        return Member(name, group, trial / control if control else 0, now)

    def add(self, member: Member) -> Member | None:
        """Return the one that is now too old to be held."""
        self.members.append(member)
        self._waiting.append(member)
        self._totals[member.group].conversations += 1
        return self.members.popleft() if len(self.members) > WINDOW else None

    def add_cost(self, member: Member, calls: int, cost: float, *, is_money: bool) -> None:
        self._totals[member.group].calls += calls
        self._totals[member.group].cost += cost
        self.is_money = self.is_money and is_money

    def note_outcome(self, member: Member, when: float | None) -> None:
        """After its `success` has been set."""
        self._news += 1
        if member.success and when:
            self._delays.append(max(0.0, when - member.began))

    def update(self, now: float) -> None:
        """Conversations count in the order in which they began, so the quick ones have no advantage.

        Each is waited for until nearly every success would have been reported. It counts as none until one is.
        """
        patience = 2 * float(np.quantile(self._delays, 0.95)) if self._delays else math.inf
        while self._waiting and (
            self._waiting[0].success is not None
            or now - self._waiting[0].began > patience
            or len(self._waiting) > WINDOW
        ):
            self.counted.append(self._waiting.popleft())
            self._news += 1
        if self._news > len(self.counted) // _UPDATES_PER_WINDOW:
            self._news = 0
            self._forget_what_came_before_a_drop()
            self._weigh()

    def _forget_what_came_before_a_drop(self) -> None:
        served = [one for one in self.counted if one.group != "control"]
        if (start := start_of_a_drop(np.array([bool(one.success) for one in served], bool))) is not None:
            self._has_dropped = True
            while self.counted[0] is not served[start]:
                self.counted.popleft()

    def _weigh(self) -> None:
        counted = self.counted
        evidence = Evidence(
            in_trial=np.array([one.group == "trial" for one in counted], bool),
            in_control=np.array([one.group == "control" for one in counted], bool),
            odds=np.array([one.odds for one in counted], float),
            success=np.array([bool(one.success) for one in counted], bool),
        )
        self.loss_bound, self._has_outcomes = loss_bound(evidence), bool(evidence.success.any())
        control, served = evidence.success[evidence.in_control], evidence.success[~evidence.in_control]
        if not (len(control) and len(served)):
            self.only_reads = self._has_dropped and bool(self._control_share)
            return
        theirs, ours = rate_of(control.tolist()), rate_of(served.tolist())
        is_plain = self._has_dropped or ours.interval[1] < theirs.interval[0]
        # Once they are closed, the cascade does well again. So only the trial can open them.
        self.only_reads = self.only_reads or (is_plain and ours.rate < (1 - self._margin) * theirs.rate)

    def standing(self, now: float) -> Standing:
        self.update(now)
        outcomes: defaultdict[str, list[int]] = defaultdict(list)
        for member in self.counted:
            if member.success is not None:
                outcomes["control" if member.group == "control" else "cascade"].append(member.success)
                outcomes["trial"] += [member.success] if member.group == "trial" else []
        every, control = list(self._totals.values()), self._totals.get("control", _Totals())
        calls = bill = money = None
        if control.conversations >= _FEWEST_TO_COMPARE_COSTS and control.calls and control.cost:
            times = sum(one.conversations for one in every) / control.conversations
            calls = 1 - sum(one.calls for one in every) / (times * control.calls)
            bill = 1 - sum(one.cost for one in every) / (times * control.cost)
            money = bill * times * control.cost if self.is_money else None
        return Standing(
            conversations={group: one.conversations for group, one in self._totals.items()},
            success={name: rate_of(own) for name, own in outcomes.items() if own},
            loss_bound=self.loss_bound,
            margin=self._margin,
            trial_share=self.trial_share,
            only_reads=self.only_reads,
            calls_saved=calls,
            bill_saved=bill,
            money_saved=money,
        )

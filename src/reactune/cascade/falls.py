"""Noticing that a student has turned bad. After months of good traffic, a bound on the mean would be slow to."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from reactune.cascade.live_bound import Flags

# Both are strict, since they are tested again with every outcome.
_LOG_LIKELIHOOD_OF_A_FALL = 12
_CHANCE_OF_A_GAP = 0.001
_CHANCE_THAT_CONFIRMS_A_FALL = 0.02


@dataclass(frozen=True)
class Outcomes:
    """An entry for each conversation, in the order in which they began."""

    success: Flags
    is_reported: Flags
    in_control: Flags

    def start_of_a_fall(self, group: Flags) -> int | None:
        """Of the latest."""
        latest, later = None, group.copy()
        while (start := self._plainest_fall(later)) is not None:
            latest, later[:start] = start, False
        return latest

    def _plainest_fall(self, group: Flags) -> int | None:
        """Reported failures show one. Silence does only if the control group is still heard from."""
        if (start := self._change_point(group & self.is_reported)) is not None:
            return start
        start = self._change_point(group)
        return start if start is not None and self._chance_of(group, start) < _CHANCE_THAT_CONFIRMS_A_FALL else None

    def is_behind(self, group: Flags, margin: float) -> bool:
        """Whether the group has done worse than the control group by more than the margin, since any fall."""
        fall = self.start_of_a_fall(group)
        if fall is None and self._chance_of(group, 0) >= _CHANCE_OF_A_GAP:
            return False
        ours, theirs = self._since(group, fall or 0), self._since(self.in_control, fall or 0)
        return not len(theirs) or bool(ours.mean() < (1 - margin) * theirs.mean())

    def _since(self, group: Flags, start: int) -> Flags:
        return self.success[start:][group[start:]]

    def _chance_of(self, group: Flags, start: int) -> float:
        """Of its being so far behind the control group, by Fisher's exact test, while it had members."""
        end = int(np.flatnonzero(group)[-1]) + 1 if group.any() else 0
        ours, theirs = (self.success[start:end][one[start:end]] for one in (group, self.in_control))
        if not (len(ours) and len(theirs)):
            return 1
        return float(
            scipy.stats.hypergeom.cdf(ours.sum(), len(ours) + len(theirs), ours.sum() + theirs.sum(), len(ours))
        )

    def _change_point(self, group: Flags) -> int | None:
        """The place from which a lower rate of success explains the group's outcomes far better than one rate does."""
        success = self.success[group].astype(int)
        if len(success) < 2:
            return None
        before, won_before = np.arange(1, len(success)), np.cumsum(success)[:-1]
        after, won_after = len(success) - before, success.sum() - won_before
        gain = _fit(won_before, before) + _fit(won_after, after) - _fit(success.sum(), len(success))
        gain[won_after / after >= won_before / before] = 0
        return int(np.flatnonzero(group)[gain.argmax() + 1]) if gain.max() > _LOG_LIKELIHOOD_OF_A_FALL else None


def _fit(won: NDArray[np.int_] | np.int_, count: NDArray[np.int_] | int) -> NDArray[np.float64]:
    """The log likelihood of these outcomes, at their own rate."""
    return np.asarray(scipy.special.xlogy(won, won / count) + scipy.special.xlogy(count - won, 1 - won / count))

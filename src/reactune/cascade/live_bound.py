"""An anytime-valid upper bound on the success that a cascade loses, from conversations that were assigned by chance.

Only a reported success counts, and the loss is relative: 1 - (the trial's rate) / (the control group's). Whatever
share of the successes is reported, and however late, it scales both rates alike and cancels. The relative loss is
never less than the loss in points.

A loss is ruled out once a gambler who bets against it, conversation by conversation, has 20 times the stake. Were it
true, that would ever happen with a chance of 1 in 20 at most (Waudby-Smith and Ramdas, "Estimating means of bounded
random variables by betting", 2024).
"""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from reactune.evaluation.statistics import CONFIDENCE

# The stake is spread over these. Small bets win where outcomes are noisy, and large ones where few fail.
_BETS = np.array([0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 0.7, 0.95])[:, None]
_HALVINGS, _RECENT = 11, 200

Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Evidence:
    """An entry for each conversation, in the order in which they began."""

    in_trial: Flags
    in_control: Flags
    odds: NDArray[np.float64]
    """Its chance of the trial over that of the control group, when it was assigned."""
    success: Flags


def loss_bound(evidence: Evidence) -> float:
    """Of the mean loss over the trial's conversations."""
    success = evidence.success.astype(float)
    # Any rate that is known beforehand leaves the mean of a bet as it is. One near the truth makes it less noisy.
    won, place = np.cumsum(success) - success, np.arange(len(success))
    start = np.maximum(0, place - _RECENT)
    usual = (1 + won - won[start]) / (1 + place - start)
    scale = np.maximum(1, evidence.odds * (1 - usual))  # so that no bet can lose all

    def is_ruled_out(loss: float) -> bool:
        trial = evidence.in_trial * (success - (1 - loss) * usual)
        control = evidence.in_control * evidence.odds * (1 - loss) * (usual - success)
        wealth = scipy.special.logsumexp(np.log1p(_BETS * (trial + control) / scale).sum(axis=1)) - np.log(len(_BETS))
        return bool(wealth >= -np.log(1 - CONFIDENCE))

    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if is_ruled_out(middle) else (middle, high)
    return high

"""Intervals for a success rate and for a paired difference, and what they allow one to say."""

from collections.abc import Sequence
from math import sqrt

from scipy.optimize import brentq
from scipy.stats import binomtest, norm

from reactune.core.report import Rate, Verdict

CONFIDENCE = 0.95

Interval = tuple[float, float]

_Z = float(norm.ppf((1 + CONFIDENCE) / 2))
_EDGE = 1e-12


def rate_interval(successes: int, n: int) -> Interval:
    low, high = binomtest(successes, n).proportion_ci(CONFIDENCE, method="wilson")
    return float(low), float(high)


def rate_of(outcomes: Sequence[bool]) -> Rate:
    n, successes = len(outcomes), sum(outcomes)
    return Rate(n=n, successes=successes, rate=successes / n, interval=rate_interval(successes, n))


def difference_interval(wins: int, losses: int, n: int) -> Interval:
    """Tango's score interval. Of `n` paired tasks, one arm alone solved `wins`, and the other `losses`.

    Unlike a bootstrap, it does not shrink to a point when the arms agree on every task.
    """
    return -_upper_limit(losses, wins, n), _upper_limit(wins, losses, n)


def _upper_limit(wins: int, losses: int, n: int) -> float:
    def excess(difference: float) -> float:
        # The likeliest share of losses, were this the true difference, is the root of a quadratic.
        linear = (2 * n - wins + losses) * difference - wins - losses
        root = sqrt(max(0.0, linear**2 + 8 * n * losses * difference * (1 - difference)))
        variance = n * ((root - linear) / (2 * n) + difference * (1 - difference))
        return n * difference - (wins - losses) - _Z * sqrt(max(0.0, variance))

    return 1.0 if wins == n else float(brentq(excess, (wins - losses) / n + 1e-9, 1 - _EDGE))


def verdict(interval: Interval, margin: float) -> Verdict:
    low, high = interval
    if low > 0:
        return "better"
    if high < 0:
        return "worse"
    return "as good" if low >= -margin else "too few tasks"

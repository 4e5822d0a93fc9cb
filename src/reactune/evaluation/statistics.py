"""Intervals for a success rate and for a paired difference, and what they allow one to say."""

from collections.abc import Sequence
from math import ceil, log, sqrt
from statistics import NormalDist, fmean

import scipy  # its parts take a second to import, and load only once they are used

from reactune.evaluation.report import Comparison, Rate, Verdict

CONFIDENCE = 0.95

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
_EDGE = 1e-12
_ROUND_NUMBERS: list[int] = [first * 10**power for power in range(5) for first in (10, 15, 20, 30, 40, 50, 60, 80)]


def rate_interval(successes: float, n: float) -> Interval:
    """Wilson's."""
    rate, spread = successes / n, _Z**2 / n
    half = sqrt(spread * rate * (1 - rate) + spread**2 / 4)
    low, high = ((rate + spread / 2 + side * half) / (1 + spread) for side in (-1, 1))
    return (low if rate > 0 else 0.0), (high if rate < 1 else 1.0)


def rate_of(outcomes: Sequence[int], size: float | None = None) -> Rate:
    """Where the outcomes are not independent, `size` is how many they are worth (Korn and Graubard, 1998)."""
    n, successes = len(outcomes), sum(outcomes)
    rate, worth = successes / n, size or n
    return Rate(n=n, successes=successes, rate=rate, interval=rate_interval(rate * worth, worth))


def difference_interval(wins: float, losses: float, n: float) -> Interval:
    """Tango's score interval. Of `n` paired tasks, one arm alone solved `wins`, and the other `losses`.

    Unlike a bootstrap, it does not shrink to a point when the arms agree on every task.
    """
    return -_upper_limit(losses, wins, n), _upper_limit(wins, losses, n)


def _upper_limit(wins: float, losses: float, n: float) -> float:
    def excess(difference: float) -> float:
        # The likeliest share of losses, were this the true difference, is the root of a quadratic.
        linear = (2 * n - wins + losses) * difference - wins - losses
        root = sqrt(max(0.0, linear**2 + 8 * n * losses * difference * (1 - difference)))
        variance = n * ((root - linear) / (2 * n) + difference * (1 - difference))
        return n * difference - (wins - losses) - _Z * sqrt(max(0.0, variance))

    return 1.0 if wins == n else float(scipy.optimize.brentq(excess, (wins - losses) / n + 1e-9, 1 - _EDGE))


def loss_bound(wins: int, losses: int, n: int) -> float:
    """The most that the true share of losses, less that of wins, can be, at one-sided `CONFIDENCE`.

    It joins the two exact Clopper-Pearson limits as Zou and Donner (2008) do. Tango's is right only on average.
    """
    won, lost = wins / n, losses / n
    fewer_wins = won - scipy.stats.beta.ppf(1 - CONFIDENCE, wins, n - wins + 1) if wins else 0.0
    more_losses = scipy.stats.beta.ppf(CONFIDENCE, losses + 1, n - losses) - lost if losses < n else 0.0
    # A task that is won is not lost, so the two shares err in opposite directions.
    correlation = sqrt(won * lost / ((1 - won) * (1 - lost))) if wins and losses else 0.0
    return lost - won + sqrt(fewer_wins**2 + more_losses**2 + 2 * correlation * fewer_wins * more_losses)


def tasks_needed(margin: float) -> int:
    """The fewest on which losing none shows that the loss is within the margin."""
    return ceil(log(1 - CONFIDENCE) / log(1 - margin)) if margin < 1 else 1


def verdict(interval: Interval, margin: float) -> Verdict:
    low, high = interval
    if low > 0:
        return "better"
    if high < 0:
        return "worse"
    return "as good" if low >= -margin else "too few tasks"


Clusters = Sequence[Sequence[int]]
"""Outcomes in groups that are independent of one another, such as the turns of each conversation."""


def clustered_rate(clusters: Clusters) -> Rate | None:
    """None if there is no outcome."""
    flat = [outcome for cluster in clusters for outcome in cluster]
    return rate_of(flat, effective_size(clusters)) if flat else None


def compared(gains: Sequence[int], margin: float, size: float | None = None) -> Comparison:
    """From paired outcomes, each 1, 0 or -1. Where they are not independent, `size` is how many they are worth."""
    n, wins, losses = len(gains), gains.count(1), gains.count(-1)
    share = (size or n) / n
    interval = difference_interval(wins * share, losses * share, n * share)
    judged = verdict(interval, margin)
    return Comparison(
        n=n,
        wins=wins,
        losses=losses,
        difference=(wins - losses) / n,
        interval=interval,
        margin=margin,
        verdict=judged,
        enough=_enough(wins / n, losses / n, n, share, margin) if judged == "too few tasks" else None,
    )


def _enough(won: float, lost: float, n: int, worth: float, margin: float) -> int | None:
    """The first round number of tasks, above `n`, at which these shares give a verdict."""
    for tasks in (tasks for tasks in _ROUND_NUMBERS if tasks > n):
        size = tasks * worth
        if verdict(difference_interval(won * size, lost * size, size), margin) != "too few tasks":
            return tasks
    return None


def clustered_comparison(gains: Clusters, margin: float) -> Comparison | None:
    flat = [gain for cluster in gains for gain in cluster]
    return compared(flat, margin, effective_size(gains)) if flat else None


def effective_size(clusters: Clusters) -> float:
    """How many independent outcomes would give as wide an interval. Few clusters widen it, as in a t test."""
    clusters = [one for one in clusters if one]
    groups, outcomes = len(clusters), [outcome for one in clusters for outcome in one]
    if groups == 1:
        return 1.0
    n, mean = len(outcomes), fmean(outcomes)
    independent = sum((outcome - mean) ** 2 for outcome in outcomes)
    clustered = sum((sum(one) - mean * len(one)) ** 2 for one in clusters) * groups / (groups - 1)
    # Where all outcomes are alike, nothing shows that those of a cluster are worth more than one.
    size = n / max(1.0, clustered / independent) if independent else groups
    return max(1.0, size * float(_Z / scipy.stats.t.ppf((1 + CONFIDENCE) / 2, groups - 1)) ** 2)

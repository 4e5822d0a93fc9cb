import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.evaluation.statistics import difference_interval, rate_interval, verdict


def test_the_rate_interval_is_wilsons():
    assert rate_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_arms_that_always_agree_still_leave_doubt():
    bound = 1.959964**2 / (50 + 1.959964**2)
    assert difference_interval(0, 0, 50) == pytest.approx((-bound, bound))


@given(st.integers(0, 400), st.integers(0, 400), st.integers(0, 400))
def test_the_interval_holds_the_estimate_and_excludes_zero_as_mcnemars_test_does(wins, losses, ties):
    n = max(1, wins + losses + ties)
    low, high = difference_interval(wins, losses, n)
    assert -1 <= low <= (wins - losses) / n <= high <= 1
    assert (low > 0) == (wins - losses > 1.959964 * (wins + losses) ** 0.5)


@pytest.mark.parametrize(("win", "loss", "n"), [(0.3, 0.1, 60), (0.05, 0.05, 100), (0.6, 0.02, 30)])
def test_the_interval_covers_the_truth_95_times_in_100(win, loss, n):
    draws = numpy.random.default_rng(0).multinomial(n, [win, loss, 1 - win - loss], size=2000).tolist()
    intervals = [difference_interval(wins, losses, n) for wins, losses, _ in draws]
    assert 0.93 < numpy.mean([low <= win - loss <= high for low, high in intervals]) < 0.98


@pytest.mark.parametrize(
    ("interval", "expected"),
    [((0.01, 0.3), "better"), ((-0.3, -0.01), "worse"), ((-0.04, 0.03), "as good"), ((-0.2, 0.2), "too few tasks")],
)
def test_verdicts(interval, expected):
    assert verdict(interval, margin=0.05) == expected

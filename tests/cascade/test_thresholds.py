"""The bound on what a cascade loses, and the choice of its threshold."""

import numpy as np
import pytest
from scipy.stats import multinomial

from reactune.cascade.thresholds import LEVELS, Outcome, choose, curve_point, too_few
from reactune.evaluation.statistics import loss_bound, tasks_needed


def test_five_points_need_59_tasks():
    assert tasks_needed(0.05) == 59
    assert loss_bound(0, 0, 59) <= 0.05 < loss_bound(0, 0, 58)
    assert too_few(59, 0.05, 0.5) == ""
    assert "needs 59" in too_few(58, 0.05, 0.5) and "at least 118" in too_few(58, 0.05, 0.5)
    assert "Raise compare.margin" in too_few(10**6, 0, 0.5)
    assert (loss_bound(0, 9, 9), loss_bound(9, 0, 9) < 0) == (1, True)


@pytest.mark.parametrize("n", [59, 100])
def test_a_loss_of_just_the_margin_passes_at_most_one_time_in_twenty(n):
    """Summed over every outcome, whatever share of the tasks the two sides differ on by chance."""
    outcomes = [(wins, losses, n - wins - losses) for wins in range(45) for losses in range(min(45, n - wins))]
    passing = [one for one in outcomes if loss_bound(one[0], one[1], n) <= 0.05]
    chances = [multinomial.pmf(passing, n, [p, p + 0.05, 0.95 - 2 * p]).sum() for p in (1e-9, 0.005, 0.02, 0.1, 0.2)]
    assert 0.03 < max(chances) <= 0.05


def simulate(random, tasks, levels):
    """Three steps a task. The student is less often wrong where it is sure, and the teacher is wrong at times too."""
    confidence = random.beta(4, 0.7, (tasks, 3))
    student_errs, teacher_errs = random.random((2, tasks, 3)) < [0.6 * (1 - confidence), np.full((tasks, 3), 0.02)]
    for level in levels:
        is_own = confidence >= level
        yield ~np.where(is_own, student_errs, teacher_errs).any(1), 3 - is_own.sum(1)


@pytest.mark.slow
def test_the_chosen_threshold_keeps_its_bound_in_simulation():
    random, levels, trials = np.random.default_rng(0), LEVELS[:-1], 400
    rates = [success.mean() for success, _ in simulate(random, 400_000, levels)]
    true_loss = {level: rates[0] - rate for level, rate in zip(levels, rates, strict=True)}

    def trial():
        played = [
            [Outcome(bool(ok), 3, int(n)) for ok, n in zip(*one, strict=True)] for one in simulate(random, 200, levels)
        ]
        curve = [curve_point(level, own, played[0]) for level, own in zip(levels, played, strict=True)]
        unguarded = min(one.threshold or 1 for one in curve if one.losses - one.wins <= 0.05 * 200)
        return choose(curve, 0.05), unguarded

    chosen, unguarded = zip(*(trial() for _ in range(trials)), strict=True)
    assert sum(true_loss.get(one, 0) > 0.05 for one in chosen) <= 0.05 * trials
    assert sum(one is not None for one in chosen) > 0.8 * trials
    assert sum(true_loss.get(one, 0) > 0.05 for one in unguarded) > 0.2 * trials  # so the world can break a bound


def test_of_thresholds_that_hand_over_alike_the_highest_is_chosen():
    handed_over = {LEVELS[0]: 2, 0.99: 1, 0.9: 0, 0.5: 0, 0.01: 0}
    teacher = [Outcome(True, 2, 2)] * 59
    curve = [curve_point(level, [Outcome(True, 2, steps)] * 59, teacher) for level, steps in handed_over.items()]
    assert (choose(curve, 0.05), choose(curve[:1], 0.05)) == (0.9, None)

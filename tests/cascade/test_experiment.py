"""The live bound and the groups, on simulated traffic."""

import random

import pytest

from benchmarks.live_bound import MARGIN, Traffic, simulate
from reactune.cascade.experiment import Experiment

RUNS = 8


@pytest.mark.parametrize(
    "traffic",
    [
        Traffic(0.95, 0.8, length=800),
        Traffic(0.95, 0.8, reported=(0.9, 0.1), delay=(1, 100), length=800),
        Traffic(0.99, 0.99, later=0.5, reported=(1, 0), length=1200),
    ],
)
def test_the_bound_covers_the_loss_and_the_loss_stays_within_the_margin(traffic):
    results = [simulate(traffic, seed, look_every=20) for seed in range(RUNS)]
    assert sum(one.is_covered for one in results) >= RUNS - 1
    assert all(one.lost < MARGIN and one.trial_share < 0.5 for one in results)


def test_a_good_student_gets_all_but_the_control_group():
    assert simulate(Traffic(1, 1, length=700), 0).trial_share == pytest.approx(0.9)


def serve(experiment, chats, outcome, start=0):
    groups = []
    for now in range(start, start + chats):
        experiment.update(now)
        experiment.add(member := experiment.draw(str(now), now))
        if (success := outcome(member.group)) is not None:
            experiment.set_outcome(member, success, now + 0.5)
        groups.append(member.group)
    return groups


@pytest.mark.parametrize(("control_share", "outcome"), [(0.1, None), (0.1, False), (0, True)])
def test_nothing_unproven_opens_without_a_success_or_a_control_group(control_share, outcome):
    assert "trial" not in serve(Experiment(MARGIN, control_share, random.Random(0)), 200, lambda group: outcome)


def test_with_no_evidence_the_trial_is_the_margin():
    experiment = Experiment(MARGIN, 0.1, random.Random(0))
    serve(experiment, 2, lambda group: True)
    assert experiment.trial_share == MARGIN


@pytest.mark.parametrize("good_chats", [0, 200])
def test_outcomes_that_belie_the_logs_leave_only_reads_outside_the_trial(good_chats):
    experiment = Experiment(MARGIN, 0.1, random.Random(0))
    serve(experiment, good_chats, lambda group: True)
    assert not experiment.only_reads
    serve(experiment, 100, lambda group: group in ("control", "reads"), start=good_chats)
    assert experiment.only_reads and "train again" in experiment.notice
    assert serve(experiment, 200, lambda group: group in ("control", "reads"), start=400).count("proven") == 0


def test_an_outage_of_the_outcomes_is_no_fall_and_is_undone_when_they_come():
    experiment = Experiment(MARGIN, 0.1, random.Random(0))
    serve(experiment, 700, lambda group: True)
    serve(experiment, 40, lambda group: None, start=700)
    assert not experiment.standing(750).notice
    serve(experiment, 200, lambda group: None, start=750)
    silent = experiment.standing(1000)
    assert (silent.trial_share, silent.only_reads) == (0, False) and "No success was reported" in silent.notice
    for member in [one for one in experiment.members if one.success is None]:
        experiment.set_outcome(member, True, 1001)
    assert experiment.standing(1002).trial_share == pytest.approx(0.9)


def test_a_later_verdict_counts():
    experiment = Experiment(MARGIN, 0.1, random.Random(0))
    serve(experiment, 300, lambda group: True)
    bound = experiment.standing(300).loss_bound
    for member in [one for one in experiment.members if one.group == "trial"][::3]:
        experiment.set_outcome(member, False, 301)
    assert experiment.standing(302).loss_bound > max(2 * bound, 1 / 3)

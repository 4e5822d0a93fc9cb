"""The live bound's coverage, by simulation. Usage: python -m benchmarks.live_bound [RUNS]

A run fails if, at any moment, the bound is below the mean loss of the trial's conversations so far. Once the student
has turned bad, those are the ones since the fall that was found.
"""

import heapq
import random
import sys
from dataclasses import dataclass
from statistics import fmean, median

from reactune.cascade.experiment import Experiment

MARGIN, CONTROL_SHARE = 0.05, 0.1


@dataclass(frozen=True)
class Traffic:
    """Time is counted in conversations. Each pair is for a success and for a failure."""

    teacher: float
    student: float
    later: float | None = None
    """The student's success from halfway on."""
    reported: tuple[float, float] = (1, 1)
    delay: tuple[float, float] = (2, 2)
    length: int = 2000


@dataclass
class Result:
    is_covered: bool
    lost: float
    """The share of all conversations that the trial lost, in expectation."""
    trial_share: float
    """At the end."""
    opened_after: int | None
    narrowed_after: int | None
    """How long after the student turned bad the trial had halved."""


def simulate(traffic, seed, look_every=10):
    draw = random.Random(seed)
    experiment = Experiment(MARGIN, CONTROL_SHARE, draw)
    arriving, losses, result, half = [], {}, Result(True, 0, 0, None, None), traffic.length // 2
    for now in range(traffic.length):
        while arriving and arriving[0][0] <= now:
            _, _, member, success = heapq.heappop(arriving)
            experiment.set_outcome(member, success, now)
        if not now % look_every:
            experiment.update(now)
            weighed = [(one.odds, losses[one]) for one in experiment.weighed if one.odds]
            if weighed and experiment.loss_bound < fmean([loss for _, loss in weighed], [odds for odds, _ in weighed]):
                result.is_covered = False
        member = experiment.draw(str(now), now)
        experiment.add(member)
        student = traffic.student if traffic.later is None or now < half else traffic.later
        losses[member] = 1 - student / traffic.teacher
        result.lost += experiment.trial_share * (traffic.teacher - student) / traffic.length
        success = draw.random() < (student if member.group == "trial" else traffic.teacher)
        if draw.random() < traffic.reported[not success]:
            heapq.heappush(arriving, (now + draw.expovariate(1 / traffic.delay[not success]), now, member, success))
        if now == half:
            widest = experiment.trial_share
        if result.opened_after is None and experiment.trial_share >= 1 - CONTROL_SHARE:
            result.opened_after = now
        if traffic.later and now > half and not result.narrowed_after and experiment.trial_share <= widest / 2:
            result.narrowed_after = now - half
    result.trial_share = experiment.trial_share
    return result


CASES = {
    "both always succeed": Traffic(1, 1),
    "both 90%": Traffic(0.9, 0.9, length=10_000),
    "95% against 85%": Traffic(0.95, 0.85),
    "the same, failures late and mostly unreported": Traffic(0.95, 0.85, reported=(0.9, 0.2), delay=(2, 200)),
    "the same, half of all unreported": Traffic(0.95, 0.85, reported=(0.5, 0.5), delay=(20, 20)),
    "both 99%, and then the student 60%": Traffic(0.99, 0.99, later=0.6),
    "the same, failures never reported": Traffic(0.99, 0.99, later=0.6, reported=(1, 0), delay=(10, 10)),
}


def _usual(values):
    known = [one for one in values if one is not None]
    return f"{median(known):,.0f} ({len(known)} runs)" if known else "never"


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    for name, traffic in CASES.items():
        results = [simulate(traffic, seed, traffic.length // 200) for seed in range(runs)]
        print(
            f"{name}: covered in {sum(one.is_covered for one in results)} of {runs}; "
            f"lost {fmean(one.lost for one in results):.1%}, at worst {max(one.lost for one in results):.1%}; "
            f"trial at the end {median(one.trial_share for one in results):.0%}; "
            f"open after {_usual(one.opened_after for one in results)}; "
            f"halved after {_usual(one.narrowed_after for one in results)}",
            flush=True,
        )

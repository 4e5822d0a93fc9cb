"""What a cascade saves on all of a run's held-out successes. Usage: python -m benchmarks.replayed_cascade RUN_FOLDER

`compare` chooses the gates on one half, and reports on the other. This also does the reverse, so that each one
counts, under gates that were chosen without it. With `--first`, only each task's first logged conversation counts.
"""

import sys
from collections import Counter

from reactune.cascade.arm import CascadeArm, calibrated_gate, threshold_gate
from reactune.cascade.doubts import learnt_episodes
from reactune.cascade.gates import GateSearch
from reactune.cascade.replayed import replayed_chats
from reactune.cascade.savings import saved_in
from reactune.cascade.thresholds import TEACHER_ALONE
from reactune.cascade.wording import free_wording
from reactune.core.records import FINISH
from reactune.evaluation.arms import TUNED, Study, build_arm
from reactune.evaluation.evaluation import Evaluation
from reactune.evaluation.held_out import HeldOut
from reactune.evaluation.report import Calibration
from reactune.run import Run


def main(run, only_first):
    student, held_out = build_arm(TUNED, run), HeldOut.of(run)
    free, learnt = free_wording(learnt_episodes(student.student, run)), set(student.student.question_digests)
    jobs = [job for job in held_out.conversations if not (only_first and job.sample)]
    assert learnt.isdisjoint(job.logged.question_key for job in jobs), "the student has learnt a held-out request"
    arm = CascadeArm.of("both-halves", Study.CALIBRATION, student, None, threshold_gate(TEACHER_ALONE, run), free)
    evaluation = Evaluation(arm, jobs, run, whole=True)
    evaluation.run()
    chats = replayed_chats(evaluation, free, run)
    sides = held_out.parted(run.config.cascade.calibration_share, run.config.seed)
    halves = [[chat for chat in chats if chat.logged.task_id in {one.id for one in side.everything}] for side in sides]

    def gate_from(half):
        independent = list({held_out.family(run.env.tasks.by_id[one.logged.task_id]): one for one in half}.values())
        search = GateSearch(half, independent, run.env.reads, threshold_gate(0, run), run.config.compare.margin)
        routes = [search.gate(name) for name in (*(tool.name for tool in run.env.tools), FINISH)]
        print("Gates:", {one.route: one.threshold or "on trial" for one in routes if one.state != "closed"})
        chosen = Calibration(fingerprint="", measure="agreement", tasks=len(half), margin=0, routes=routes)
        return calibrated_gate(chosen, run)

    apart, final = halves
    gates = [gate_from(apart)] * len(final) + [gate_from(final)] * len(apart)
    for name, own in ("The final half", final), ("Both halves", final + apart):
        outcomes = [chat.under(gate) for chat, gate in zip(own, gates, strict=False)]
        saved, requests = saved_in(own, outcomes, run), [one for chat in own for one in chat.requests]
        reads = sum(one.steps[0].tool in run.env.reads for one in requests)
        doubts = Counter(doubt for outcome in outcomes for doubt in outcome.doubts)
        print(
            f"{name}: {len(own)} conversations, {len(requests)} requests, {reads / len(requests):.0%} reads. "
            f"Calls saved {saved.calls:.1%} [{saved.interval[0]:.1%}, {saved.interval[1]:.1%}], bill {saved.bill:.1%}, "
            f"wasted reads {saved.wasted_reads}. Hand-overs: {dict(doubts.most_common())}"
        )


if __name__ == "__main__":
    with Run.reopen(sys.argv[1], None, quiet=False) as opened:
        main(opened, "--first" in sys.argv)

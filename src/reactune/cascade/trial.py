"""The cascade in a comparison: its threshold is chosen on some held-out tasks, and it is judged on the others."""

from dataclasses import dataclass

from reactune.cascade.arm import CascadeArm, calibration_fingerprint, stored_calibration, threshold_gate
from reactune.cascade.calibration import played_curve, played_outcome, replayed_curve
from reactune.cascade.policy import Gate, RandomGate
from reactune.cascade.thresholds import TEACHER_ALONE, choose, teacher_share, too_few, why_none
from reactune.core.files import write_record
from reactune.evaluation.arms import CASCADE, RANDOM, Arm, Study
from reactune.evaluation.evaluation import Evaluation
from reactune.evaluation.held_out import CHOOSING_SHARE, HeldOut, was_promoted
from reactune.evaluation.report import Calibration
from reactune.rollout.context import RunContext
from reactune.rollout.plans import Job


@dataclass(frozen=True)
class CascadeTrial:
    calibration: Calibration
    final: Evaluation
    """The teacher's own, where it takes every step of tasks that are played."""
    random: Evaluation | None = None


@dataclass(frozen=True)
class CascadeComparison:
    run: RunContext
    student: Arm
    teacher: Evaluation | None
    """On the final tasks. Without it, logged conversations stand for the teacher."""
    apart: HeldOut
    final: HeldOut

    def trial(self, wanted: list[str]) -> CascadeTrial | None:
        """Run those of its arms that are wanted. None if there is nothing to report."""
        is_wanted = CASCADE in wanted or RANDOM in wanted
        if not (calibration := self._calibrate() if is_wanted else stored_calibration(self.student, self.run)):
            return None
        if self.teacher and calibration.threshold is None:
            return CascadeTrial(calibration, self.teacher)
        gate = threshold_gate(calibration.threshold or TEACHER_ALONE, self.run)
        if not self.teacher:
            jobs = self.final.independent(self.final.conversations)
            return CascadeTrial(calibration, self._evaluated(self._arm(CASCADE, gate, Study.REPLAY), jobs, is_wanted))
        jobs = list(map(Job, self.final.tasks))
        final = self._evaluated(self._arm(CASCADE, gate), jobs, is_wanted)
        share = teacher_share(list(map(played_outcome, final.episodes() or ())))
        by_chance = self._arm(RANDOM, RandomGate(share, self.run.config.seed))
        return CascadeTrial(calibration, final, self._evaluated(by_chance, jobs, RANDOM in wanted))

    def _arm(self, name: str, gate: Gate, study: Study | None = None) -> CascadeArm:
        return CascadeArm.of(name, study, self.student, self.teacher.arm if self.teacher else None, gate)

    def _evaluated(self, arm: CascadeArm, jobs: list[Job], is_wanted: bool) -> Evaluation:
        evaluation = Evaluation(arm, jobs, self.run, whole=True)
        if is_wanted or evaluation.unscored:
            evaluation.run(only_score=not is_wanted)
        return evaluation

    def _calibrate(self) -> Calibration:
        run, apart, margin = self.run, self.apart, self.run.config.compare.margin
        jobs = apart.independent(list(map(Job, apart.tasks)) if self.teacher else apart.conversations)
        share = run.config.cascade.calibration_share * (1 - CHOOSING_SHARE if was_promoted(run) else 1)
        calibration = Calibration(
            fingerprint=calibration_fingerprint(self.student, run),
            measure="success" if self.teacher else "agreement",
            tasks=len(jobs),
            margin=margin,
            missing=too_few(len(jobs), margin, share),
        )
        arm = self._arm(CASCADE, threshold_gate(TEACHER_ALONE, run), Study.CALIBRATION)
        if not calibration.missing:
            if self.teacher:
                curve = played_curve(arm, [job.task for job in jobs], run)
            else:
                curve = replayed_curve(Evaluation(arm, jobs, run, whole=True), run)
            calibration.curve, calibration.threshold = curve, choose(curve, margin)
            calibration.missing = "" if calibration.threshold else why_none(curve, len(jobs), margin)
        write_record(run.folder.cascade, calibration)
        return calibration

"""The cascade in a comparison: its threshold is chosen on some held-out tasks, and it is judged on the others."""

from dataclasses import dataclass

from reactune.core.files import write_record
from reactune.core.report import Calibration
from reactune.policies.cascade import Gate, Lot
from reactune.rollout.arms import CASCADE, RANDOM, Arm
from reactune.rollout.cascade import CascadeArm, calibration_fingerprint, stored_calibration, threshold_gate
from reactune.rollout.context import RunContext
from reactune.rollout.evaluation import Evaluation
from reactune.rollout.held_out import HeldOut
from reactune.rollout.plans import Job
from reactune.stages.compare.calibration import played_curve, played_outcome, replayed_curve
from reactune.stages.compare.thresholds import TEACHER_ALONE, choose, teacher_share, too_few, why_none

CALIBRATION = f"{CASCADE}+calibration"


@dataclass(frozen=True)
class CascadeTrial:
    calibration: Calibration
    final: Evaluation
    """The teacher's own, where it takes every step of tasks that are played."""
    random: Evaluation | None = None


@dataclass(frozen=True)
class CascadeStudy:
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
            return CascadeTrial(calibration, self._evaluated(f"{CASCADE}+replay", gate, jobs, is_wanted))
        jobs = list(map(Job, self.final.tasks))
        final = self._evaluated(CASCADE, gate, jobs, is_wanted)
        share = teacher_share(list(map(played_outcome, final.episodes() or ())))
        return CascadeTrial(
            calibration, final, self._evaluated(RANDOM, Lot(share, self.run.config.seed), jobs, RANDOM in wanted)
        )

    def _arm(self, name: str, gate: Gate) -> CascadeArm:
        return CascadeArm.of(name, self.student, self.teacher.arm if self.teacher else None, gate)

    def _evaluated(self, name: str, gate: Gate, jobs: list[Job], is_wanted: bool) -> Evaluation:
        evaluation = Evaluation(self._arm(name, gate), jobs, self.run, whole=True)
        if is_wanted or evaluation.unscored:
            evaluation.run(only_score=not is_wanted)
        return evaluation

    def _calibrate(self) -> Calibration:
        run, apart, margin = self.run, self.apart, self.run.config.compare.margin
        jobs = apart.independent(list(map(Job, apart.tasks)) if self.teacher else apart.conversations)
        calibration = Calibration(
            fingerprint=calibration_fingerprint(self.student, run),
            measure="success" if self.teacher else "agreement",
            tasks=len(jobs),
            margin=margin,
            missing=too_few(len(jobs), margin, run.config.cascade.calibration_share),
        )
        arm = self._arm(CALIBRATION, threshold_gate(TEACHER_ALONE, run))
        if not calibration.missing:
            if self.teacher:
                curve = played_curve(arm, [job.task for job in jobs], run)
            else:
                curve = replayed_curve(Evaluation(arm, jobs, run, whole=True), run)
            calibration.curve, calibration.threshold = curve, choose(curve, margin)
            calibration.missing = "" if calibration.threshold else why_none(curve, len(jobs), margin)
        write_record(run.folder.cascade, calibration)
        return calibration

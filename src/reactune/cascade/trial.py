"""The cascade in a comparison: its gates are chosen on some held-out tasks, and it is judged on the others."""

from dataclasses import dataclass, replace

from reactune.cascade.arm import (
    CascadeArm,
    calibrated_gate,
    calibration_fingerprint,
    stored_calibration,
    threshold_gate,
)
from reactune.cascade.calibration import played_curve, played_outcome
from reactune.cascade.doubts import learnt_episodes
from reactune.cascade.gates import GateSearch
from reactune.cascade.policy import Gate, RandomGate
from reactune.cascade.replayed import replayed_chats
from reactune.cascade.reply_judge import ReplyVerdicts
from reactune.cascade.thresholds import TEACHER_ALONE, choose, teacher_share, too_few, why_none
from reactune.cascade.versions import save_gates
from reactune.cascade.wording import free_wording
from reactune.core.records import FINISH, solved
from reactune.evaluation.arms import CASCADE, RANDOM, Arm, Study
from reactune.evaluation.evaluation import Evaluation
from reactune.evaluation.held_out import CHOOSING_SHARE, HeldOut, was_promoted
from reactune.evaluation.report import Calibration, RouteGate
from reactune.rollout.context import RunContext
from reactune.rollout.plans import Job
from reactune.rollout.policies.confidence import FreeWording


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
        if self.teacher and not calibration.is_open:
            return CascadeTrial(calibration, self.teacher)
        gate, free = calibrated_gate(calibration, self.run), calibration.free_wording
        if not self.teacher:
            final = self._evaluated(self._replaying(CASCADE, Study.REPLAY, free), self.final.conversations, is_wanted)
            if is_wanted:
                ReplyVerdicts(self.run).complete(final)
            return CascadeTrial(calibration, final)
        jobs = list(map(Job, self.final.tasks))
        final = self._evaluated(self._playing(CASCADE, gate, free), jobs, is_wanted)
        share = teacher_share(list(map(played_outcome, final.episodes() or ())))
        by_chance = self._playing(RANDOM, RandomGate(share, self.run.config.seed), free)
        return CascadeTrial(calibration, final, self._evaluated(by_chance, jobs, RANDOM in wanted))

    def _playing(self, name: str, gate: Gate, free: FreeWording, study: Study | None = None) -> CascadeArm:
        assert self.teacher
        return CascadeArm.of(name, study, self.student, self.teacher.arm, gate, free)

    def _replaying(self, name: str, study: Study, free: FreeWording) -> CascadeArm:
        return CascadeArm.of(name, study, self.student, None, threshold_gate(TEACHER_ALONE, self.run), free)

    def _evaluated(self, arm: Arm, jobs: list[Job], is_wanted: bool) -> Evaluation:
        evaluation = Evaluation(arm, jobs, self.run, whole=True)
        if is_wanted or evaluation.unscored:
            evaluation.run(only_score=not is_wanted)
        return evaluation

    def _calibrate(self) -> Calibration:
        run, apart = self.run, self.apart
        assert self.student.student
        jobs = apart.independent(list(map(Job, apart.tasks)) if self.teacher else apart.conversations)
        calibration = Calibration(
            fingerprint=calibration_fingerprint(self.student, run),
            measure="success" if self.teacher else "agreement",
            tasks=len(jobs),
            margin=run.config.compare.margin,
            free_wording=free_wording(learnt_episodes(self.student.student, run)),
        )
        if not self.teacher:
            routes = [*(tool.name for tool in self.student.agent.prompt.tools), FINISH]
            calibration.routes = self._gates(CASCADE, routes, apart.conversations, calibration.free_wording)
            calibration.missing = "" if calibration.is_open else "No route is open. Its row says what would open it."
        else:
            self._play_for_a_threshold(calibration, jobs)
        if self.teacher and calibration.threshold is None and run.env.reads:  # a read needs no bound
            logged = apart.conversations or self._teachers_successes(jobs)
            calibration.routes = self._gates("cascade-reads", sorted(run.env.reads), logged, calibration.free_wording)
        save_gates(run, self.student.student, calibration)
        return calibration

    def _play_for_a_threshold(self, calibration: Calibration, jobs: list[Job]) -> None:
        """One for all routes, since the scorer judges whole tasks."""
        run, margin = self.run, calibration.margin
        share = run.config.cascade.calibration_share * (1 - CHOOSING_SHARE if was_promoted(run) else 1)
        calibration.missing = too_few(len(jobs), margin, share)
        if not calibration.missing:
            arm = self._playing(
                CASCADE, threshold_gate(TEACHER_ALONE, run), calibration.free_wording, Study.CALIBRATION
            )
            curve = played_curve(arm, [job.task for job in jobs], run)
            calibration.curve, calibration.threshold = curve, choose(curve, margin)
            calibration.missing = "" if calibration.threshold else why_none(curve, len(jobs), margin)

    def _teachers_successes(self, jobs: list[Job]) -> list[Job]:
        """They stand for a log, where the run has none."""
        assert self.teacher
        evaluation = self._evaluated(replace(self.teacher.arm, study=Study.CALIBRATION), jobs, is_wanted=True)
        evaluation.check_whole()
        played = zip(evaluation.jobs, evaluation.episodes() or (), strict=True)
        return [replace(job, logged=episode) for job, episode in played if solved(episode)]

    def _gates(self, name: str, routes: list[str], jobs: list[Job], free: FreeWording) -> list[RouteGate]:
        run, evaluation = (
            self.run,
            self._evaluated(self._replaying(name, Study.CALIBRATION, free), jobs, is_wanted=True),
        )
        evaluation.check_whole()
        if FINISH in routes:
            ReplyVerdicts(run).complete(evaluation)
        chats = replayed_chats(evaluation, free, run)
        chosen = {job.logged.key for job in self.apart.independent(jobs) if job.logged}
        independent = [chat for chat in chats if chat.logged.key in chosen]
        search = GateSearch(chats, independent, run.env.reads, threshold_gate(0, run), run.config.compare.margin)
        return list(map(search.gate, routes))

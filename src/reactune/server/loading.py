"""One version of a student, made ready to serve."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from reactune.cascade.arm import calibrated_gate, calibration_fingerprint, threshold_gate
from reactune.cascade.doubts import learnt_episodes
from reactune.cascade.guardrails import Guardrails
from reactune.cascade.policy import Threshold
from reactune.cascade.successors import Successors
from reactune.cascade.versions import Version
from reactune.cascade.wording import free_wording
from reactune.core.records import FINISH
from reactune.core.text import digest
from reactune.evaluation.arms import SERVED, Arm, Live, build_arm, live_arm
from reactune.evaluation.report import Calibration
from reactune.models import open_model
from reactune.models.base import Model
from reactune.models.conversation_caches import ConversationCaches
from reactune.rollout.context import RunContext
from reactune.server.dispatcher import Dispatcher, Mode
from reactune.server.groups import Gates, Groups
from reactune.server.live_judge import LiveJudge
from reactune.server.metrics import Metrics
from reactune.server.recorder import Recorder
from reactune.student.server import check_student_server


@dataclass(eq=False)
class Served:
    version: Version
    live: Live
    guardrails: Guardrails
    dispatcher: Dispatcher


@asynccontextmanager
async def load(
    run: RunContext, version: Version, weights: Path, mode: Mode, metrics: Metrics, recorder: Recorder | None
) -> AsyncIterator[Served]:
    """`run` is this version's alone. What takes long is done in a thread, since requests go on meanwhile."""
    config, has_teacher = run.config, mode != "alone"
    run.folder.adapter = weights
    vars(config.agent).update({name: value for name, value in version.limits.items() if name in config.agent.auto})
    if has_teacher:
        config.student_server.retries = 0  # the teacher answers sooner than a retry would

    def prepare() -> tuple[Arm, Guardrails, Dispatcher, Gates | None]:
        import_module("scipy.stats")  # the first outcome would otherwise hold up every request for a second
        arm = build_arm(live_arm(config), run)
        assert arm.student
        guardrails = Guardrails(arm.student, run, has_teacher=has_teacher)
        # Gates hold only for the student and the settings that they were chosen under.
        stored = version.gates
        calibration = stored if stored and stored.fingerprint == calibration_fingerprint(arm, run) else None
        free = calibration.free_wording if calibration else free_wording(learnt_episodes(arm.student, run))
        successors = Successors(learnt_episodes(arm.student, run) if mode == "cascade" else ())
        dispatcher = Dispatcher(mode, free, successors, metrics, recorder, config, run.observer.note)
        return arm, guardrails, dispatcher, _gates(arm, calibration, run) if mode == "cascade" else None

    arm, guardrails, dispatcher, gates = await asyncio.to_thread(prepare)
    async with AsyncExitStack() as opened:
        model = await opened.enter_async_context(aclosing(await asyncio.to_thread(_open_model, arm, run)))
        metrics.add_tools(tool.name for tool in arm.agent.prompt.tools)
        if recorder and gates:
            dispatcher.groups = groups = Groups(gates, recorder.store, run)
            await groups.standing()
            if config.score.uses_judge and config.cascade.control_share:
                judge = await asyncio.to_thread(open_model, config.judge, spending=run.folder.spending)
                dispatcher.judge = await opened.enter_async_context(aclosing(LiveJudge(judge, groups, run)))
        opened.push_async_callback(dispatcher.aclose)
        yield Served(version, Live(arm, ConversationCaches(model)), guardrails, dispatcher)


def _open_model(arm: Arm, run: RunContext) -> Model:
    """In a loop of its own, so the model that is returned must not have been used yet."""
    if arm.base == SERVED and run.config.student_server.check:
        asyncio.run(check_student_server(run))
        run.config.student_server.check = False
    return asyncio.run(arm.open(run))


def _gates(student: Arm, calibration: Calibration | None, run: RunContext) -> Gates:
    """Without gates that hold for this student, it takes no step."""
    note, proven, on_trial = run.observer.note, threshold_gate(math.inf, run), None
    if least := run.config.cascade.threshold:
        note(f"The student acts at a confidence of {least:g} or more, by cascade.threshold. No log has tried that.")
        proven = threshold_gate(least, run)
    elif calibration:
        note(_what_is_open(calibration))
        proven, on_trial = calibrated_gate(calibration, run), calibrated_gate(calibration, run, on_trial=True)
    else:
        choose = f"reactune compare {run.folder.path} --arms cascade"
        note(f"The teacher takes every step, until this student has gates under these settings: {choose}")
    others = {FINISH, *(tool.name for tool in run.env.tools)} - run.env.reads
    reads = Threshold(proven.least, {**proven.by_tool, **dict.fromkeys(map(str.lower, others), math.inf)})
    return Gates(proven, on_trial or proven, reads, digest(student.identity(run), repr(proven), repr(on_trial)))


def _what_is_open(calibration: Calibration) -> str:
    if least := calibration.threshold:
        return f"The student acts at a confidence of {least:g} or more, and the teacher takes the other steps."
    if not calibration.is_open:
        return f"The teacher takes every step. {calibration.missing}"
    proven = ", ".join(one.name for one in calibration.routes if one.threshold) or "none"
    has_trial = any(one.trial_threshold for one in calibration.routes)
    trial = " The student also replies in a share of the conversations, which grows as you post outcomes."
    return f"The routes that are open: {proven}.{trial if has_trial else ''}"

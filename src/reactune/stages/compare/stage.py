"""Running the arms that still have tasks to do, and writing the report of all that are whole."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING

from reactune.config.schema import Config
from reactune.core.errors import InputError
from reactune.core.files import write_record, write_text
from reactune.core.records import Episode
from reactune.core.report import Report
from reactune.core.text import digest
from reactune.envs.base import Env
from reactune.envs.loading import open_small_talk
from reactune.policies.strategies import STRATEGIES
from reactune.rollout.agent import Agent
from reactune.rollout.arms import (
    BASELINE_TIME,
    CASCADE,
    LOGGED_ARM,
    RANDOM,
    SERVED,
    TEACHER,
    TUNED,
    Arm,
    arm_names,
    build_arm,
    check_name,
    few_shot_exemplars,
    live_arm,
    split_name,
    what_it_lacks,
)
from reactune.rollout.cascade import threshold_gate
from reactune.rollout.clusters import TaskClusters
from reactune.rollout.context import RunContext
from reactune.rollout.evaluation import Evaluation
from reactune.rollout.held_out import CHOOSING_SHARE, HeldOut, has_cascade
from reactune.rollout.plans import Job
from reactune.rollout.student import Student
from reactune.rollout.tool_failures import FaultInjector
from reactune.stages.compare.caveats import replay_caveats
from reactune.stages.compare.failures import cause_of_failure
from reactune.store.folder import PROMOTION, RunFolder, StageRecord

if TYPE_CHECKING:
    from reactune.stages.compare.cascade import CascadeTrial

_UNREPORTED = "+validation", "+calibration"
_SERVER = "student server"


def check_comparable(run: RunContext, asked: list[str]) -> None:
    config, env = run.config, run.env
    every = [*asked, *(config.compare.arms or ())]
    for name in (*(one for one in every if one not in (CASCADE, RANDOM)), *config.compare.subsets):
        if name != LOGGED_ARM:
            check_name(name, config)
        if strategy := split_name(name)[1]:
            Agent.build(env, config.agent.model_copy(update={"strategy": strategy}), "short")
    if config.cascade.tools:
        threshold_gate(0, run)  # before a mistyped name is saved
    if config.chat.eval_tasks or config.chat.share:
        _ = open_small_talk(config).tasks
    if not env.tasks.held_out and len(env.tasks.imported) == len(env.tasks.by_id) == 1:
        raise InputError(
            "The log's conversations all open alike or have one id, so they are one task, and none can be held out. "
            "Give each its own conversation_id, or name that key with env.columns.conversation_id."
        )
    if not env.tasks.held_out:
        raise InputError("No task is held out. Add tasks, raise env.eval_share, or set env.eval_tasks.")
    if config.score.unanswered != "agreement" and not (run.scorable(env.tasks.held_out) or HeldOut.of(run).replays):
        if not all(map(env.can_run, env.tasks.held_out)):
            raise InputError(
                "No tool can run, and no held-out conversation can be replayed. Add logs, or raise env.eval_share."
            )
        raise InputError("No held-out task has an 'answer', so nothing can be scored. Add some, or set a judge.")
    if not config.teacher.model and (RANDOM in every or (CASCADE in every and not HeldOut.of(run).conversations)):
        raise InputError("A cascade needs a teacher to hand over to. Set teacher.model.")
    run.check_playable()


@dataclass
class Evaluations:
    """Of every arm that has a model, whether it ran now or not."""

    held_out: HeldOut
    by_arm: dict[str, Evaluation] = field(default_factory=dict)
    replays: dict[str, Evaluation] = field(default_factory=dict)
    on_chat: dict[str, Evaluation] = field(default_factory=dict)
    with_failures: dict[tuple[str, str], Evaluation] = field(default_factory=dict)
    """By arm, and by how its tools fail."""
    ran: list[Evaluation] = field(default_factory=list)
    """Those of every sort that ran now."""
    cascade: "CascadeTrial | None" = None

    @property
    def reported(self) -> set[str]:
        sorts = self.by_arm, self.replays, self.on_chat, self.with_failures
        every = [*(one for sort in sorts for one in sort.values()), *([self.cascade.final] if self.cascade else [])]
        return {one.arm.name for one in every if one.episodes()}

    def check_whole(self) -> None:
        for evaluation in self.ran:
            evaluation.check_whole()


def _on_small_talk(arm: Arm, chat: Env) -> Arm:
    """Only the first reply is looked at."""
    agent = replace(arm.agent, env=chat, config=arm.agent.config.model_copy(update={"max_steps": 1}))
    return replace(arm, name=f"{arm.name}+chat", agent=agent)


def _injectors(config: Config, env: Env, folder: RunFolder) -> dict[str, FaultInjector]:
    kept = (one for one in folder.read(folder.kept) if not one.round)
    return {
        how: FaultInjector.wrong(share, config.seed, chain(env.exemplars, kept))
        if how == "wrong"
        else FaultInjector(share, config.seed, {})
        for how, share in config.compare.tool_failures.items()
    }


def _with_failing_tools(arm: Arm, how: str, injector: FaultInjector) -> Arm:
    return replace(arm, name=f"{arm.name}+{how}", agent=replace(arm.agent, injector=injector))


def run_arms(
    run: RunContext, asked: list[str], outdated: list[str], before_running: Callable[[], None] = lambda: None
) -> Evaluations:
    """`outdated` names the arms whose student's episodes or settings have changed since it was trained."""
    config, env, folder = run.config, run.env, run.folder
    check_comparable(run, asked)
    named = {*asked, *(config.compare.arms or ()), *(path.stem for path in folder.evaluations.glob("*.jsonl"))}
    ends = ["", *(f"+{strategy}" for strategy in STRATEGIES)]
    names = [base + end for base in arm_names(config) for end in ends if not end or base + end in named]
    lacking = {name: what_it_lacks(name, config, folder) for name in names}
    is_whole = folder.whole is folder
    usual = [name for name, need in lacking.items() if not need or name == TUNED]
    wanted = asked or config.compare.arms or [*usual, *[CASCADE] * _cascade_is_usual(run)]
    wants_cascade = CASCADE in wanted or RANDOM in wanted
    for name in (live_arm(config) if one in (CASCADE, RANDOM) else one for one in wanted):
        if need := lacking.get(name):
            raise InputError(f"The arm {name} has no model yet. {need}, or name other arms with --arms.")
        if split_name(name)[0] in outdated:
            raise InputError(
                f"{name} was trained on other episodes or settings than the run's present ones. "
                "Run `reactune train` again, go back to those settings, or name other arms with --arms."
            )
    before_running()
    if SERVED in wanted and is_whole:
        _forget_other_servers(run, is_named=SERVED in asked)

    held_out, apart = HeldOut.of(run), None
    if wants_cascade or has_cascade(run):
        apart, held_out = held_out.parted(config.cascade.calibration_share, config.seed)
        if PROMOTION in folder.whole.stages():
            _, apart = apart.parted(CHOOSING_SHARE, config.seed)
    if not (held_out.tasks or held_out.replays):
        raise InputError("The teacher's samples agree on no held-out task, so nothing can be scored.")
    wanted = [*wanted, *[TEACHER] * bool(wants_cascade and held_out.tasks)]
    exemplars = few_shot_exemplars(run, env.tasks.holds_out)
    ready = [name for name, need in lacking.items() if not need and split_name(name)[0] not in outdated]
    arms = [build_arm(name, run, exemplars) for name in ready]
    if chat := open_small_talk(config) if config.chat.eval_tasks else None:
        chat.tools = env.tools
    done, injectors, jobs = Evaluations(held_out), _injectors(config, env, folder), list(map(Job, held_out.tasks))
    # The baselines go last, since their time depends on the student's.
    for arm in sorted(arms, key=lambda arm: arm.name in BASELINE_TIME):
        own, seconds = [], _time_allowed(arm, asked, run)
        if jobs:
            own.append(done.by_arm.setdefault(arm.name, Evaluation(arm, jobs, run, seconds=seconds)))
        if held_out.replays:
            own.append(Evaluation(replace(arm, name=f"{arm.name}+replay"), held_out.replays, run, seconds=seconds))
            done.replays[arm.name] = own[-1]
        if chat and arm.agent.prompt.tools and not arm.agent.strategy.with_vote:
            own.append(Evaluation(_on_small_talk(arm, chat), list(map(Job, chat.tasks.held_out)), run))
            done.on_chat[arm.name] = own[-1]
        for how, injector in injectors.items() if arm.agent.prompt.tools and jobs else ():
            own.append(Evaluation(_with_failing_tools(arm, how, injector), jobs, run))
            done.with_failures[arm.name, how] = own[-1]
        votes = (
            one for one in done.by_arm.values() if (one.arm.base, one.arm.agent.config.strategy) == (arm.base, "cot-sc")
        )
        voted = next((one for one in votes if one.arm is not arm), None)
        for evaluation in own if arm.name in wanted else filter(lambda one: one.unscored, own[:1]):
            evaluation.run(only_score=arm.name not in wanted, voted=voted, others=done.ran)
            done.ran.append(evaluation)
    if SERVED in wanted and is_whole:
        folder.record_stage(_SERVER, StageRecord(settings={"server": _server_digest(config), "finished": True}))
    for found in done.by_arm, done.replays, done.on_chat:
        in_order = {arm.name: found.pop(arm.name) for arm in arms if arm.name in found}
        found |= in_order
    # A threshold is chosen on all of its tasks at once, so shards leave the cascade to the run itself.
    if apart and is_whole and (student := next((arm for arm in arms if arm.name == live_arm(config)), None)):
        from reactune.stages.compare.cascade import CascadeStudy

        teacher = done.by_arm.get(TEACHER)
        done.cascade = trial = CascadeStudy(run, student, teacher, apart, held_out).trial(wanted)
        if trial and teacher:
            done.by_arm |= {CASCADE: trial.final} | ({RANDOM: trial.random} if trial.random else {})
        done.ran += filter(None, (trial.final, trial.random)) if trial and wants_cascade else ()
    return done


def _time_allowed(arm: Arm, asked: list[str], run: RunContext) -> float | None:
    """A baseline that the user has not named or sized plays a sample of the tasks, if all would take too long."""
    settings, folder = run.config.compare, run.folder
    is_chosen = arm.name in (*asked, *(settings.arms or ()), *settings.subsets)
    student = Student.find(folder.student(None))
    if is_chosen or arm.name not in BASELINE_TIME or not student or folder.whole is not folder:
        return None
    playing = sum(folder.stage(name).seconds for name in (TUNED, f"{TUNED}+replay"))
    return BASELINE_TIME[arm.name].seconds(student.training.seconds + playing)


def _server_digest(config: Config) -> str:
    return digest(config.student_server.base_url, config.student_server.extra_body)


def _forget_other_servers(run: RunContext, *, is_named: bool) -> None:
    """Nothing shows whether the weights behind a URL have changed, so to name a finished arm is to play it again."""
    folder, server = run.folder, _server_digest(run.config)
    before = folder.stage(_SERVER).settings
    if before.get("server", server) != server or (is_named and before.get("finished", True)):
        for path in list(folder.evaluations.glob(f"{SERVED}*.jsonl")):
            folder.set_aside(path)
    folder.record_stage(_SERVER, StageRecord(settings={"server": server, "finished": False}))


def _cascade_is_usual(run: RunContext) -> bool:
    """It is where the run has had one, or was recorded, and so will be put in front of its provider."""
    return has_cascade(run) and bool(run.config.teacher.model or run.folder.imported_tasks.exists())


def write_report(run: RunContext, done: Evaluations, *, collected_otherwise: bool) -> Report:
    from reactune.stages.compare import studies
    from reactune.stages.compare.advice import advise
    from reactune.stages.compare.agreement import replayed_turns, summarise_replay
    from reactune.stages.compare.decision import decide
    from reactune.stages.compare.page import render_page
    from reactune.stages.compare.summary import summarise

    config, folder = run.config, run.folder
    arms = {name: evaluation.arm for name, evaluation in (done.replays | done.by_arm).items()}
    results = {name: episodes for name, evaluation in done.by_arm.items() if (episodes := evaluation.episodes())}
    replays = {name: episodes for name, evaluation in done.replays.items() if (episodes := evaluation.episodes())}
    unscored = {name: done.by_arm[name].unscored for name in results}
    results |= {LOGGED_ARM: done.held_out.logged} if done.held_out.logged else {}
    report = summarise(run, arms, results, done.held_out, unscored, replayed=list(replays))
    report.cascade = decide(done.cascade, results, report, run) if done.cascade else None
    if done.cascade and not report.cascade and done.cascade.calibration.missing:
        report.warnings.append(f"In a cascade, the teacher takes every step. {done.cascade.calibration.missing}")
    kept = run.folder.kept
    turns = {name: list(replayed_turns(done.replays[name], replays[name], run.folder.read(kept))) for name in replays}
    turns = {name: own for name, own in turns.items() if own}
    if turns:
        report.replay = summarise_replay(done.replays, replays, turns, report.subject, config.compare.margin)
    report.warnings += replay_caveats(report.replay, replays)
    if collected_otherwise and report.training:
        report.warnings.append(
            "The arms ran with the present tools and settings. The student's episodes were collected with others."
        )
    report.chat = {
        name: studies.on_chat(episodes) for name, one in done.on_chat.items() if (episodes := one.episodes())
    }
    clusters = TaskClusters(done.held_out.tasks)
    report.practice = studies.practice(config, folder, arms, results, clusters)
    report.by_size = studies.by_size(config, arms, report)
    for (name, how), evaluation in done.with_failures.items():
        if name in results and (episodes := evaluation.episodes()):
            report.tool_failures.setdefault(name, {})[how] = studies.with_failures(
                config, evaluation.arm, episodes, results[name], clusters
            )
    stored = {path.stem for path in folder.evaluations.glob("*.jsonl") if not path.stem.endswith(_UNREPORTED)}
    report.warnings += [
        f"{name} is unfinished or out of date, and is left out." for name in sorted(stored - done.reported)
    ]
    tasks = {task.id: task for task in done.held_out.tasks}

    def cause(episode: Episode) -> str:
        return cause_of_failure(episode, tasks[episode.task_id], run.env)

    report.advice = advise(report, results, folder.read(folder.kept), cause, config, clusters)
    page = render_page(report, results, turns, cause, run)  # first, so that a fault in it leaves no mismatched pair
    write_record(folder.report_json, report)
    write_text(folder.report_html, page)
    return report

"""Running the arms that still have tasks to do, and writing the report of all that are whole."""

from dataclasses import dataclass, field, replace
from itertools import chain

from reactune.config.schema import Config
from reactune.core.errors import InputError
from reactune.core.files import read_records, write_record, write_text
from reactune.core.records import Episode, Task
from reactune.core.report import Report
from reactune.envs.base import Env
from reactune.envs.loading import open_small_talk
from reactune.policies.strategies import STRATEGIES
from reactune.rollout.agent import Agent
from reactune.rollout.arms import (
    TUNED,
    Arm,
    arm_names,
    build_arm,
    check_name,
    few_shot_exemplars,
    split_name,
    what_it_lacks,
)
from reactune.rollout.context import RunContext
from reactune.rollout.evaluation import Evaluation
from reactune.rollout.tool_failures import FaultInjector
from reactune.store.folder import RunFolder


def check_comparable(config: Config, env: Env, asked: list[str]) -> None:
    for name in (*asked, *(config.compare.arms or ()), *config.compare.subsets):
        check_name(name, config)
        if strategy := split_name(name)[1]:
            Agent.build(env, config.agent.model_copy(update={"strategy": strategy}), "short")
    if config.chat.eval_tasks or config.chat.share:
        _ = open_small_talk(config).tasks
    if not env.tasks.held_out:
        raise InputError("No task is held out. Add tasks, raise env.eval_share, or set env.eval_tasks.")
    if config.score.unanswered != "agreement" and not any(map(env.can_score, env.tasks.held_out)):
        raise InputError("No held-out task has an 'answer', so nothing can be scored. Add some, or set a judge.")
    env.check_bulk_use()


@dataclass(frozen=True)
class Evaluations:
    """Of every arm that has a model, whether it ran now or not."""

    tasks: list[Task]
    by_arm: dict[str, Evaluation]
    on_chat: dict[str, Evaluation] = field(default_factory=dict)
    with_failures: dict[tuple[str, str], Evaluation] = field(default_factory=dict)
    """By arm, and by how its tools fail."""
    ran: list[Evaluation] = field(default_factory=list)
    """Those of every sort that ran now."""

    def check_whole(self) -> None:
        for evaluation in self.ran:
            evaluation.check_whole()


def _on_small_talk(arm: Arm, chat: Env) -> Arm:
    """Only the first reply is looked at."""
    agent = replace(arm.agent, env=chat, config=arm.agent.config.model_copy(update={"max_steps": 1}))
    return replace(arm, name=f"{arm.name}+chat", agent=agent)


def _injectors(config: Config, env: Env, folder: RunFolder) -> dict[str, FaultInjector]:
    kept = (one for one in read_records(folder.kept, Episode, appended=True) if not one.round)
    return {
        how: FaultInjector.wrong(share, config.seed, chain(env.exemplars, kept))
        if how == "wrong"
        else FaultInjector(share, config.seed, {})
        for how, share in config.compare.tool_failures.items()
    }


def _with_failing_tools(arm: Arm, how: str, injector: FaultInjector) -> Arm:
    return replace(arm, name=f"{arm.name}+{how}", agent=replace(arm.agent, injector=injector))


def run_arms(run: RunContext, asked: list[str]) -> Evaluations:
    config, env, folder = run.config, run.env, run.folder
    check_comparable(config, env, asked)
    named = {*asked, *(config.compare.arms or ()), *(path.stem for path in folder.evaluations.glob("*.jsonl"))}
    ends = ["", *(f"+{strategy}" for strategy in STRATEGIES)]
    names = [base + end for base in arm_names(config) for end in ends if not end or base + end in named]
    lacking = {name: what_it_lacks(name, config, folder) for name in names}
    wanted = asked or config.compare.arms or [name for name, need in lacking.items() if not need or name == TUNED]
    for name in wanted:
        if need := lacking[name]:
            raise InputError(f"The arm {name} has no model yet. {need}, or name other arms with --arms.")

    if not (tasks := run.scorable(env.tasks.held_out)):
        raise InputError("The teacher's samples agree on no held-out task, so nothing can be scored.")
    exemplars = few_shot_exemplars(run, lambda episode: env.tasks.overlaps(episode.question_key))
    arms = [build_arm(name, run, exemplars) for name, need in lacking.items() if not need]
    if chat := open_small_talk(config) if config.chat.eval_tasks else None:
        chat.tools = env.tools
    done, injectors = Evaluations(tasks, {}), _injectors(config, env, folder)
    voted: dict[str, dict[str, Episode]] = {}
    for arm in arms:
        own = [Evaluation(arm, tasks, run)]
        done.by_arm[arm.name] = own[0]
        if chat and arm.agent.prompt.tools and not arm.agent.strategy.with_vote:
            own.append(Evaluation(_on_small_talk(arm, chat), chat.tasks.held_out, run))
            done.on_chat[arm.name] = own[-1]
        for how, injector in injectors.items() if arm.agent.prompt.tools else ():
            own.append(Evaluation(_with_failing_tools(arm, how, injector), tasks, run))
            done.with_failures[arm.name, how] = own[-1]
        if arm.name in wanted:
            for evaluation in own:
                evaluation.run(voted=voted.get(arm.base), others=done.ran)
                done.ran.append(evaluation)
        elif own[0].unscored:
            own[0].run(only_score=True)
            done.ran.append(own[0])
        if arm.agent.config.strategy == "cot-sc":
            voted[arm.base] = own[0].finished
    return done


def write_report(run: RunContext, done: Evaluations, *, outdated: list[str]) -> Report:
    """`outdated` names the tuned arms whose training data or settings have changed since."""
    from reactune.stages.compare import studies
    from reactune.stages.compare.page import render_page
    from reactune.stages.compare.summary import summarise

    config, folder = run.config, run.folder
    arms = {name: evaluation.arm for name, evaluation in done.by_arm.items()}
    results = {name: episodes for name, evaluation in done.by_arm.items() if (episodes := evaluation.episodes())}
    unscored = {name: done.by_arm[name].unscored for name in results}
    report = summarise(run, arms, results, done.tasks, unscored)
    report.chat = {
        name: studies.on_chat(episodes) for name, one in done.on_chat.items() if (episodes := one.episodes())
    }
    report.practice = studies.practice(config, folder, arms, results)
    report.by_size = studies.by_size(config, arms, report)
    for (name, how), evaluation in done.with_failures.items():
        if name in results and (episodes := evaluation.episodes()):
            report.tool_failures.setdefault(name, {})[how] = studies.with_failures(
                config, evaluation.arm, episodes, results[name]
            )
    report.warnings += [
        f"{name} was trained on other episodes or settings than the run's present ones. Run `reactune train` again."
        for name in outdated
        if name in results
    ]
    write_record(folder.report_json, report)
    write_text(folder.report_html, render_page(report, results, config))
    return report

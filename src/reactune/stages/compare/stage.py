"""Running the arms that still have tasks to do, and writing the report of all that are whole."""

from dataclasses import dataclass, field, replace
from itertools import chain

from reactune.agent.agent import Agent
from reactune.agent.arms import TUNED, Arm, build_arm, check_name, split_name, what_it_lacks, with_strategies
from reactune.agent.exemplars import few_shot_exemplars
from reactune.agent.grading import with_agreed_answers
from reactune.agent.spoiling import Spoiler
from reactune.config import Config
from reactune.data.files import read_records, write_record, write_text
from reactune.data.folder import RunFolder
from reactune.data.ledger import read_episodes
from reactune.data.records import Episode, Task
from reactune.data.report import Report
from reactune.data.text import counted
from reactune.envs.base import Env
from reactune.envs.chat import ChatEnv, load_small_talk
from reactune.errors import InputError, ReactuneError
from reactune.events import Observer
from reactune.stages.compare.evaluation import Evaluation


def check_comparable(config: Config, env: Env, asked: list[str]) -> None:
    for name in (*asked, *(config.compare.arms or ()), *config.compare.subsets):
        check_name(name, config)
        if strategy := split_name(name)[1]:
            Agent.build(env, config.agent.model_copy(update={"strategy": strategy}), "short")
    if config.chat.eval_tasks or config.chat.share:
        load_small_talk(config.chat, config.seed)
    if not env.tasks.held_out:
        raise InputError("No task is held out. Add tasks, raise env.eval_share, or set env.eval_tasks.")
    if config.score.unanswered != "agreement" and not any(map(env.can_score, env.tasks.held_out)):
        raise InputError("No held-out task has an 'answer', so nothing can be scored. Add some, or set a judge.")
    env.check_bulk_use()


def _scorable_tasks(config: Config, env: Env, folder: RunFolder) -> list[Task]:
    tasks = env.tasks.held_out
    if config.score.unanswered == "agreement":
        tasks = with_agreed_answers(tasks, read_episodes(folder.episodes))
    if not (scorable := list(filter(env.can_score, tasks))):
        raise InputError("The teacher's samples agree on no held-out task, so nothing can be scored.")
    return scorable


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

    def check_whole(self, folder: RunFolder) -> None:
        if errors := sum(one.errors for one in self.ran):
            raise ReactuneError(
                f"{counted(errors, 'episode')} ended in an error; see {folder.errors}. Run this command again."
            )
        if unscored := sum(one.unscored for one in self.ran):
            raise ReactuneError(f"{counted(unscored, 'episode')} got no verdict. Run the same command to try again.")


def _on_small_talk(arm: Arm, chat: ChatEnv) -> Arm:
    """Only the first reply is looked at."""
    agent = replace(arm.agent, env=chat, config=arm.agent.config.model_copy(update={"max_steps": 1}))
    return replace(arm, name=f"{arm.name}+chat", agent=agent)


def _spoilers(config: Config, env: Env, folder: RunFolder) -> dict[str, Spoiler]:
    kept = (one for one in read_records(folder.kept, Episode, appended=True) if not one.round)
    return {
        how: Spoiler.wrong(share, config.seed, chain(env.exemplars, kept))
        if how == "wrong"
        else Spoiler(share, config.seed, {})
        for how, share in config.compare.tool_failures.items()
    }


def _with_failing_tools(arm: Arm, how: str, spoiler: Spoiler) -> Arm:
    return replace(arm, name=f"{arm.name}+{how}", agent=replace(arm.agent, spoiler=spoiler))


def run_arms(config: Config, env: Env, folder: RunFolder, asked: list[str], observer: Observer) -> Evaluations:

    def is_held_out(episode: Episode) -> bool:
        return env.tasks.overlaps(episode.wording)

    check_comparable(config, env, asked)
    named = {*asked, *(config.compare.arms or ()), *(path.stem for path in folder.evaluations.glob("*.jsonl"))}
    lacking = {name: what_it_lacks(name, config, folder) for name in with_strategies(config, named)}
    wanted = asked or config.compare.arms or [name for name, need in lacking.items() if not need or name == TUNED]
    for name in wanted:
        if need := lacking[name]:
            raise InputError(f"The arm {name} has no model yet. {need}, or name other arms with --arms.")

    tasks, exemplars = _scorable_tasks(config, env, folder), few_shot_exemplars(config, env, folder, is_held_out)
    arms = [build_arm(name, config, env, folder, lambda: exemplars) for name, need in lacking.items() if not need]
    chat = ChatEnv(env, config.chat, config.seed) if config.chat.eval_tasks else None
    done, spoilers = Evaluations(tasks, {}), _spoilers(config, env, folder)
    voted: dict[str, dict[str, Episode]] = {}
    for arm in arms:
        own = [Evaluation(arm, tasks, config, folder, observer)]
        done.by_arm[arm.name] = own[0]
        if chat and arm.agent.prompt.tools and not arm.agent.strategy.with_vote:
            own.append(Evaluation(_on_small_talk(arm, chat), chat.tasks.held_out, config, folder, observer))
            done.on_chat[arm.name] = own[-1]
        for how, spoiler in spoilers.items() if arm.agent.prompt.tools else ():
            own.append(Evaluation(_with_failing_tools(arm, how, spoiler), tasks, config, folder, observer))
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


def write_report(config: Config, env: Env, folder: RunFolder, done: Evaluations, *, outdated: list[str]) -> Report:
    """`outdated` names the tuned arms whose training data or settings have changed since."""
    from reactune.stages.compare import studies
    from reactune.stages.compare.page import render_page
    from reactune.stages.compare.summary import summarise

    arms = {name: evaluation.arm for name, evaluation in done.by_arm.items()}
    results = {name: episodes for name, evaluation in done.by_arm.items() if (episodes := evaluation.episodes())}
    unscored = {name: done.by_arm[name].unscored for name in results}
    report = summarise(config, env, folder, arms, results, done.tasks, unscored)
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

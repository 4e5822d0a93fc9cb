"""Writing the report of every arm that is whole and up to date."""

from reactune.cascade.savings import savings
from reactune.core.files import write_record, write_text
from reactune.core.records import Episode
from reactune.evaluation.arms import (
    LOGGED_ARM,
    Study,
)
from reactune.evaluation.clusters import TaskClusters
from reactune.evaluation.evaluation import Evaluation
from reactune.evaluation.report import Report
from reactune.rollout.context import RunContext
from reactune.stages.compare import studies
from reactune.stages.compare.advice import advise
from reactune.stages.compare.agreement import replayed_turns, summarise_replay
from reactune.stages.compare.caveats import replay_caveats
from reactune.stages.compare.failures import cause_of_failure
from reactune.stages.compare.page import render_page
from reactune.stages.compare.stage import Evaluations
from reactune.stages.compare.summary import summarise


def write_report(run: RunContext, done: Evaluations, *, collected_otherwise: bool) -> Report:
    config, folder, clusters = run.config, run.folder, TaskClusters(done.held_out.tasks)
    played, replayed = done.of(None), done.of(Study.REPLAY)
    arms = {name: evaluation.arm for name, evaluation in (replayed | played).items()}
    results, replays = _whole(played), _whole(replayed)
    unscored = {name: played[name].unscored for name in results}
    if done.held_out.logged:
        results[LOGGED_ARM] = done.held_out.logged
    report = summarise(run, arms, results, done.held_out, unscored, replayed=list(replays))
    report.cascade = savings(done.cascade, results, report, run) if done.cascade else None
    if done.cascade and not report.cascade and not done.cascade.calibration.is_open:
        report.warnings.append(f"In a cascade, the teacher takes every step. {done.cascade.calibration.missing}")

    turns = {name: list(replayed_turns(replayed[name], replays[name], folder.read(folder.kept))) for name in replays}
    turns = {name: own for name, own in turns.items() if own}
    if turns:
        report.replay = summarise_replay(replayed, replays, turns, report.subject, config.compare.margin)
    report.warnings += replay_caveats(report.replay, replays)
    if collected_otherwise and report.training:
        report.warnings.append(
            "The arms ran with the present tools and settings. The student's episodes were collected with others."
        )
    report.warnings += [f"{name} is unfinished or out of date, and is left out." for name in _left_out(run, done)]

    report.chat = {name: studies.on_chat(episodes) for name, episodes in _whole(done.of(Study.SMALL_TALK)).items()}
    report.practice = studies.practice(config, folder, arms, results, clusters)
    report.by_size = studies.by_size(config, arms, report)
    for evaluation in done.every:
        arm = evaluation.arm
        if arm.agent.injector and arm.name in results and (episodes := evaluation.episodes()):
            failing = studies.with_failures(config, arm, episodes, results[arm.name], clusters)
            report.tool_failures.setdefault(arm.name, {})[str(arm.study)] = failing

    tasks = {task.id: task for task in done.held_out.tasks}

    def cause(episode: Episode) -> str:
        return cause_of_failure(episode, tasks[episode.task_id], run.env)

    report.advice = advise(report, results, folder.read(folder.kept), cause, config, clusters)
    page = render_page(report, results, turns, cause, run)  # first, so that a fault in it leaves no mismatched pair
    write_record(folder.report_json, report)
    write_text(folder.report_html, page)
    return report


def _whole(evaluations: dict[str, Evaluation]) -> dict[str, list[Episode]]:
    return {name: episodes for name, one in evaluations.items() if (episodes := one.episodes())}


def _left_out(run: RunContext, done: Evaluations) -> list[str]:
    """The stored episodes that belong in a report, and are not in this one."""
    every = [*done.every, *done.cascade_arms.values(), *([done.cascade.final] if done.cascade else [])]
    stored = {path.stem for path in run.folder.evaluations.glob("*.jsonl")}
    stored -= {one.arm.label for one in every if one.episodes()}
    return sorted(label for label in stored if label.rpartition("+")[2] not in (Study.VALIDATION, Study.CALIBRATION))

"""Running the arms that still have tasks to do, and writing the report of all that are whole."""

import time
from contextlib import aclosing

from reactune.agent.rescoring import Rescorer
from reactune.agent.runner import FixedPlan, Job, run_jobs, run_to_end
from reactune.config import Config
from reactune.data.files import write_record, write_text
from reactune.data.folder import RunFolder, StageRecord
from reactune.data.ledger import Ledger
from reactune.data.records import Episode
from reactune.data.report import Report
from reactune.envs.base import Env
from reactune.errors import InputError
from reactune.events import Observer
from reactune.models import open_model
from reactune.stages.compare.arms import TEACHER, TUNED, Arm, arm_names, available_arms, check_comparable


def compare_arms(
    config: Config, env: Env, folder: RunFolder, asked: list[str], observer: Observer, *, outdated: list[str]
) -> Report:
    """`outdated` names the tuned arms whose training data or settings have changed since."""
    from reactune.stages.compare.page import render_page
    from reactune.stages.compare.summary import summarise

    check_comparable(config, env, asked)
    arms = available_arms(config, env, folder)
    wanted = asked or config.compare.arms or [name for name in arm_names(config) if name in arms or name == TUNED]
    for name in wanted:
        if name not in arms:
            need = "Set teacher.model" if name == TEACHER else "Run `reactune train` first"
            raise InputError(f"The arm {name} has no model yet. {need}, or name other arms with --arms.")

    results = {}
    for name, arm in arms.items():
        ledger = Ledger(folder, name, arm.is_current, Rescorer(env, env.tasks.held_out, arm.fingerprint))
        if name in wanted:
            _run_arm(arm, ledger, config, folder, observer)
        by_task = {episode.task_id: episode for episode in (*ledger.errors.values(), *ledger.episodes.values())}
        if all(task.id in by_task for task in arm.tasks):
            results[name] = [by_task[task.id] for task in arm.tasks]
        elif by_task or ledger.outdated:
            observer.note(f"{name} is unfinished or out of date, and is left out of the report.")

    report = summarise(config, env, folder, arms, results)
    report.warnings += [
        f"{name} was trained on other episodes or settings than the run's present ones. Run `reactune train` again."
        for name in outdated
        if name in results
    ]
    write_record(folder.report_json, report)
    write_text(folder.report_html, render_page(report, results, config))
    return report


def _run_arm(arm: Arm, ledger: Ledger, config: Config, folder: RunFolder, observer: Observer) -> None:
    ledger.open()
    done = {episode.task_id for episode in ledger.episodes.values()}
    jobs = [Job(task) for task in arm.tasks if task.id not in done]
    if not jobs:
        observer.note(f"{arm.name} is up to date.")
        return

    async def run() -> None:
        model = open_model(arm.model, context_tokens=config.agent.context_tokens, tuned=arm.weights)

        async def work(job: Job) -> Episode:
            episode = await arm.agent.run(model, job.task, source=arm.source, seed=config.seed)
            episode.fingerprint = arm.fingerprint(job.task, episode)
            return episode

        plan, earlier = FixedPlan(jobs, done=len(arm.tasks) - len(jobs)), list(ledger.episodes.values())
        async with aclosing(model):
            await run_jobs(
                arm.name, plan, work, ledger, observer, concurrency=config.compare.concurrency, earlier=earlier
            )

    began, seconds = time.monotonic(), folder.stage(arm.name).seconds if done else 0.0
    try:
        run_to_end(run())
    finally:
        folder.record_stage(arm.name, StageRecord(seconds=seconds + time.monotonic() - began))

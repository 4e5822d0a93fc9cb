"""From each arm's episodes to the figures of the report."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from numpy import percentile

from reactune.config import Config
from reactune.data.files import read_record
from reactune.data.folder import RunFolder
from reactune.data.funnel import Funnel
from reactune.data.records import Episode
from reactune.data.report import ArmResult, Comparison, Rate, Report
from reactune.data.tasks import question_digest
from reactune.envs.base import Env
from reactune.stages.compare.arms import FEW_SHOT, TUNED, Arm
from reactune.stages.compare.statistics import difference_interval, rate_interval, verdict

Results = Mapping[str, Sequence[Episode]]
"""By arm."""


def summarise(config: Config, env: Env, folder: RunFolder, arms: Mapping[str, Arm], results: Results) -> Report:
    others = [name for name in results if name != TUNED] if TUNED in results else []
    return Report(
        environment=config.env.name,
        scorer=env.scorer,
        held_out=len(env.tasks.held_out),
        arms={name: _arm_result(arms[name], episodes) for name, episodes in results.items()},
        comparisons={name: _compare(results[TUNED], results[name], config.compare.margin) for name in others},
        training={name: student.training for name in results if (student := arms[name].student)},
        funnel=read_record(folder.funnel, Funnel) if folder.funnel.exists() else None,
        stage_seconds={name: round(stage.seconds, 1) for name, stage in folder.stages().items() if stage.seconds},
        warnings=list(_warnings(env, arms, results)),
    )


def solved(episode: Episode) -> bool:
    return bool(episode.success) and episode.stop_reason != "error"


def _rate(episodes: Sequence[Episode]) -> Rate:
    n, successes = len(episodes), sum(map(solved, episodes))
    return Rate(n=n, successes=successes, rate=successes / n, interval=rate_interval(successes, n))


def _arm_result(arm: Arm, episodes: Sequence[Episode]) -> ArmResult:
    f1_scores = [episode.f1 for episode in episodes if episode.f1 is not None]
    median, p95 = percentile([episode.seconds for episode in episodes], [50, 95])
    endings = Counter(episode.stop_reason for episode in episodes)
    kinds = sorted({episode.kind for episode in episodes})
    return ArmResult(
        **dict(_rate(episodes)),
        model=str(arm.model.model),
        exemplars=len(arm.agent.prompt.exemplars),
        f1=fmean(f1_scores) if f1_scores else None,
        steps=fmean(len(episode.steps) for episode in episodes),
        invalid_actions=fmean(sum(step.invalid for step in episode.steps) for episode in episodes),
        tokens=fmean(episode.usage.total for episode in episodes),
        prompt_tokens=fmean(episode.usage.prompt_tokens for episode in episodes),
        completion_tokens=fmean(episode.usage.completion_tokens for episode in episodes),
        median_seconds=round(median, 3),
        p95_seconds=round(p95, 3),
        errors=endings["error"],
        stop_reasons=endings,
        by_kind={kind: _rate([episode for episode in episodes if episode.kind == kind]) for kind in kinds},
    )


def _compare(tuned: Sequence[Episode], other: Sequence[Episode], margin: float) -> Comparison:
    theirs = {episode.task_id: solved(episode) for episode in other}
    gains = [solved(episode) - theirs[episode.task_id] for episode in tuned if episode.task_id in theirs]
    n, wins, losses = len(gains), gains.count(1), gains.count(-1)
    interval = difference_interval(wins, losses, n)
    return Comparison(
        n=n,
        wins=wins,
        losses=losses,
        difference=(wins - losses) / n,
        interval=interval,
        margin=margin,
        verdict=verdict(interval, margin),
    )


def _warnings(env: Env, arms: Mapping[str, Arm], results: Results) -> Iterator[str]:
    if not env.exemplars and FEW_SHOT in results:
        yield "The few-shot arms had no exemplars, so they are weaker baselines than they could be. Set env.exemplars."
    if unscored := sum(not env.can_score(task) for task in env.tasks.held_out):
        yield f"{unscored} held-out tasks have no answer to score by, and are left out."
    for name, episodes in results.items():
        if errors := sum(episode.stop_reason == "error" for episode in episodes):
            yield f"{name}: {errors} episodes ended in an error, and count as failures until they are run again."
        if student := arms[name].student:
            trained = set(student.question_digests)
            if seen := sum(question_digest(episode.question) in trained for episode in episodes):
                yield f"{name} was trained on {seen} of its evaluation tasks, so its score is too high."
            if name == TUNED and student.base_model != arms[FEW_SHOT].model.model:
                yield f"{name} was trained from {student.base_model}, which is not the prompted arms' model."

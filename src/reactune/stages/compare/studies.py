"""The report's side questions: small talk, practice, the size of the training set, and failing tools."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from reactune.config.schema import SFT, Config, size_name
from reactune.core.files import read_record
from reactune.core.records import Episode, solved
from reactune.evaluation.arms import TUNED, Arm, tuned_arm
from reactune.evaluation.clusters import TaskClusters
from reactune.evaluation.evaluation import Results
from reactune.evaluation.report import ChatResult, FailingTools, PracticeResult, Rate, Report
from reactune.evaluation.statistics import rate_of
from reactune.store.folder import RunFolder


def on_chat(episodes: Sequence[Episode]) -> ChatResult:
    return ChatResult(
        needless_calls=rate_of([bool(episode.calls) for episode in episodes]),
        direct_answers=rate_of([solved(episode) for episode in episodes]),
        f1=fmean(episode.f1 or 0 for episode in episodes),
    )


def practice(
    config: Config, folder: RunFolder, arms: Mapping[str, Arm], results: Results, clusters: TaskClusters
) -> PracticeResult | None:
    if not (config.practice.methods and folder.practice.exists()):
        return None

    def played_by(variant: str) -> Sequence[Episode] | None:
        """In its own arm, or as `student-tuned` if that is its copy."""
        own = tuned_arm(variant)
        is_tuned = {own, TUNED} <= arms.keys() and arms[own].student == arms[TUNED].student
        return results.get(own) or (results.get(TUNED) if is_tuned else None)

    record, first = read_record(folder.practice, PracticeResult), played_by(SFT)
    for name, candidate in record.candidates.items():
        if episodes := played_by(name):
            candidate.held_out = clusters.rate(episodes)
            if first and name != SFT:
                candidate.against_sft = clusters.paired(episodes, first, config.compare.margin)
    return record


def by_size(config: Config, arms: Mapping[str, Arm], report: Report) -> dict[int, Rate]:
    """It ends with the student that imitated all the episodes."""
    names = [name for size in config.train.sizes if (name := tuned_arm(size_name(size))) in report.arms]
    points = {}
    for name in [*names, tuned_arm(config.imitator)] if names else ():
        if name in report.arms and (student := arms[name].student):
            size = sum(student.training.episodes_by_source.values()) - student.training.small_talk
            points[size] = Rate.model_validate(report.arms[name].model_dump())
    return dict(sorted(points.items()))


def with_failures(
    config: Config, arm: Arm, episodes: Sequence[Episode], sound: Sequence[Episode], clusters: TaskClusters
) -> FailingTools:
    against = clusters.paired(episodes, sound, config.compare.margin)
    assert arm.agent.injector and against
    return FailingTools(
        **dict(clusters.rate(episodes)),
        share=arm.agent.injector.share,
        spoiled_calls=sum(step.spoiled for episode in episodes for step in episode.steps),
        against_sound_tools=against,
    )

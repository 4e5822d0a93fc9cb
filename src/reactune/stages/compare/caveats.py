"""What a reader must know before trusting the report's figures."""

from collections.abc import Iterator, Mapping, Sequence

from reactune.core.records import Episode, Task
from reactune.core.report import ArmResult
from reactune.core.text import counted
from reactune.rollout.arms import FEW_SHOT, TUNED, Arm
from reactune.rollout.context import RunContext


def caveats(
    run: RunContext,
    arms: Mapping[str, Arm],
    results: Mapping[str, Sequence[Episode]],
    figures: Mapping[str, ArmResult],
    tasks: Sequence[Task],
) -> Iterator[str]:
    config, env = run.config, run.env
    if FEW_SHOT in figures and not figures[FEW_SHOT].exemplars:
        yield "The few-shot arms had no exemplars, so they are weaker baselines than they could be. Set env.exemplars."
    if unscored := len(env.tasks.held_out) - len(tasks):
        yield f"{unscored} held-out tasks have no answer to score by, and are left out."
    if agreed := sum(bool(task.answers) for task in tasks) - sum(bool(task.answers) for task in env.tasks.held_out):
        yield f"On {counted(agreed, 'task')}, success means agreeing with most of the teacher's samples, right or not."
    judge = config.judge.model if any(map(env.needs_judge, tasks)) else None
    if judge and any((student := arms[name].student) and student.chosen_by == judge for name in results):
        yield (
            f"The judge {judge} both chose the training episodes and graded the result, so the student may have "
            "learnt what pleases it. Compare again with another judge.model."
        )
    for name, episodes in results.items():
        yield from _of_figures(name, figures[name])
        if student := arms[name].student:
            trained = set(student.question_digests)
            if seen := sum(episode.question_key in trained for episode in episodes):
                yield f"{name} was trained on {seen} of its evaluation tasks, so its score is too high."
            if new := [one.name for one in arms[name].agent.strategy.methods if one.name not in student.system_prompts]:
                yield f"{name} is prompted for {new[0]}, which it never learnt. Add that to train.mix."
            if name == TUNED and student.base_model != config.student.model:
                yield f"{name} was trained from {student.base_model}, which is not the prompted arms' model."


def _of_figures(name: str, arm: ArmResult) -> Iterator[str]:
    if not arm.tokens and arm.steps:
        yield f"{name}: its server counts no tokens, so its tokens and cost are unknown, not zero."
    if arm.errors:
        yield f"{name}: {counted(arm.errors, 'episode')} ended in an error, which is a failure until it is run again."
    if arm.unscored:
        yield f"{name}: {counted(arm.unscored, 'episode')} got no verdict, which is a failure until it is judged."
    if arm.replay_misses:
        yield f"{name}: {counted(arm.replay_misses, 'call')} had no recorded result, which may have cost it tasks."

"""What a reader must know before trusting the report's figures."""

from collections.abc import Iterator, Mapping, Sequence

from reactune.core.records import Episode
from reactune.core.secrets import without_places
from reactune.core.text import counted
from reactune.evaluation.arms import FEW_SHOT, Arm
from reactune.evaluation.held_out import HeldOut
from reactune.evaluation.report import ArmResult, Replay
from reactune.rollout.context import RunContext


def caveats(
    run: RunContext,
    arms: Mapping[str, Arm],
    results: Mapping[str, Sequence[Episode]],
    figures: Mapping[str, ArmResult],
    held_out: HeldOut,
) -> Iterator[str]:
    config, env, tasks = run.config, run.env, held_out.tasks
    if FEW_SHOT in figures and not figures[FEW_SHOT].exemplars:
        yield "The few-shot arms had no exemplars, so they are weaker baselines than they could be. Set env.exemplars."
    if 0 < (logged := sum(task.logged_answer for task in tasks)) < len(tasks):
        yield f"On {counted(logged, 'task')}, success means agreeing with the logged answer, right or not."
    if written := sum(task.written for task in tasks):
        how = "the judge's verdict" if config.judge.model else "making the calls that its attempts agreed on"
        yield (
            f"The teacher wrote {written:,} of these tasks, and success there means {how}. "
            "Your users may ask otherwise, so compare on real tasks before you switch."
        )
    if tasks and (unscored := len(held_out.everything) - len(tasks)):
        why = " A written task can be scored only if the teacher's attempts at it agreed." if written else ""
        yield f"{unscored} held-out tasks cannot be played and scored, and are left out of the success rates.{why}"
    unanswered = {task.id for task in env.tasks.held_out if not task.answers}
    if agreed := sum(bool(task.answers) for task in tasks if task.id in unanswered):
        yield f"On {counted(agreed, 'task')}, success means agreeing with most of the teacher's samples, right or not."
    judge = config.judge.model if any(map(env.scoring.needs_judge, tasks)) else None
    if judge and any((student := arms[name].student) and student.chosen_by == judge for name in results):
        yield (
            f"The judge {without_places(judge)} both chose the training episodes and graded the result, so the "
            "student may have learnt what pleases it. Compare again with another judge.model."
        )
    for name, episodes in results.items():
        yield from _of_figures(name, figures[name])
        if config.compare.concurrency == 1 and figures[name].concurrency != 1:
            yield f"{name} was not timed one task at a time. For that, remove eval/{name}.jsonl and compare again."
        if student := arms[name].student:
            if seen := trained_on(arms[name], episodes):
                yield f"{name} was trained on {seen} of its evaluation tasks, so its score is too high."
            if new := [one.name for one in arms[name].agent.strategy.methods if one.name not in student.system_prompts]:
                yield f"{name} is prompted for {new[0]}, which it never learnt. Add that to train.mix."


def trained_on(arm: Arm, episodes: Sequence[Episode]) -> int:
    trained = set(arm.student.question_digests if arm.student else ())
    return sum(episode.question_key in trained for episode in episodes)


def replay_caveats(replay: Replay | None, episodes: Mapping[str, Sequence[Episode]]) -> Iterator[str]:
    for name, own in episodes.items():
        if not (arm := replay.arms.get(name) if replay else None):
            yield f"{name} replayed no turn: its context is too small, or its model failed."
        elif arm.turns_left_out:
            cause = (
                "an error ended their replay"
                if any(one.error for one in own)
                else "their history does not fit its context"
            )
            yield f"{name}: {counted(arm.turns_left_out, 'turn')} left out, as {cause}."
        if arm and name == FEW_SHOT and not arm.exemplars:
            yield f"{name} had no exemplars, so it is a weaker baseline than it could be. Set env.exemplars."


def _of_figures(name: str, arm: ArmResult) -> Iterator[str]:
    if not arm.tokens and arm.steps:
        yield f"{name}: its server counts no tokens, so its tokens and cost are unknown, not zero."
    if arm.errors:
        yield f"{name}: {counted(arm.errors, 'episode')} ended in an error. It has no verdict until they are run again."
    if arm.unscored:
        yield f"{name}: {counted(arm.unscored, 'episode')} could not be judged. It has no verdict until they are."
    if arm.cut_results:
        yield f"{name} saw only the start of {counted(arm.cut_results, 'result')}, by agent.max_observation_chars."
    if arm.replay_misses:
        yield f"{name}: {counted(arm.replay_misses, 'call')} had no recorded result, which may have cost it tasks."

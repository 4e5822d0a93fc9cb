"""Success against the number of CoT-SC samples, read off the samples that were drawn."""

from collections.abc import Mapping, Sequence
from contextlib import aclosing
from statistics import fmean

from reactune.core.records import FINISH, Episode, Step, Task
from reactune.envs.base import Env
from reactune.evaluation.arms import Arm
from reactune.rollout.policies.voting import is_confident, majority


async def success_by_votes(
    env: Env, arms: Mapping[str, Arm], results: Mapping[str, Sequence[Episode]], tasks: Mapping[str, Task]
) -> dict[str, list[float]]:
    """A curve for each `cot-sc` arm and, where the same model ran `react` on its tasks, for both back-offs."""
    ran = {(arms[name].base, arms[name].agent.config.strategy): name for name in results}
    curves: dict[str, list[float]] = {}
    for (base, strategy), name in ran.items():
        episodes, counts = results[name], range(1, arms[name].agent.config.votes + 1)
        if strategy != "cot-sc" or any(
            env.scoring.needs_judge(task) or task.is_conversation for task in tasks.values()
        ):
            continue
        wins = {one.task_id: await _wins(env, tasks[one.task_id], one, counts) for one in episodes}
        curves[name] = [fmean(won[n] for won in wins.values()) for n in counts]
        acted = {one.task_id: one for one in results.get(ran.get((base, "react"), ""), ())}
        if acted.keys() >= wins.keys():
            pairs = [(wins[one.task_id], one.votes, acted[one.task_id]) for one in episodes]
            curves[f"{base}+cot-sc-then-react"] = [
                fmean(
                    won[n] if votes and is_confident(votes[:n]) else bool(react.success) for won, votes, react in pairs
                )
                for n in counts
            ]
            curves[f"{base}+react-then-cot-sc"] = [
                fmean(bool(react.success) if react.answer else won[n] for won, _, react in pairs) for n in counts
            ]
    return curves


async def _wins(env: Env, task: Task, episode: Episode, counts: range) -> dict[int, bool]:
    winners = {count: majority(episode.votes[:count])[0] for count in counts}
    right = {None: False, episode.answer: bool(episode.success)}
    for answer in set(winners.values()) - right.keys():
        other = episode.model_copy(update={"answer": answer, "steps": [Step(tool=FINISH, input=answer)]})
        async with aclosing(env.start(task)) as session:
            await session.grade(other)
        right[answer] = bool(other.success)
    return {count: right[answer] for count, answer in winners.items()}

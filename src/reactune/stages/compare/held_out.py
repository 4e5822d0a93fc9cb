"""What the held-out side can be judged by: tasks to play and score, and logged conversations to replay."""

from dataclasses import dataclass

from reactune.core.records import Episode, Task
from reactune.rollout.context import RunContext
from reactune.rollout.plans import Job
from reactune.rollout.replay import target_turns


@dataclass(frozen=True)
class HeldOut:
    tasks: list[Task]
    """Those that can be played and scored."""
    logged: list[Episode]
    """The logged agent's own outcome on each of those that it met: its first."""
    replays: list[Job]

    @classmethod
    def of(cls, run: RunContext) -> "HeldOut":
        split, limit = run.env.tasks, run.config.agent.max_observation_chars
        by_id, tasks = {task.id: task for task in split.held_out}, run.scorable(split.held_out)
        with_a_score = {task.id for task in tasks if not task.logged_answer}
        imported = (one for one in run.folder.read(run.folder.episodes) if one.source == "import")
        episodes = sorted(
            (one for one in imported if one.task_id in by_id and split.holds_out(one)), key=lambda one: one.key
        )
        logged = {
            one.task_id: one for one in reversed(episodes) if one.task_id in with_a_score and one.success is not None
        }
        replays = [
            Job(_as_it_opened(by_id[one.task_id], one), one.sample, logged=one)
            for one in episodes
            # To agree with a conversation that failed is no merit.
            if one.task_id not in with_a_score
            and (one.success is not False or not run.config.filter.success)
            and target_turns(one, limit)
        ]
        return cls(tasks, list(logged.values()), replays)


def _as_it_opened(task: Task, logged: Episode) -> Task:
    own = {name: getattr(logged, name) for name in ("question", "history", "world", "system", "tools")}
    return task.model_copy(update=own | {"user_messages": [], "user_goal": "", "answers": []})

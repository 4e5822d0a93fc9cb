"""Why an episode failed, as far as its steps can tell."""

from reactune.core.records import FINISH, Episode, Task, first_repeat
from reactune.envs.base import Env

# In the report's order.
CAUSES = (
    "no answer",
    "loop",
    "invalid action",
    "failed after a change",
    "stopped before any change",
    "empty search",
    "wrong despite the evidence",
    "other wrong answer",
    "error",
)


def changed_something(episode: Episode, env: Env) -> bool:
    return env.changed_something(episode) if episode.changed is None else episode.changed


def cause_of_failure(episode: Episode, task: Task, env: Env) -> str:
    """The first cause that applies."""
    if episode.stop_reason == "error":
        return "error"
    gave_up = bool(episode.steps) and episode.steps[-1].tool == FINISH and not episode.answer
    answered = episode.stop_reason == "finished" and not gave_up
    saw_evidence = env.saw_evidence(task, episode)
    if answered and saw_evidence:
        return "wrong despite the evidence"
    if not answered and first_repeat([step for step in episode.calls if not step.invalid]) is not None:
        return "loop"
    unmended = episode.steps[-2:-1] if answered else episode.steps
    if any(step.invalid and not step.unaided for step in unmended):
        return "invalid action"
    if episode.stop_reason == "finished" and changed_something(episode, env):
        return "failed after a change"
    if not saw_evidence and any(step.found_nothing(env.empty_results) for step in episode.calls):
        return "empty search"
    if gave_up and episode.changed is False:
        return "stopped before any change"
    return "other wrong answer" if answered else "no answer"

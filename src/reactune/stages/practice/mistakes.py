"""Where a failed attempt went wrong, and so where a corrector takes over."""

from collections.abc import Sequence

from reactune.core.records import Episode, Step, divergence, first_repeat, turns
from reactune.rollout.policies.guide import GuidePolicy
from reactune.tools.tool import Tool, canonical


def first_difference(first: Episode, second: Episode, tools: Sequence[Tool]) -> int | None:
    """Steps that were stored as text are compared by what they mean."""
    return divergence(*([canonical(step, tools) for step in one.steps] for one in (first, second)))


def by_guide(guide: GuidePolicy, failed: Episode) -> int:
    """The step after the last one that the guide would have taken too. A detour that it came back from is no cause."""
    steps = failed.steps[: first_repeat(failed.steps)]
    for number in reversed(range(len(steps))):
        if (
            canonical(guide.step_after(failed.opening, steps[:number]), guide.tools).call
            == canonical(steps[number], guide.tools).call
        ):
            return min(number + 1, len(failed.steps) - 1)
    return 0


def by_comparison(failed: Episode, successes: Sequence[Episode], tools: Sequence[Tool] = ()) -> int:
    """The first step that is invalid, is a repeat, or leaves the last success that it still followed. Else the last."""
    invalid = next((number for number, step in enumerate(failed.steps) if step.invalid), None)
    divergences = [place for one in successes if (place := first_difference(failed, one, tools)) is not None]
    suspects = (invalid, first_repeat(failed.steps), max(divergences, default=None))
    return min((place for place in suspects if place is not None), default=len(failed.steps) - 1)


def takeovers(failed: Episode, mistake: int) -> list[list[Step]]:
    """The steps to go on from: without the mistake, to show what was right, and with it, to show a recovery.

    The last reply ends the episode, so nothing can follow a mistaken one.
    """
    turn = next(turn for turn in turns(failed.steps) if mistake < turn.stop)
    is_final = turn.stop == len(failed.steps) and failed.stop_reason == "finished"
    untrained = [step.model_copy(update={"author": failed.source, "trained": False}) for step in failed.steps]
    return [untrained[: turn.start]] if is_final else [untrained[: turn.start], untrained[: turn.stop]]

"""What an import tells the user."""

from collections import Counter
from collections.abc import Iterator, Sequence

from reactune.core.records import Episode, exchanges, turns
from reactune.core.text import counted
from reactune.rollout.context import RunContext
from reactune.rollout.grading import LOGGED
from reactune.stages.importing.reading import Logs

_CAUSES_SHOWN = 3


def summary(run: RunContext, logs: Logs, episodes: Sequence[Episode], *, new: int) -> Iterator[str]:
    env, limit = run.env, run.config.agent.max_steps
    replies = [
        sum(not one.steps[part][turn.start].is_silence for turn in turns(one.steps[part]))
        for one in episodes
        for part in exchanges(one.steps)
    ]
    read = f"{counted(len(episodes), 'conversation')}, {new:,} of them new, with {counted(sum(replies), 'agent turn')}"
    yield f"{', '.join(path.name for path in logs.paths)}: {read}."
    if logs.unread:
        yield f"{len(logs.unread)} could not be read, or not to their end. {run.folder.unread} lists them all."
        yield from (f"  line {one.line}: {one.cause}" for one in logs.unread[:_CAUSES_SHOWN])
    outcomes = Counter(one.success for one in episodes if one.scored_by == LOGGED)
    found = f"{counted(outcomes[True], 'success')}, {counted(outcomes[False], 'failure')}"
    yield f"Outcomes in the log: {found}, {len(episodes) - outcomes.total():,} with none."
    for key, value in logs.unknown_outcomes.items():
        yield f"{key!r} holds {value!r}, which is neither a success nor a failure. Say which is which in env.outcomes."
    if called := sorted({str(step.tool) for one in episodes for step in one.calls if step.fault == "unknown_tool"}):
        yield f"The log calls tools that are not on offer: {', '.join(called[:20])}. Those turns are not trained on."
    if env.tools and not any(tool.run for tool in env.tools):
        yield f"{counted(len(env.tools), 'tool')}, known only from the log. `compare` will replay, and run no call."
    if others := sum(env.instructions not in one.system for one in episodes if one.system):
        yield f"{counted(others, 'conversation')} had other instructions than the run's. Each keeps its own."
    if longer := sum(steps > limit for steps in replies):
        yield f"{counted(longer, 'reply')} took more steps than agent.max_steps ({limit}): up to {max(replies)}."

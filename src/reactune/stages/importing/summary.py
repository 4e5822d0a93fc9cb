"""What an import tells the user."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from reactune.core.records import Episode, exchanges, turns
from reactune.core.text import counted
from reactune.logs.logged import Logged
from reactune.rollout.context import RunContext
from reactune.rollout.grading import LOGGED
from reactune.stages.importing.reading import Logs
from reactune.stages.importing.unlearnt import UnlearntTurns

_CAUSES_SHOWN = 3
_AGENTS_SHOWN = 12


class Summary:
    def __init__(self, run: RunContext, logs: Logs, instructions: str) -> None:
        self._run, self._logs, self._instructions = run, logs, instructions
        self._forms, self._calls = Counter[str](), Counter[str | None]()
        self._outcomes, self._replies_by_steps = Counter[bool | None](), Counter[int]()
        self._unlearnt = UnlearntTurns(run.config)
        self._unknown_tools: set[str] = set()
        self._new = self._told_otherwise = 0

    def add(self, episode: Episode, logged: Logged, *, is_new: bool) -> None:
        if logged.first_piece is None:
            self._forms[logged.form] += 1
            self._new += is_new
            if episode.scored_by == LOGGED:
                self._outcomes[episode.success] += 1
        own = episode.steps[logged.inherited :]
        self._unlearnt.add(episode, logged.inherited)
        self._calls.update(step.tool for step in own if step.is_call)
        self._unknown_tools |= {str(step.tool) for step in episode.calls if step.fault == "unknown_tool"}
        self._told_otherwise += bool(episode.system) and self._instructions not in episode.system
        for steps in (own[part] for part in exchanges(own)):
            self._replies_by_steps[sum(not steps[turn.start].is_silence for turn in turns(steps))] += 1

    def lines(self) -> Iterator[str]:
        logs, env, limit, replies = self._logs, self._run.env, self._run.config.agent.max_steps, self._replies_by_steps
        total, calls, outcomes = self._forms.total(), self._calls, self._outcomes
        unread_turns = sum(one.turns for one in logs.unread)
        steps = counted(sum(steps * count for steps, count in replies.items()) + unread_turns, "agent turn")
        names = ", ".join(path.name for path in logs.paths)
        if not calls:
            yield (
                f"No tool call was found in {names}, so a student would learn only to reply. "
                "If your agent calls tools, log its calls and their results too."
            )
        yield f"{names}: {counted(total, 'conversation')}, {self._new:,} of them new, with {steps}."
        forms = ", ".join(f"{name} ({n:,})" for name, n in self._forms.most_common())
        yield f"Read as {forms}. They make {counted(calls.total(), 'call')} of {counted(len(calls), 'tool')}."
        without_text = Counter({"logged without its text": unread_turns})
        if causes := without_text + self._unlearnt.by_cause(env):
            listed = ", ".join(f"{cause} ({count:,})" for cause, count in causes.most_common())
            yield f"{counted(causes.total(), 'turn')} will not be learnt: {listed}. `filter` may find more."
        yield from self._left_out()
        found = f"{counted(outcomes[True], 'success')}, {counted(outcomes[False], 'failure')}"
        yield f"Outcomes in the log: {found}, {total - outcomes.total():,} with none."
        for key, value in logs.unknown_outcomes.items():
            advice = "Say which is which in env.outcomes."
            yield f"{key!r} holds {value!r}, which is neither a success nor a failure. {advice}"
        if unknown := ", ".join(sorted(self._unknown_tools)[:20]):
            yield f"The log calls tools that are not on offer: {unknown}."
        if env.tools and not any(tool.run for tool in env.tools):
            yield f"{counted(len(env.tools), 'tool')}, known only from the log. `compare` will replay, and run no call."
        if others := self._told_otherwise:
            yield f"{counted(others, 'conversation')} had other instructions than the run's. Each keeps its own."
        longer = sum(count for steps, count in replies.items() if steps > limit)
        if longer and "max_steps" not in self._run.config.agent.auto:
            yield f"{counted(longer, 'reply')} took more steps than agent.max_steps ({limit}): up to {max(replies)}."

    def _left_out(self) -> Iterator[str]:
        logs = self._logs
        if logs.of_other_agents:
            yield f"Left out: {counted(len(logs.of_other_agents), 'conversation')} of other agents."
        elif len(logs.agents) > 1:
            agents = ", ".join(f"{name} ({count:,})" for name, count in logs.agents.most_common(_AGENTS_SHOWN))
            yield f"Its agents are {agents}. To learn from one alone, import again with env.agent set."
        if logs.stray_outcomes:
            yield f"{counted(logs.stray_outcomes, 'outcome')} matched no conversation."
        if logs.unread:
            listed = self._run.folder.unread
            yield f"{len(logs.unread)} could not be read, or not to their end. {listed} lists them all."
            causes = islice(dict.fromkeys(one.cause for one in logs.unread), _CAUSES_SHOWN)
            firsts = (next(one for one in logs.unread if one.cause == cause) for cause in causes)
            yield from (f"  {one.file}, line {one.line}: {one.cause}" for one in firsts)

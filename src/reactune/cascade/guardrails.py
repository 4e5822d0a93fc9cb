"""What stands between a student and the gate, in `compare` and in every mode of `serve`."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from reactune.cascade.doubts import CheckedPolicy, experience_of, learnt_episodes
from reactune.cascade.policy import no_proposal
from reactune.core.errors import ReactuneError
from reactune.core.records import Episode, Step
from reactune.core.redaction import redact_schemas
from reactune.core.secrets import without_keys
from reactune.rollout.agent import Agent
from reactune.rollout.context import RunContext
from reactune.rollout.policies.base import Policy
from reactune.student.card import Student
from reactune.student.prompt_template import PromptTemplate
from reactune.student.tool_versions import ToolVersion, tool_versions


class Change(NamedTuple):
    """One way in which a request's prompt or tools differ from those that the student learnt."""

    doubt: str
    cause: str
    """For the log, so it holds none of the request's text."""
    only_tool: str | None = None
    """The tool whose calls it touches. Otherwise it may touch any step."""
    spares: frozenset[str] = frozenset()
    """The tools whose calls it cannot make harmful."""

    def touches(self, steps: Sequence[Step]) -> bool:
        called = {str(step.tool).lower() for step in steps}
        return self.only_tool in called if self.only_tool else not called <= self.spares


class Guardrails:
    def __init__(self, student: Student, run: RunContext, *, has_teacher: bool = True) -> None:
        self._student, self._env, self._note, self.has_teacher = student, run.env, run.observer.note, has_teacher
        self._experience, self._redact = experience_of(student, run), run.env.redact or str
        if student.prompt_template:
            self.template, listed = student.prompt_template, student.tool_versions
        else:
            self.template, listed = _from_kept_episodes(student, run)
        running = {tool.name for tool in run.env.tools if tool.run}
        self._versions = {name.lower(): list(versions) for name, versions in listed.items()}
        for tool in student.tools:
            name = tool["function"]["name"]
            versions = self._versions.setdefault(name.lower(), [])
            # A tool that is known only from logged calls has no version to compare with.
            if name in running or (not versions and tool["function"].get("description")):
                versions.append(ToolVersion.of(tool))
        self._noted: set[Change] = set()
        self.changed_steps: Counter[str] = Counter()
        """By doubt."""

    def around(
        self, student: Policy, agent: Agent, later_rules: Sequence[str] = (), *, has_own_prompt: bool = False
    ) -> Policy:
        """For one conversation. Unless it `has_own_prompt`, an empty system prompt means the run's instructions."""
        return _Guarded(self, CheckedPolicy(student, agent, self._experience), agent, later_rules, has_own_prompt)

    def is_its_job(self, tools: Sequence[dict[str, Any]]) -> bool:
        """An app's other agents, and its requests for a title or a summary, offer none of the student's tools."""
        if not self._versions:
            return not tools
        return any(tool["function"]["name"].lower() in self._versions for tool in tools)

    def as_learnt(self, episode: Episode) -> Episode | None:
        """Without the tools that the student never learnt. None once the teacher has called one."""
        if any(str(step.tool).lower() not in self._versions for step in episode.calls):
            return None
        known = [tool for tool in episode.tools if tool["function"]["name"].lower() in self._versions]
        return episode.model_copy(update={"tools": known})

    def is_about_a_chat(self, request: str) -> bool:
        return self._experience.familiarity.is_about_a_chat(request)

    def changes(self, system: str | None, later_rules: Sequence[str], tools: Sequence[dict[str, Any]]) -> list[Change]:
        """It may call the user's `redact`, so it is not for the event loop."""
        found = [self._prompt_change(system), *map(self._tool_change, tools)]
        if not all(self._experience.familiarity.has_read(self._hidden(rule)) for rule in later_rules):
            found.append(Change("changed prompt", "A later system turn says what the student never learnt"))
        return [change for change in found if change]

    def report(self, change: Change) -> None:
        self.changed_steps[change.doubt] += 1
        if change not in self._noted:
            self._noted.add(change)
            steps = f"its calls of {change.only_tool}" if change.only_tool else "its steps"
            steps = f"{steps} other than reads" if change.spares else steps
            fate = f"the teacher takes {steps}" if self.has_teacher else f"{steps} may follow the old rules"
            self._note(f"{change.cause}. In such requests, {fate}, until a student is trained on them.")

    def _hidden(self, text: str) -> str:
        """As it would have been stored, and learnt."""
        try:
            return self._redact(without_keys(text))
        except ReactuneError:  # its words may quote the text, and the recorder says that it failed
            return text

    def _prompt_change(self, system: str | None) -> Change | None:
        if system is None:
            system = self._env.instructions
            if system == self._student.instructions:
                return None
        if self.template.fits(system):
            return None
        system = self._hidden(system)
        if self.template.fits(system):
            return None
        if self.template.has_fixed_parts(system):
            return Change("changed prompt", "A system prompt has more in a varying part than the student ever saw")
        return Change("changed prompt", "A system prompt is not the one that the student learnt")

    def _tool_change(self, tool: dict[str, Any]) -> Change | None:
        name = tool["function"]["name"].lower()
        if name not in self._versions:
            # The new tool may be the right write or the right answer. After a read, the teacher can still choose it.
            reads = frozenset(map(str.lower, self._env.reads if self.has_teacher else ()))
            return Change("new tool", "A request offers a tool that the student never learnt", spares=reads)
        known = self._versions[name]
        if not known or ToolVersion.of(tool) in known:
            return None
        given = ToolVersion.of(redact_schemas([tool], self._hidden)[0])
        # A description says when to call a tool, so it bears on the steps that do not call it too.
        if all(given.description != one.description for one in known):
            return Change("changed description", f"The description of {name} is not the one that the student learnt")
        if given not in known:
            return Change("changed schema", f"The schema of {name} is not the one that the student learnt", name)
        return None


def _from_kept_episodes(student: Student, run: RunContext) -> tuple[PromptTemplate, dict[str, list[ToolVersion]]]:
    """For a student whose record does not say what it was told."""
    told = run.env.instructions if run.config.student.instructions else student.instructions
    seen = [(one.system, one.tools) for one in learnt_episodes(student, run)]
    prompts = [system or told for system, _ in seen] or [told]
    return PromptTemplate.learn(prompts), tool_versions(tools for _, tools in seen)


@dataclass
class _Guarded(Policy):
    guardrails: Guardrails
    student: Policy
    agent: Agent
    later_rules: Sequence[str]
    has_own_prompt: bool
    _changes: list[Change] | None = None

    async def next_steps(self, episode: Episode) -> list[Step]:
        if self._changes is None:
            self._changes = await asyncio.to_thread(self._find_changes, episode)
        shown = self.guardrails.as_learnt(episode) if any(one.spares for one in self._changes) else episode
        leaves_no_route = any(not (one.only_tool or one.spares) for one in self._changes)
        if not shown or (leaves_no_route and self.guardrails.has_teacher):
            steps = no_proposal("")
        else:
            steps = await self.student.next_steps(shown)
        # The one that says most comes first.
        changes = sorted(self._changes, key=lambda one: bool(one.only_tool or one.spares))
        if change := next((one for one in changes if one.touches(steps)), None):
            self.guardrails.report(change)
            for step in steps:
                step.confidence, step.doubt = 0.0, change.doubt
        return steps

    async def back_off(self, episode: Episode) -> list[Step]:
        return await self.student.back_off(episode)

    def _find_changes(self, episode: Episode) -> list[Change]:
        system = episode.system if episode.system or self.has_own_prompt else None
        return self.guardrails.changes(
            system, self.later_rules, episode.tools or [tool.schema for tool in self.agent.prompt.tools]
        )

"""A model that may not answer before it has made a call."""

from collections.abc import Sequence
from dataclasses import dataclass

from reactune.core.records import FINISH, Episode, Step, last_exchange
from reactune.core.text import common_length
from reactune.prompts.grammar import Grammar
from reactune.rollout.policies.base import Policy
from reactune.rollout.policies.prompted import ModelPolicy
from reactune.tools.tool import Tool, canonical, find_tool

_MOST_INPUTS_COMPARED = 8


@dataclass
class RequiredCall(Policy):
    """Its own call stands if it is of one of the tools. Otherwise the call is begun for it, and it writes the rest."""

    actor: ModelPolicy
    tools: Sequence[Tool]
    start: int
    """The steps before it do not count."""
    learnt: Sequence[Tool]

    async def next_steps(self, episode: Episode) -> list[Step]:
        steps = await self.actor.next_steps(episode)
        if any(not step.invalid for step in self._calls(episode.steps[self.start :])):
            return steps
        calls = self._calls(steps)
        # A teacher's server may take no opening, and a teacher does as it is told.
        if not calls and (self.actor.rating or len(self.tools) == 1):
            calls = await self._forced_calls(episode, steps[0])
        names = " or ".join(tool.name for tool in self.tools)
        return calls or [Step(reply=steps[0].reply, fault="no_action", observation=f"Call {names}.")]

    async def _forced_calls(self, episode: Episode, own: Step) -> list[Step]:
        """Of the tool that it chooses or, if that fails, of the one whose input it is surest of."""
        thought = own.thought if own.tool else ""
        # A student that answers has passed over the tools that it knows. One for a typed output is new to it.
        new = [tool for tool in self.tools if not find_tool(tool.name, self.learnt)]
        tools = new if new and str(own.tool).lower() == FINISH else self.tools
        calls = await self._write(episode, thought, tools)
        # A tool that is the only one left, of several on offer, was not its choice.
        is_its_choice = len(tools) > 1 or len(self.tools) == 1
        if len(tools) > 1 and not self._are_sound_and_new(calls, episode):
            others = [tool for tool in tools if not (calls and find_tool(calls[0].tool, [tool]))]
            written = [await self._write(episode, thought, [tool]) for tool in others[:_MOST_INPUTS_COMPARED]]
            if sound := [one for one in written if self._are_sound_and_new(one, episode)]:
                calls, is_its_choice = max(sound, key=lambda one: one[0].confidence or 0), False
        if not is_its_choice:
            for step in calls:
                step.confidence = step.confidence and 0.0
        return calls

    async def _write(self, episode: Episode, thought: str, tools: Sequence[Tool]) -> list[Step]:
        """The call is begun up to its input or, if there is a choice of tools, up to the name."""
        actor, before = self.actor, self.actor.with_thoughts(episode)
        form, names = actor.prompt.form, [tools[0].name] if len(tools) == 1 else ["a", "b"]

        def opening(thought: str) -> str:
            first, last = form.call_opening(thought, names[0]), form.call_opening(thought, names[-1])
            return first[: common_length(first, last)].rstrip()

        lark = form.grammar(tools, must_call=True)
        grammar = Grammar(lark, begun=opening(""), is_demanded=True) if lark else None
        steps = await actor.sample(episode, before, actor.temperature, len(before), opening(thought), grammar)
        return self._calls(steps)

    def _calls(self, steps: Sequence[Step]) -> list[Step]:
        return [step for step in steps if step.is_call and find_tool(step.tool, self.tools)]

    def _are_sound_and_new(self, calls: Sequence[Step], episode: Episode) -> bool:
        made = {step.call for step in episode.steps[last_exchange(episode.steps)]}
        return bool(calls) and all(
            _binds(step, self.tools) and canonical(step, self.tools).call not in made for step in calls
        )


def _binds(step: Step, tools: Sequence[Tool]) -> bool:
    tool = find_tool(step.tool, tools)
    return bool(tool and tool.takes(step.input or ""))

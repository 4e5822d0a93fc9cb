"""A model that may not answer before it has made a call."""

from collections.abc import Sequence
from dataclasses import dataclass

from reactune.core.records import FINISH, Episode, Step, last_exchange
from reactune.core.text import common_length
from reactune.rollout.policies.base import Policy
from reactune.rollout.policies.prompted import ModelPolicy
from reactune.tools.arguments import BadArguments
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
        """Of the tool whose name it finds most probable or, if that fails, of the one whose input it is surest of."""
        thought = own.thought if own.tool else ""
        # A student that answers has passed over the tools that it knows. One for a typed output is new to it.
        new = [tool for tool in self.tools if not find_tool(tool.name, self.learnt)]
        tools = new if new and str(own.tool).lower() == FINISH else self.tools
        chosen, probability = await self._choose(episode, thought, tools)
        calls = await self._write(episode, thought, chosen) if chosen else []
        if not self._are_sound_and_new(calls, episode):
            others = [tool for tool in tools if tool is not chosen][:_MOST_INPUTS_COMPARED]
            written = [await self._write(episode, thought, tool) for tool in others]
            if sound := [one for one in written if self._are_sound_and_new(one, episode)]:
                calls, probability = max(sound, key=lambda one: one[0].confidence or 0), 0.0
        for step in calls:
            step.confidence = step.confidence and round(min(step.confidence, probability), 4)
        return calls

    async def _choose(self, episode: Episode, thought: str, tools: Sequence[Tool]) -> tuple[Tool | None, float]:
        """Greedy decoding, in which only the tokens that spell these tools' names are allowed.

        It gives the tool and the least probability on the way. There is none if no likely token spells a name.
        """
        form = self.actor.prompt.form
        fitting = {form.call_opening(thought, tool.name): tool for tool in tools}
        one, other = (form.call_opening(thought, name) for name in "ab")
        opening = one[: common_length(one, other)].rstrip()  # up to the name
        # A tool that is the only one left, of several on offer, was not its choice.
        least = 0.0 if len(tools) == 1 < len(self.tools) else 1.0
        while len(fitting) > 1:
            likely = await self.actor.next_tokens(episode, opening)
            # A space alone decides nothing, and servers strip it from an opening.
            allowed = [
                text for text in likely if text.strip(" ") and any(_agree(opening + text, end) for end in fitting)
            ]
            if not allowed:
                return None, 0.0
            token = max(allowed, key=likely.__getitem__)
            opening, least = opening + token, min(least, likely[token])
            fitting = {text: tool for text, tool in fitting.items() if _agree(opening, text)}
        [tool] = fitting.values()
        return tool, least

    async def _write(self, episode: Episode, thought: str, tool: Tool) -> list[Step]:
        actor, before = self.actor, self.actor.with_thoughts(episode)
        opening = actor.prompt.form.call_opening(thought, tool.name)
        return self._calls(await actor.sample(episode, before, actor.temperature, len(before), opening))

    def _calls(self, steps: Sequence[Step]) -> list[Step]:
        return [step for step in steps if step.is_call and find_tool(step.tool, self.tools)]

    def _are_sound_and_new(self, calls: Sequence[Step], episode: Episode) -> bool:
        made = {step.call for step in episode.steps[last_exchange(episode.steps)]}
        return bool(calls) and all(
            _binds(step, self.tools) and canonical(step, self.tools).call not in made for step in calls
        )


def _agree(first: str, second: str) -> bool:
    """A token may end inside a name, or run on past it."""
    return first.startswith(second) or second.startswith(first)


def _binds(step: Step, tools: Sequence[Tool]) -> bool:
    tool = find_tool(step.tool, tools)
    assert tool
    try:
        tool.bind(step.input or "")
    except BadArguments:
        return False
    return True

"""A model that may not answer before it has made a call."""

from collections.abc import Sequence

from reactune.core.records import FINISH, Episode, Step
from reactune.core.text import overlap_f1, words
from reactune.policies.base import Policy
from reactune.policies.prompted import ModelPolicy
from reactune.tools.tool import Tool, find_tool


class RequiredCall(Policy):
    """Its own choice stands if it is one of the tools. Otherwise the call is begun for it, and it writes the input."""

    def __init__(self, actor: ModelPolicy, tools: Sequence[Tool], start: int) -> None:
        """The steps before `start` do not count."""
        self._actor, self._tools, self._start = actor, tools, start

    async def next_steps(self, episode: Episode) -> list[Step]:
        actor, steps = self._actor, await self._actor.next_steps(episode)
        if any(not step.invalid for step in self._calls(episode.steps[self._start :])):
            return steps
        if not self._calls(steps):
            said = " ".join([[episode.question, *episode.user_messages][-1], steps[0].thought])
            tool = max(self._tools, key=lambda one: _likeness(said, f"{one.name} {one.description}"))
            opening = actor.prompt.form.call_opening(steps[0].thought if steps[0].tool else "", tool.name)
            steps = await actor.sample(episode, episode.steps, actor.temperature, len(episode.steps), opening)
        names = " or ".join(tool.name for tool in self._tools)
        return self._calls(steps) or [Step(reply=steps[0].reply, fault="no_action", observation=f"Call {names}.")]

    def _calls(self, steps: Sequence[Step]) -> list[Step]:
        return [step for step in steps if step.tool not in (None, FINISH) and find_tool(step.tool, self._tools)]


def _likeness(*texts: str) -> float:
    return overlap_f1(*(words(text.replace("_", " ")).split() for text in texts))

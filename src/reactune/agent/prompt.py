"""From an episode to chat messages: the same code for teacher, baseline, training and student."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from reactune.agent.formats.base import Format
from reactune.data.records import FINISH, Episode, Example, Message, Step
from reactune.envs.tools import Tool


def full_system_prompt(instructions: str, tools: Sequence[Tool], form: Format) -> str:
    """For a model that has not been trained on the job: every tool described, and how to reply."""
    lines = [*(_describe(tool, form) for tool in tools), f"{FINISH}[answer]: Give the answer and end the task."]
    if any(len(tool.parameter_names) > 1 for tool in tools):
        lines.append("Separate several inputs with commas, or give them as a JSON object.")
    return "\n\n".join(filter(None, [instructions, "\n".join(["Tools:", *lines]), form.rules]))


def short_system_prompt(instructions: str, tools: Sequence[Tool], form: Format) -> str:
    """For the tuned student, which learns the rest from the episodes."""
    signatures = " ".join([*map(form.signature, tools), f"{FINISH}[answer]"])
    return f"{instructions}\nTools: {signatures}".lstrip()


def _describe(tool: Tool, form: Format) -> str:
    optional = f" Optional: {', '.join(tool.defaults)}." if tool.defaults else ""
    types = "".join(f" {name} is a {spelling}." for name, spelling in tool.notable_types.items())
    return f"{form.signature(tool)}: {tool.description}{types}{optional}".removesuffix(": ")


@dataclass(frozen=True)
class Prompt:
    system: str
    form: Format
    exemplars: Sequence[Example] = ()

    @cached_property
    def shared(self) -> list[Message]:
        """The messages that open every episode."""
        messages = [Message(role="system", content=self.system)]
        for example in self.exemplars:
            messages += self._turns(example.question, example.steps)
        return messages

    def messages(self, episode: Episode, steps: Sequence[Step]) -> list[Message]:
        """What the model is shown after `steps`."""
        return [*self.shared, *episode.history, *self._turns(episode.question, steps, episode.opening)]

    def _turns(self, question: str, steps: Sequence[Step], opening: str | None = None) -> list[Message]:
        first = self.form.render_question(question)
        if opening:
            first += "\n" + self.form.render_observation(opening)
        turns = [Message(role="user", content=first)]
        for step in steps:
            turns.append(Message(role="assistant", content=self.form.render_reply(step)))
            if step.observation is not None:
                turns.append(Message(role="user", content=self.form.render_observation(step.observation)))
        return turns

"""A format turns steps into chat turns, and a reply into a step."""

from typing import Protocol

from reactune.data.records import Step
from reactune.envs.tools import Tool


class Format(Protocol):
    rules: str
    """How to reply, for the system prompt."""
    stop: tuple[str, ...]

    def signature(self, tool: Tool) -> str: ...

    def render_question(self, question: str) -> str: ...

    def render_reply(self, step: Step) -> str: ...

    def render_observation(self, observation: str) -> str: ...

    def parse(self, reply: str, *, cut_off: bool = False) -> Step:
        """The first call of a reply or, without one, a step with a fault and an observation that explains it."""

    def is_complete(self, reply: str) -> bool:
        """Whether nothing that the model might add could change the step."""

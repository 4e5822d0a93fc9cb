"""The APIs that a model may stand behind."""

from collections.abc import Sequence
from typing import Any, Protocol

from reactune.core.messages import Message, Reply
from reactune.prompts.escaping import Escaper
from reactune.wire import anthropic_messages, openai_chat, openai_responses


class Api(Protocol):
    """Each is a module."""

    ROUTE: str

    def write_request(self, messages: Sequence[Message], escaper: Escaper) -> dict[str, Any]: ...

    def write_options(self, max_tokens: int, temperature: float, seed: int, stop: list[str]) -> dict[str, Any]: ...

    def read_reply(self, body: Any) -> Reply:
        """Raises one of `UNREADABLE` for a body of another shape."""


UNREADABLE = LookupError, TypeError, AttributeError, ValueError, OverflowError
APIS: dict[str, Api] = {"chat": openai_chat, "responses": openai_responses, "messages": anthropic_messages}

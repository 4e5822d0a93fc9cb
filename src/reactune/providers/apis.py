"""The APIs that a model may stand behind."""

from collections.abc import Sequence
from typing import Any, Protocol

from reactune.core.messages import Message, Reply
from reactune.prompts.escaping import Escaper
from reactune.providers import anthropic_messages, openai_chat, openai_responses


class Api(Protocol):
    """Each is a module."""

    ROUTE: str

    def write_request(self, messages: Sequence[Message], escaper: Escaper) -> dict[str, Any]: ...

    def write_options(self, max_tokens: int, temperature: float, seed: int, stop: list[str]) -> dict[str, Any]: ...

    def read_reply(self, body: Any) -> Reply:
        """Raises one of `UNREADABLE` for a body of another shape."""


UNREADABLE = LookupError, TypeError, AttributeError, ValueError, OverflowError
APIS: dict[str, Api] = {"chat": openai_chat, "responses": openai_responses, "messages": anthropic_messages}


def error_within(body: Any) -> Any:
    """A server that has sent its 200 can only say in the body that the model then failed."""
    match body:
        case {"error": error} if error:
            return error
        case {"choices": [{"error": error}, *_]} if error:
            return error
        case {"choices": [{"finish_reason": "error" | "abort" | "insufficient_system_resource"}, *_]}:
            return "the model failed while it wrote"
    return None

"""A chat for a template that has no system role, or that wants its roles to alternate."""

from collections.abc import Sequence

from reactune.core.messages import Message


def without_system(messages: Sequence[Message]) -> list[Message]:
    """What the system says opens the user's next turn."""
    return alternating([one.model_copy(update={"role": "user"}) if one.role == "system" else one for one in messages])


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Turns that one side takes in a row become one."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1].role == message.role != "tool" and not joined[-1].calls:
            before = joined.pop()
            text = "\n\n".join(filter(None, [before.content, message.content]))
            message = message.model_copy(update={"content": text, "tools": before.tools + message.tools})
        joined.append(message)
    return joined

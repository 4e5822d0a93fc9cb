"""Giving a provider its own replies back, with the signatures and reasoning in them. None of that is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from reactune.core.messages import Message, Reply
from reactune.core.records import Step


@dataclass
class Echoes:
    """Of one episode."""

    _replies: dict[int, tuple[Reply, Step]] = field(default_factory=dict)
    """By its place in the chat: each reply, and the first step that it was read as."""

    def note(self, place: int, reply: Reply, step: Step) -> None:
        if reply.echo:
            self._replies[place] = reply, step

    def put_back(self, messages: list[Message], steps: Sequence[Step]) -> list[Message]:
        """A reply goes back only if its step was taken, and if reading it left nothing out."""
        if not self._replies:
            return messages
        taken, ids, shown = set(map(id, steps)), dict[str, str](), []
        for place, message in enumerate(messages):
            reply, step = self._replies.get(place, (None, None))
            if reply and id(step) in taken and _is_whole(message, reply):
                ids |= {ours.id: theirs.id or ours.id for ours, theirs in zip(message.calls, reply.calls, strict=True)}
                calls = tuple(one.model_copy(update={"id": ids[one.id]}) for one in message.calls)
                message = message.model_copy(update={"echo": reply.echo, "calls": calls})
            elif message.call_id in ids:
                message = message.model_copy(update={"call_id": ids[message.call_id]})
            shown.append(message)
        return shown


def _is_whole(message: Message, reply: Reply) -> bool:
    return len(message.calls) == len(reply.calls) and (bool(reply.calls) or message.content == reply.text.strip())

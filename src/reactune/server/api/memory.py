"""What the server's own tools did earlier in a chat, which a client neither sees nor sends back.

A chat is known by all that was said in it, so it needs no id, and any OpenAI client will do.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from reactune.config.schema import ServeConfig
from reactune.core.records import FINISH, Step, Task
from reactune.core.text import digest
from reactune.envs.base import NotRun, Session


@dataclass(eq=False)
class _Chat:
    steps: list[Step] | None
    """None where two chats read the same and had other results. Neither may then see the other's."""
    sessions: list[Session] = field(default_factory=list)
    """Those that hold an `EpisodeState`, until a next message takes one."""
    timer: asyncio.TimerHandle | None = None


class Memory:
    def __init__(self, settings: ServeConfig) -> None:
        self._settings = settings
        self._chats: dict[str, _Chat] = {}
        self._effects: set[str] = set()
        self._closing: set[asyncio.Task[None]] = set()

    def recall(self, person: str | None, task: Task, steps: list[Step]) -> tuple[list[Step], Session | None]:
        """The client's steps with the calls that came between, and the session in which they were made."""
        chat = self._chats.get(_name(person, task, steps)) if steps and steps[-1].user_message else None
        if chat is None or chat.steps is None:
            return steps, None
        *earlier, reply = chat.steps
        last = (
            [reply.model_copy(update={"observation": steps[-1].user_message})]
            if reply.tool == FINISH
            else [reply, steps[-1]]
        )
        return [*earlier, *last], chat.sessions.pop() if chat.sessions else None

    def remember(self, person: str | None, task: Task, steps: list[Step], session: Session) -> None:
        """The session is the memory's to close from now on."""
        if all(step.tool == FINISH for step in steps):
            self._close(session)
            return
        name = _name(person, task, steps)
        chat = self._chats.pop(name, None) or _Chat(steps)
        self._chats[name] = chat  # as the newest
        if chat.steps and _results(chat.steps) != _results(steps):
            chat.steps = None
        if chat.steps and session.workspace.has_state:
            chat.sessions.append(session)
        else:
            self._close(session)
        if chat.timer:
            chat.timer.cancel()
        chat.timer = asyncio.get_running_loop().call_later(self._settings.idle_seconds, self._forget, name)
        while sum(len(one.sessions) or 1 for one in self._chats.values()) > self._settings.conversations:
            self._forget(next(iter(self._chats)))

    def claim_effect(self, person: str | None, task: Task, sent: Sequence[Step], call: Step) -> None:
        """A chat that is sent again, as to regenerate its reply, repeats no effect. A first message may be anyone's."""
        if not sent:
            return
        if (name := digest(person, task.shown, _results(sent), call.exact_call)) in self._effects:
            raise NotRun(f"{call.tool} was already called with this input, and is not run again.")
        self._effects.add(name)
        asyncio.get_running_loop().call_later(self._settings.idle_seconds, self._effects.discard, name)

    def _forget(self, name: str) -> None:
        chat = self._chats.pop(name)
        if chat.timer:
            chat.timer.cancel()
        for session in chat.sessions:
            self._close(session)

    def _close(self, session: Session) -> None:
        self._closing.add(task := asyncio.create_task(session.aclose()))
        task.add_done_callback(self._closing.discard)

    async def aclose(self) -> None:
        for name in list(self._chats):
            self._forget(name)
        await asyncio.gather(*self._closing, return_exceptions=True)


def _name(person: str | None, task: Task, steps: Sequence[Step]) -> str:
    """Of what a client has seen up to the last reply."""
    said = [
        text.strip() for step in steps if step.tool == FINISH for text in (step.input_text, step.user_message or "")
    ]
    said = said[:-1] if steps[-1].tool == FINISH else [*said, ""]
    return digest(person, task.shown, said)


def _results(steps: Sequence[Step]) -> list[object]:
    return [(step.call, step.observation) for step in steps]

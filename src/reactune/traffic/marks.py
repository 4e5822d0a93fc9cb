"""How a request is known to go on from an earlier one: by an id if it has any, and else by its turns."""

from collections.abc import Sequence
from dataclasses import dataclass

from reactune.core.records import turns
from reactune.core.text import digest
from reactune.logs.conversation import Conversation

_MESSAGES_OF_A_WINDOW = 3


@dataclass(frozen=True)
class Marks:
    """Of one request. All are digests, and the most telling come first."""

    named: str | None = None
    """The app's own id for the conversation, beside which nothing else counts."""
    ids: Sequence[str] = ()
    """Of the responses and items that it goes on from."""
    tails: Sequence[str] = ()
    """How the request before it ended."""
    whole: str | None = None
    """A retry has the same. A first request has none, as many people open with the same words."""
    window: str | None = None
    """The last few turns of that ending, as an app may forget the older ones."""

    def with_turns(self, said: Conversation, end: int, user: str | None) -> "Marks":
        """For a request that held the steps before `end`."""
        tails, windows = _ending(said, end, user)
        if not tails:
            return self
        steps = [(step.call, step.observation) for step in said.steps[:end]]
        return Marks(self.named, self.ids, tails, digest(user, said.system, said.question, steps), windows[-1])


def user_mark(user: str) -> str:
    """From the digest of a user's id. It is no conversation's id, even where the app spells the two alike."""
    return digest("user", user)


def endings(said: Conversation, user: str | None) -> list[str]:
    """The marks by which the next request will know this conversation, once its last turn has been answered."""
    tails, windows = _ending(said, len(said.steps), user)
    return [*tails, *windows]


def _ending(said: Conversation, end: int, user: str | None) -> tuple[list[str], list[str]]:
    steps = [step for step in said.steps[:end] if not step.is_silence]
    if not steps:
        return [], []
    *_, last = turns(steps)
    turn = sorted(step.call for step in steps[last] if step.tool)
    asked = [said.question, *(step.user_message for step in steps[: last.start] if step.user_message)]
    calls = sum(step.is_call for step in steps)
    last_call_id = said.call_ids[calls - 1] if 0 < calls <= len(said.call_ids) else ""
    # An app may send the calls back under ids of its own, and a system prompt may hold a clock.
    same = digest(user, asked, turn)
    tails = [digest(same, call_id, system) for call_id in (last_call_id, "") for system in (said.system, "")]
    sizes = range(1, min(len(asked), _MESSAGES_OF_A_WINDOW) + 1)
    return list(dict.fromkeys(tails)), [digest("window", user, asked[-size:], turn) for size in sizes]

"""What `record` and `serve` keep of their traffic. A request is laid out so that `import` reads it as any other log."""

import time
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Literal

from pydantic import BaseModel

from reactune.core.messages import Message
from reactune.core.records import FINISH, Episode, Step, turns
from reactune.core.redaction import Redact, redact_data, redact_schemas, redact_value
from reactune.core.text import digest, from_json
from reactune.logs.exchanges import Exchanges
from reactune.logs.labels import LogLayout
from reactune.logs.turns import read_turns
from reactune.providers.charges import write_charge
from reactune.providers.openai_chat import read_tools
from reactune.providers.raw_chat import Json, result_turn, system_turns
from reactune.providers.replies import reply_id
from reactune.providers.responses_items import is_reference, names_reasoning

Author = Literal["student", "teacher"]


class Proposal(BaseModel):
    """What the student would have done at one turn of a recorded request, and who took that turn."""

    request: str
    place: int | None = None
    """The number of the turn's first step in its conversation. None for the request's last turn."""
    mode: Literal["shadow", "cascade"]
    author: Author
    tool: str = ""
    """Of the step that was taken, unless no student was asked."""
    proposed: str = ""
    confidence: float | None = None
    doubt: str
    agrees: bool | None = None
    """With the teacher, where both gave a step."""
    time: float | None = None


class _Request(BaseModel):
    instructions: Any = None
    input: list[Json]
    """With the reply, in the layout of OpenAI's chats, whichever provider it came from."""
    tools: list[Json] = []
    previous_response_id: str | None = None


class Recorded(BaseModel):
    """Ids are stored as digests, since an app's own may name a person."""

    recorded_as: str
    conversation_id: str | None = None
    user: str | None = None
    other_users: list[str] = []
    """As the request named them to the provider, perhaps in several fields."""
    time: float | None = None
    request: _Request
    response: Json

    @property
    def system(self) -> str:
        opening = takewhile(lambda turn: turn.get("role") == "system", self.request.input)
        turns = read_turns([*system_turns(self.request.instructions), *opening])
        return "\n\n".join(turn.content for turn in turns if turn.content)

    @classmethod
    def of(
        cls, name: str, request: Json, events: list[Json], conversation: str | None, author: Author | None = None
    ) -> "Recorded":
        """Raises `ValueError` if it is no chat, or holds what a student cannot be shown. A cascade gives `author`."""
        own = dict(request)
        # These two stay apart, as a request that goes on from a response has its turns and not its instructions.
        before = own.pop("previous_response_id", None) or own.pop("previous_interaction_id", None)
        instructions = own.pop("instructions", None)
        if "input" in own:
            instructions = instructions or own.pop("system_instruction", None)
        if not (events and (found := Exchanges(LogLayout()).read({"request": own, "response": events}))):
            raise ValueError("it is not laid out as its provider's API says")
        said = (
            _items_as_turns(found[1].turns) if "input" in request else list(map(_as_turn, read_turns(found[1].turns)))
        )
        for turn in takewhile(lambda turn: turn.get("role") == "assistant", reversed(said)):
            turn |= _signed(author)
        charge = None if author == "student" else found[1].charge
        return cls(
            recorded_as=name,
            conversation_id=conversation and digest(conversation),
            user=user_of(request),
            other_users=_users_of(request)[1:],
            time=_now(),
            request=_Request(
                instructions=instructions,
                input=said,
                tools=read_tools(found[1].tools),
                previous_response_id=before and digest(before),
            ),
            response={"object": "response", "id": digest(reply_id(events) or name), "output": []}
            | (write_charge(charge) if charge else {}),
        )

    @classmethod
    def of_episode(
        cls, name: str, episode: Episode, tools: list[Json], response_id: str, conversation: str | None, *, signed: bool
    ) -> "Recorded":
        """One that was played here. Where `signed`, each turn says who took it."""
        opening = [*system_turns(episode.system), *map(_as_turn, episode.history)]
        said = [*opening, {"role": "user", "content": episode.question}]
        for turn in turns(episode.steps):
            said += _turns_of(episode.steps[turn], episode.steps[turn.start].author if signed else None)
        return cls(
            recorded_as=name,
            conversation_id=conversation and digest(conversation),
            time=_now(),
            request=_Request(input=said, tools=tools),
            response={"object": "response", "id": digest(response_id), "output": []},
        )

    def hidden(self, redact: Redact) -> "Recorded":
        changes = {
            "instructions": redact_value(self.request.instructions, redact),
            "input": [hidden_turn(turn, redact) for turn in self.request.input],
            "tools": redact_schemas(self.request.tools, redact),
        }
        return self.model_copy(update={"request": self.request.model_copy(update=changes)})


def hidden_turn(turn: Json, redact: Redact) -> Json:
    def hide_id(name: str) -> str:
        return name if redact(name) == name else digest(name)

    calls = [
        {"id": hide_id(one["id"]), "name": redact(one["name"]), "arguments": redact_data(one["arguments"], redact)}
        for one in turn.get("tool_calls", ())
    ]
    return (
        turn
        | {key: redact(turn[key]) for key in ("content", "thought", "reasoning") if key in turn}
        | ({"tool_call_id": hide_id(turn["tool_call_id"])} if "tool_call_id" in turn else {})
        | ({"tool_calls": calls} if calls else {})
    )


def _now() -> float:
    return round(time.time(), 3)


def user_of(request: Json) -> str | None:
    """A digest of the id under which a request names its user to the provider."""
    return next(iter(_users_of(request)), None)


def _users_of(request: Json) -> list[str]:
    metadata = request.get("metadata")
    anthropics = metadata.get("user_id") if isinstance(metadata, dict) else None
    return [digest(str(name)) for name in (request.get("user"), request.get("safety_identifier"), anthropics) if name]


def _signed(author: str | None) -> Json:
    """A student is not to learn from itself."""
    return ({"author": author} if author else {}) | ({"weight": 0} if author == "student" else {})


def _turns_of(steps: Sequence[Step], author: str | None) -> list[Json]:
    first = steps[0]
    own = {"role": "assistant", "thought": first.thought} | _signed(author) | ({} if first.in_loss else {"weight": 0})
    if first.reasoning:
        own["reasoning"] = first.reasoning
    if first.tool in (None, FINISH):
        answer = [{"role": "user", "content": first.observation}] if first.observation else []
        reply = own | {"content": first.input_text or first.reply or "(no reply)"}
        return answer if first.is_silence else [reply, *answer]
    calls = [{"id": str(n), "name": step.tool, "arguments": step.input} for n, step in enumerate(steps)]
    seen = ((str(n), step) for n, step in enumerate(steps) if step.observation is not None)
    return [
        own | {"tool_calls": calls},
        *(result_turn(n, step.observation, is_error=bool(step.fault)) for n, step in seen),
    ]


def _items_as_turns(items: list[Json]) -> list[Json]:
    """A reference stays one, and a turn keeps its item's id, so that `import` can put the two together."""
    said: list[Json] = []
    unread: list[Json] = []
    for item in items:
        if is_reference(item) and not names_reasoning(item):
            said.append({"type": "item_reference", "id": digest(item["id"])})
            continue
        unread.append(item)
        # Reasoning is no turn of its own, and is read with what follows it.
        if read := list(map(_as_turn, read_turns(unread))):
            if item.get("id"):
                read[-1]["id"] = digest(item["id"])
            said += read
            unread = []
        else:
            unread = unread[-1:]
    return said


def _as_turn(message: Message) -> Json:
    calls = [{"id": one.id, "name": one.name, "arguments": from_json(one.arguments)} for one in message.calls]
    optional = {
        "thought": message.thought,
        "reasoning": message.reasoning,
        "tool_calls": calls,
        "tool_call_id": message.call_id,
        "is_error": message.is_error,
    }
    weight = {} if message.trained else {"weight": 0}
    return (
        {"role": message.role, "content": message.content} | {key: one for key, one in optional.items() if one} | weight
    )

"""Spans, in whatever format they came, and the chats that they make."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import Any, Literal

from reactune.core.records import Charge
from reactune.core.text import from_json
from reactune.providers.raw_chat import Json, RawChat, call_turn, result_turn, system_turns

Kind = Literal["", "model", "tool", "agent"]
_DEEPEST = 256


@dataclass
class Span:
    id: str
    trace: str
    parent: str = ""
    kind: Kind = ""
    name: str = ""
    """Of its tool or its agent."""
    start: Any = ""
    end: Any = ""
    """Times, which are only ever compared with others of their trace."""
    asked: list[Any] = field(default_factory=list)
    replied: list[Any] = field(default_factory=list)
    asked_in_logs: list[Any] = field(default_factory=list)
    replied_in_logs: list[Any] = field(default_factory=list)
    """Log records with its id, each of which holds one turn."""
    system: Any = None
    tools: Any = None
    call_id: str = ""
    arguments: Any = None
    result: Any = None
    has_failed: bool = False
    session: str = ""
    charge: Charge | None = None
    scores: Json = field(default_factory=dict)
    line: int = 0


def decoded(value: Any) -> Any:
    """Tracing tools store JSON as text, and at times twice over."""
    for _ in range(2):
        value = from_json(value) if isinstance(value, str) else value
    return value


def chats_of(spans: Iterable[Span]) -> Iterator[RawChat]:
    """Of one trace: one for each request to a model, and one for each agent whose requests were not traced."""
    by_id: dict[str, Span] = {}
    for span in spans:
        first = by_id.setdefault(span.id, span)
        if first is not span:
            first.asked_in_logs += span.asked_in_logs
            first.replied_in_logs += span.replied_in_logs
        for one in fields(span):  # some tools send a span's start and its end apart
            setattr(first, one.name, getattr(first, one.name) or getattr(span, one.name))
    for span in by_id.values():
        if span.asked_in_logs and not (span.asked or span.kind):
            span.kind, span.asked, span.replied = "model", span.asked_in_logs, span.replied_in_logs
    return _Trace(by_id).chats()


class _Trace:
    def __init__(self, spans: dict[str, Span]) -> None:
        self._by_id, self._spans = spans, sorted(spans.values(), key=_began)
        self._calls = {span.call_id: span for span in self._spans if span.kind == "tool" and span.call_id}
        failed = [span for span in self._spans if span.kind == "tool" and span.has_failed]
        self._failures = frozenset(str(one.call_id or one.result or one.id).strip() for one in failed)
        self._record = {name: value for span in self._spans for name, value in span.scores.items()}
        self._session = next((span.session for span in self._spans if span.session), "")

    def _above(self, span: Span) -> Iterator[Span]:
        def climb(one: Span) -> Iterator[Span]:
            while one.parent in self._by_id:
                yield (one := self._by_id[one.parent])

        return (one for one in islice(climb(span), _DEEPEST) if one.kind)

    def chats(self) -> Iterator[RawChat]:
        latest: dict[str, list[Any]] = {}
        calls: defaultdict[str, list[Span]] = defaultdict(list)
        for span in self._spans:
            agent = next((one for one in self._above(span) if one.kind == "agent"), Span("", ""))
            if span.kind == "tool":
                calls[agent.id].append(span)
            # A framework and its provider's client may each trace the same request.
            if span.kind == "model" and next(self._above(span), agent).kind != "model":
                # Where the provider keeps the history, a request holds only the new results.
                is_sequel = all(
                    isinstance(turn, dict) and turn.get("role") in ("tool", "system") for turn in span.asked
                )
                earlier = latest.get(agent.id) if is_sequel else None
                opening = earlier or ([] if _has_system(span.asked) else system_turns(span.system or agent.system))
                asked = [turn for turn in span.asked if not (earlier and _has_system([turn]))]
                latest[agent.id] = turns = [*opening, *asked, *span.replied]
                yield self._chat(span, turns, span.tools or agent.tools, span.name or agent.name)
        for span in self._spans:
            if span.kind == "agent" and span.id not in latest and (span.replied or calls[span.id]):
                yield from self._without_requests(span, calls[span.id])

    def _without_requests(self, agent: Span, calls: list[Span]) -> Iterator[RawChat]:
        caller = next((one for one in self._above(agent) if one.kind == "tool"), None)
        given = decoded(caller.arguments) if caller else None
        task = given.get("prompt") or caller.arguments if caller and isinstance(given, dict) else given
        if asked := agent.asked or ([{"role": "user", "content": str(task)}] if task else []):
            replied = agent.replied or [call_turn(one.call_id or one.id, one.name, one.arguments) for one in calls]
            self._calls |= {one.id: one for one in calls}
            name = given.get("subagent_type") if isinstance(given, dict) else None
            turns = [*system_turns(agent.system), *asked, *self._with_results(replied)]
            yield self._chat(agent, turns, agent.tools, name or agent.name)

    def _with_results(self, turns: list[Json]) -> Iterator[Json]:
        """A result stands before each turn that began after its call had ended."""
        waiting: list[tuple[str, Span]] = []
        for turn in [*turns, None]:
            ids = [one.get("id") for one in (turn or {}).get("tool_calls") or ()]
            own = [(name, self._calls[name]) for name in ids if name in self._calls]
            if not own or all(_ended(one) <= _began(own[0][1]) for _, one in waiting):
                yield from (result_turn(name, one.result) for name, one in waiting)
                waiting = []
            waiting += own
            yield from [turn] if turn else ()

    def _chat(self, span: Span, turns: list[Any], tools: Any, agent: str) -> RawChat:
        # An agent and its sub-agents are on one side of the split.
        record = self._record | {"group": self._session or span.trace}
        ids = [one for one in (span.trace, self._session) if one]
        charge = span.charge if span.kind == "model" else None  # an agent's is the sum of its requests
        return RawChat(turns, tools, record, agent, ids, span.line, True, charge, self._failures)


def _has_system(turns: list[Any]) -> bool:
    return any(isinstance(turn, dict) and turn.get("role") in ("system", "developer") for turn in turns)


def _began(span: Span) -> str:
    return str(span.start).zfill(20)


def _ended(span: Span) -> str:
    return str(span.end).zfill(20)

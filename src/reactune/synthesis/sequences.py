"""Finding a sequence of calls that runs without fault, by following a logged one or by trying a tool out."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from random import Random
from typing import Any

from reactune.config.schema import AgentConfig
from reactune.core.records import Step
from reactune.core.text import leaves
from reactune.envs.base import Session
from reactune.rollout.actions import act
from reactune.scoring.seen import pieces, stems
from reactune.synthesis.material import Material, Turn, arguments_of
from reactune.synthesis.values import (
    Argument,
    all_fields,
    is_stated,
    key,
    named_values,
    names_of,
    result_fields,
    values_under,
)
from reactune.tools.tool import Tool

TRIES_PER_CALL = 6
AS_BEFORE = "as before"
_SHORTEST_DISTINCTIVE = 3
_SHARE_FROM_THE_WORLD = 0.8
_SHARE_OF_OPTIONS_USED = 0.4

Arguments = dict[str, Argument]
Suggest = Callable[[Tool], Awaitable[list[dict[str, Any]]]]
"""Examples of a tool's arguments, for a parameter of which nothing else is known."""


class CallSequence:
    """The calls for one request. They run in a session that stands where the `earlier` calls left it."""

    def __init__(
        self,
        material: Material,
        world_id: str,
        session: Session,
        earlier: Sequence[Step],
        limits: AgentConfig,
        chance: Random,
    ) -> None:
        self._material, self._session, self._earlier = material, session, earlier
        self._limits, self._chance = limits, chance
        self._world = material.values_in_world_of(world_id)
        self._became: dict[str, Argument] = {}
        self._tried: set[tuple[str | None, str]] = set()
        self.calls: list[Step] = []
        self.arguments: list[Arguments] = []
        self.task_ids: set[str] = set()
        """Those that it took anything from."""

    def is_grounded_in(self, request: str) -> bool:
        """Whether every argument can be had from the request or from what came before, and it names no other value."""
        given = [one for arguments in self.arguments for one in arguments.values()]
        values = "\n".join(str(value) for one in given for _, value in leaves(one.value))
        if not all(is_stated(named, values) for named in named_values(request)):
            return False
        to_state = [one.value for one in given if not (one.origin or one.is_usual or isinstance(one.value, bool))]
        if to_state:
            return all(is_stated(value, request) for value in to_state)
        # Any words at all would pass, so a poor teacher's retries would all end here.
        called = {step.tool for step in self.calls}
        purposes = " ".join(f"{one.name} {one.description}" for one in self._session.tools if one.name in called)
        return not stems(request).isdisjoint(stems(purposes))

    async def follow(self, turn: Turn) -> bool:
        """Call the turn's tools in order, with other values. What it took from a result comes from the new one."""
        self.task_ids.add(turn.task_id)
        for logged in turn.calls:
            old = arguments_of(logged)
            for _ in range(TRIES_PER_CALL):
                new = {name: self._in_place_of(value, logged.tool, name, turn) for name, value in old.items()}
                if await self._call(str(logged.tool), new):
                    self._became |= {key(old[name]): one for name, one in new.items() if not one.is_usual}
                    break
            else:
                return False
        return True

    async def explore(self, tool: Tool, suggest: Suggest) -> bool:
        """Make one call of the tool."""
        known = {name: self._candidates(tool, name) for name in tool.parameters}
        is_lacking = any(one.required and not known[name] for name, one in tool.parameters.items())
        examples = await suggest(tool) if is_lacking else []
        for _ in range(TRIES_PER_CALL):
            example, arguments = self._chance.choice(examples or [{}]), {}
            for name, parameter in tool.parameters.items():
                is_wanted = parameter.required or self._chance.random() < _SHARE_OF_OPTIONS_USED
                if is_wanted and known[name]:
                    arguments[name] = self._chance.choice(known[name])
                elif is_wanted and name in example:
                    arguments[name] = Argument(example[name])
            if await self._call(tool.name, arguments):
                return True
        return False

    def _candidates(self, tool: Tool, name: str) -> list[Argument]:
        schema, logged = tool.schema["function"]["parameters"].get("properties", {}).get(name), self._material.arguments
        schema = schema if isinstance(schema, dict) else {}
        if choices := [True, False] if schema.get("type") == "boolean" else schema.get("enum"):
            return list(map(Argument, choices))
        in_the_world = self._world.under(name)
        return [*(logged.under((tool.name, name)) or in_the_world or logged.under(name)), *in_the_world]

    async def _call(self, tool: str, arguments: Arguments) -> bool:
        step = Step(tool=tool, input={name: one.value for name, one in arguments.items()})
        if step.exact_call in self._tried:
            return False
        self._tried.add(step.exact_call)
        await act([step], self._session, self._limits)
        if not self._material.worked(step):
            return False
        self.calls.append(step)
        # As they were bound: a tool may have read a text as a number.
        self.arguments.append({name: arguments[name]._replace(value=one) for name, one in arguments_of(step).items()})
        self.task_ids |= {one.task_id for one in arguments.values() if one.task_id}
        return True

    def _in_place_of(self, old: Any, tool: str | None, name: str, turn: Turn) -> Argument:
        if isinstance(old, bool) or not pieces(key(old)) or self._material.is_usual(tool, name, old):
            return Argument(old, is_usual=True)
        if key(old) in self._became:
            return self._became[key(old)]
        if found := self._found_as_it_was(old, turn):
            return found
        # A file's name or a card's id means something only in its own world.
        is_distinctive = len(key(old)) >= _SHORTEST_DISTINCTIVE and not isinstance(old, float)
        names = self._material.values_in_world_of(turn.task_id).names_of(old) if is_distinctive else set()
        candidates = self._world.under(*names) if self._chance.random() < _SHARE_FROM_THE_WORLD else []
        taken = {key(one.value) for one in self._became.values()}
        others = [
            one for one in candidates or self._material.arguments.under((tool, name)) if key(one.value) not in taken
        ]
        return self._chance.choice(others or [Argument(old)])

    def _found_as_it_was(self, old: Any, turn: Turn) -> Argument | None:
        """What now stands where the logged agent found the value, unless it had that from the request."""
        was_said = is_stated(old, turn.request)
        for place in reversed(range(len(self.calls))):
            result = result_fields(turn.calls[place])
            # "Zeta Corp" seems to state the symbol ZETA, which was still looked up.
            if (names := names_of(old, result)) and (not was_said or len(values_under(names, result)) == 1):
                return self._one_of(names, result_fields(self.calls[place]), f"from call {place + 1}")
        if was_said:
            return None
        names = names_of(old, (field for step in turn.earlier for field in all_fields(step)))
        latest = (self._one_of(names, all_fields(step), AS_BEFORE) for step in reversed(self._earlier))
        return next(filter(None, latest), None)

    def _one_of(self, names: set[str], among: Iterable[tuple[str, Any]], origin: str) -> Argument | None:
        """Where there are several, the request has to say which."""
        if not (values := values_under(names, among)):
            return None
        return Argument(self._chance.choice(values), origin=origin if len(values) == 1 else "")

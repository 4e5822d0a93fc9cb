"""A tool: its description, its arguments and its call, whatever stands behind it."""

import inspect
import json
import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import EnumType
from functools import cache, cached_property
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from reactune.core.records import Step
from reactune.tools.arguments import BadArguments, BadNumber, Blank, other_spellings, readings
from reactune.tools.shapes import is_structured, shape
from reactune.tools.validation import misfit
from reactune.tools.workspace import Workspace

Arguments = dict[str, Any]
TOOL_NAME = re.compile(r"[^\W\d][\w.-]*")
_NUMBER = re.compile(r"[-+]?\.?\d[\d.]*+(?!\w)")
_NUMBER_FAULTS = "int_", "float_", "decimal_", "greater_than", "less_than", "multiple_of"


@cache
def validator(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


@dataclass(frozen=True)
class Parameter:
    annotation: Any = Any
    required: bool = True
    description: str = ""
    schema: Any = None
    """Its JSON Schema, whose references are to `definitions`."""
    definitions: dict[str, Any] = field(default_factory=dict)

    @property
    def takes_none(self) -> bool:
        """Whether its type says so."""
        return NoneType in get_args(self._bare)

    @property
    def _bare(self) -> Any:
        return get_args(self.annotation)[0] if get_origin(self.annotation) is Annotated else self.annotation

    @property
    def notable_type(self) -> str | None:
        """An annotation that a model cannot guess from a name, such as a list or a choice."""
        if is_structured(self.schema) or isinstance(self._bare, EnumType):
            return shape(self.schema, self.definitions)
        return None if self._bare in (Any, str, int, float) else inspect.formatannotation(self._bare)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Parameter]
    run: Callable[[Arguments, Workspace], Awaitable[Any]] | None
    """None where only its description is known, and a caller runs it."""
    stateful: bool = False
    """Its result depends on the episode's earlier calls, or it changes later ones."""
    has_effects: bool = False
    unmarked: bool = False
    """Its file does not say whether it has effects, so it is taken to."""
    stand_in: "Tool | None" = None
    given_schema: dict[str, Any] | None = None
    strict: bool = False
    """Its caller demands that a call keep every rule of its schema."""

    def bind(self, given: str | Arguments) -> Arguments:
        problems = []
        try:
            for reading in readings(given, list(self.parameters)):
                try:
                    return self._check(reading)
                except BadNumber:
                    raise
                except BadArguments as problem:
                    problems.append(problem)
        except BadArguments as problem:
            problems.append(problem)
        raise problems[0]

    def takes(self, given: str | Arguments) -> bool:
        try:
            self.bind(given)
        except BadArguments:
            return False
        return True

    def canonical(self, given: str | Arguments) -> Arguments:
        """An input as named JSON values in the parameters' order: the same however it was spelt."""
        bound = self.bind(given)
        named = {name: _plain(as_json(bound[name])) for name in self.parameters if name in bound}
        with suppress(BadArguments):
            if self.bind(named) == bound:
                return named
        # Some types, such as bytes, do not come back from their JSON.
        return next(one for one in readings(given, list(self.parameters)) if set(one) >= set(bound))

    @property
    def keeps_state(self) -> bool:
        return self.stateful or bool(self.stand_in and self.stand_in.stateful)

    def _check(self, arguments: Arguments) -> Arguments:
        if unknown := [name for name in arguments if name not in self.parameters]:
            raise BadArguments(f"there is no parameter {', '.join(unknown)}")
        if missing := [name for name, one in self.parameters.items() if one.required and name not in arguments]:
            raise BadArguments(f"missing {', '.join(missing)}")
        bound: Arguments = {}
        for name, value in arguments.items():
            is_blank, parameter = value is None or isinstance(value, Blank), self.parameters[name]
            if is_blank and parameter.takes_none and (value != "" or parameter.required):
                bound[name] = None
            elif parameter.required or not is_blank:
                bound[name] = self._convert(name, str(value) if isinstance(value, Blank) else value)
        if self.strict and (broken := misfit(as_json(bound), self.given_schema or {})):
            raise BadArguments(broken)
        return bound

    def _convert(self, name: str, value: Any) -> Any:
        adapter = validator(self.parameters[name].annotation)
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            for other in other_spellings(value):
                with suppress(ValidationError):
                    return adapter.validate_python(other)
            problem = error.errors()[0]
            is_number = problem["type"].startswith(_NUMBER_FAULTS) and _NUMBER.match(str(value))
            cause = problem["msg"][:1].lower() + problem["msg"][1:]  # the rest may quote values
            raise (BadNumber if is_number else BadArguments)(f"{name}: {cause}") from error

    async def call(self, arguments: Arguments, workspace: Workspace) -> str:
        assert self.run
        result = await self.run(arguments, workspace)
        if isinstance(result := _whole(result), dict | list | tuple | BaseModel):
            return json.dumps(as_json(result), ensure_ascii=False)
        return "Done." if result is None else str(result)

    @cached_property
    def schema(self) -> dict[str, Any]:
        """As an entry of a chat request's `tools`."""
        function = {"name": self.name, "description": self.description}
        return {"type": "function", "function": function | {"parameters": self.given_schema or self._json_schema()}}

    def _json_schema(self) -> dict[str, Any]:
        # By alias, since a parameter may have a name that a pydantic field may not.
        fields: dict[str, Any] = {
            f"field{number}": (
                one.annotation,
                Field(alias=name) if one.required else Field(alias=name, default_factory=lambda: None),
            )
            for number, (name, one) in enumerate(self.parameters.items())
        }
        model = create_model("Input", **fields)
        described = model.model_json_schema(schema_generator=_Untitled)
        return {key: value for key, value in described.items() if key != "title"}


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _plain(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def find_tool(name: str | None, tools: Iterable[Tool]) -> Tool | None:
    wanted = callable_name(str(name)).lower()
    return next((tool for tool in tools if tool.name.lower() == wanted), None)


def callable_name(name: str) -> str:
    """No format can write a call of a tool whose name has spaces."""
    return "_".join(name.split())


def canonical(step: Step, tools: Iterable[Tool]) -> Step:
    """A step that was stored as text, or never run, as it would be stored now."""
    if tool := find_tool(step.tool, tools):
        with suppress(BadArguments):
            return step.model_copy(update={"tool": tool.name, "input": tool.canonical(step.input or "")})
    return step


def as_json(value: Any) -> Any:
    return to_jsonable_python(value, fallback=_as_data, bytes_mode="base64")


def _as_data(value: Any) -> Any:
    return str(value) if (whole := _whole(value)) is value else whole


def _whole(value: Any) -> Any:
    """Tables and arrays print only their ends, and a database's row or cursor prints nothing of what it holds."""
    if hasattr(value, "to_csv") and hasattr(value, "index"):  # pandas
        return value.to_csv(index=any(value.index.names) or value.index.dtype.kind != "i").strip()
    for method in "to_dicts", "to_pylist", "tolist", "fetchall":  # polars, Arrow, NumPy, DB-API
        if callable(getattr(value, method, None)):
            return getattr(value, method)()
    return dict(value) if hasattr(value, "keys") and not isinstance(value, dict | BaseModel) else value

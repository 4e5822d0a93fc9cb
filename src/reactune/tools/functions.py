"""A Python function as a tool."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Annotated, Any

from pydantic import PydanticUserError
from pydantic.fields import FieldInfo

from reactune.tools.tool import Arguments, Parameter, Tool, validator
from reactune.tools.workspace import Workspace


def function_name(function: Any) -> str:
    return str(
        getattr(function, "__name__", None) or (function_name(function.func) if isinstance(function, partial) else "")
    )


def function_tool(function: Callable[..., Any], *, stateful: bool = False, state_type: type | None = None) -> Tool:
    """A parameter annotated with `state_type` gets the episode's state, and the model never sees it."""
    declared = _open_parameters(function)
    for_state = [one.name for one in declared if state_type and one.annotation is state_type]
    parameters = {one.name: _parameter(one) for one in declared if one.name not in for_state}
    fields = {one.name: one.default for one in declared if isinstance(one.default, FieldInfo)}

    async def run(arguments: Arguments, workspace: Workspace) -> Any:
        def call() -> Any:
            left = (name for name in fields if name not in arguments)
            named = {
                name: fields[name].get_default(call_default_factory=True, validated_data=arguments) for name in left
            }
            named |= arguments
            if for_state:  # any other call may be on a spare thread, and must not make the state there
                named |= dict.fromkeys(for_state, workspace.state)
            positional = [named.pop(one.name, one.default) for one in declared if one.kind is one.POSITIONAL_ONLY]
            return function(*positional, **named)

        return await workspace.run(call, anywhere=not (stateful or for_state), of=function)

    documented = function.func if isinstance(function, partial) and "__doc__" not in vars(function) else function
    description = " ".join((inspect.getdoc(documented) or "").split())
    return Tool(function_name(function), description, parameters, run, stateful=stateful or bool(for_state))


def _open_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Without those that a `partial` has bound, which Python would let a call overwrite."""
    inner = inspect.unwrap(function, stop=lambda one: isinstance(one, partial))
    if isinstance(inner, partial):
        return [one for one in _open_parameters(inner.func)[len(inner.args) :] if one.name not in inner.keywords]
    declared = inspect.signature(function, eval_str=True).parameters.values()
    return [one for one in declared if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]


def _parameter(declared: inspect.Parameter) -> Parameter:
    annotation = Any if declared.annotation is declared.empty else declared.annotation
    required, description = declared.default is declared.empty, ""
    if isinstance(field := declared.default, FieldInfo):
        annotation = Annotated[annotation, *field.metadata] if field.metadata else annotation
        required, description = field.is_required(), field.description or ""
    # An environment may make its tools anew for each episode, and most parameters are of a few plain types.
    schema = dict(_plain_schema(annotation)) if annotation in (str, int, float, bool) else _schema(annotation)
    return Parameter(annotation, required, description, schema, schema.get("$defs", {}))


def _schema(annotation: Any) -> dict[str, Any]:
    adapter = validator(annotation)  # a type that nothing can be converted to is an error now, not at a call
    with suppress(PydanticUserError):
        return adapter.json_schema()
    return {}


_plain_schema = cache(_schema)

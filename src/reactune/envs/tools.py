"""A Python function as a tool: its description, its arguments and a call that cannot hang the run."""

import asyncio
import inspect
import json
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from typing import Annotated, Any, get_args, get_origin

from pydantic import TypeAdapter, ValidationError

from reactune.envs.arguments import other_spellings, readings


class BadArguments(ValueError):
    """An input does not fit the tool's parameters."""


@cache
def _validator(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(Any if annotation is inspect.Parameter.empty else annotation)


def _without_constraints(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation


def _spell(annotation: Any) -> str:
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return f"Literal{[member.value for member in annotation]}"
    return inspect.formatannotation(annotation)


class Tool:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name: str = function.__name__
        self.description = " ".join((inspect.getdoc(function) or "").split())
        self._signature = inspect.signature(function, eval_str=True)
        self._parameters = {
            name: parameter
            for name, parameter in self._signature.parameters.items()
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        self._validators = {name: _validator(p.annotation) for name, p in self._parameters.items()}

    @property
    def parameter_names(self) -> list[str]:
        return list(self._parameters)

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: p.default for name, p in self._parameters.items() if p.default is not p.empty}

    @property
    def notable_types(self) -> dict[str, str]:
        """The annotations that a model cannot guess from a name, such as a list or a choice."""
        obvious = (inspect.Parameter.empty, str, int, float)
        types = {name: _without_constraints(p.annotation) for name, p in self._parameters.items()}
        return {name: _spell(annotation) for name, annotation in types.items() if annotation not in obvious}

    def bind(self, given: str | dict[str, Any]) -> dict[str, Any]:
        problems = []
        for reading in readings(given, self.parameter_names):
            try:
                return self._check(reading)
            except BadArguments as problem:
                problems.append(problem)
        raise problems[0]

    def _check(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if unknown := [name for name in arguments if name not in self._parameters]:
            raise BadArguments(f"there is no parameter {', '.join(unknown)}")
        if missing := [name for name in self._parameters if name not in arguments | self.defaults]:
            raise BadArguments(f"missing {', '.join(missing)}")
        return {name: self._convert(name, value) for name, value in arguments.items()}

    def _convert(self, name: str, value: Any) -> Any:
        validator = self._validators[name]
        try:
            return validator.validate_python(value)
        except ValidationError as error:
            for other in other_spellings(value):
                with suppress(ValidationError):
                    return validator.validate_python(other)
            raise BadArguments(f"{name}: {error.errors()[0]['msg'].lower()}") from error

    async def call(self, arguments: dict[str, Any]) -> str:
        named = self.defaults | arguments
        positional = [named.pop(name) for name, p in self._parameters.items() if p.kind is p.POSITIONAL_ONLY]
        result = await _in_daemon_thread(partial(self.function, *positional, **named))
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, dict | list | tuple):
            return json.dumps(result, ensure_ascii=False, default=str)
        return "Done." if result is None else str(result)


def _in_daemon_thread(function: Callable[[], Any]) -> asyncio.Future[Any]:
    # A pool would wait at exit for a tool that hangs.
    outcome: Future[Any] = Future()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(function())
            except (SystemExit, StopIteration) as error:  # asyncio would take these as its own
                outcome.set_exception(RuntimeError(repr(error)))
            except Exception as error:
                outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return asyncio.wrap_future(outcome)

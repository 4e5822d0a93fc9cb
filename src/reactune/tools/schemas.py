"""Tools that describe themselves with a JSON Schema: a tools file's, LangChain's, MCP's and a chat request's."""

import inspect
import operator
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, Literal

from reactune.tools.tool import TOOL_NAME, Arguments, Parameter, Tool, as_json, callable_name, find_tool
from reactune.tools.validation import misfit
from reactune.tools.workspace import Workspace

_TYPES: dict[str, Any] = {"string": str, "integer": int, "number": float, "boolean": bool, "object": dict, "null": None}
_DEEPEST = 8


def schema_tool(
    name: str,
    description: str | None,
    schema: dict[str, Any],
    run: Callable[[Arguments, Workspace], Awaitable[Any]] | None,
) -> Tool:
    """Arguments are converted to the schema's types. Its finer rules are left to the tool."""
    required, definitions = schema.get("required", ()), schema.get("$defs", {})
    parameters = {
        key: Parameter(
            _annotation(one, definitions),
            key in required,
            _one_line(_as_dict(one).get("description")),
            one,
            definitions,
        )
        for key, one in schema.get("properties", {}).items()
    }
    return Tool(callable_name(name), _one_line(description), parameters, run, given_schema=schema)


def described_tool(entry: dict[str, Any]) -> Tool:
    """A tool that runs elsewhere, from an entry of a chat request's `tools`."""
    function = entry["function"]
    return schema_tool(function["name"], function.get("description"), function.get("parameters") or {}, None)


def dispatched_tool(entry: dict[str, Any], call_tool: Callable[..., Any], state_type: type | None) -> Tool:
    """A tool as an app describes it to OpenAI or Anthropic, which `call_tool(name, arguments)` runs."""
    described = entry.get("function", entry)
    if not TOOL_NAME.fullmatch(name := str(described.get("name") or "")):
        raise TypeError(f"a schema in TOOLS needs a name that can be called, not {name!r}")
    declared = inspect.signature(call_tool, eval_str=True)
    for_state = [one.name for one in declared.parameters.values() if state_type and one.annotation is state_type]
    try:
        declared.bind(name, {}, **dict.fromkeys(for_state[:1]))
    except TypeError:
        raise TypeError("call_tool must take (name, arguments), and may take `state: EpisodeState` too") from None

    async def run(arguments: Arguments, workspace: Workspace) -> Any:
        def call() -> Any:
            state = {for_state[0]: workspace.state} if for_state else {}
            return call_tool(name, as_json(arguments), **state)

        return await workspace.run(call, anywhere=not for_state, of=(call_tool, name))

    schema = described.get("parameters") or described.get("input_schema") or {"type": "object", "properties": {}}
    return replace(schema_tool(name, described.get("description"), schema, run), stateful=bool(for_state))


def offered_tools(entries: Iterable[dict[str, Any]], known: Sequence[Tool]) -> list[Tool]:
    """The tools of one conversation. Each is the known tool of its name, unless that has since had other parameters.

    A tool that runs here always stands, since its own parameters decide what a call may be. So does one of which
    the entry has only the name, as those of a tasks file do.
    """
    tools = []
    for entry in entries:
        own, is_only_named = described_tool(entry), entry["function"].keys() == {"name"}
        same = find_tool(own.name, known)
        tools.append(same if same and (same.run or is_only_named or _types(same) == _types(own)) else own)
    return tools


def _types(tool: Tool) -> dict[str, Any]:
    return {name: (one.annotation, one.required) for name, one in tool.parameters.items()}


def without_padding(value: Any, key: str = "") -> Any:
    """Arrow gives every schema of a table the keys of all, with null for those that it lacked."""
    if isinstance(value, list):
        return list(map(without_padding, value))
    if not isinstance(value, dict):
        return value
    may_be_null = () if key == "properties" else ("default", "const")
    return {name: without_padding(one, name) for name, one in value.items() if one is not None or name in may_be_null}


def fits_its_schema(name: str | None, arguments: object, offered: Iterable[dict[str, Any]]) -> bool:
    """By every rule of the caller's own schema, which may have changed since a student learnt the tool."""
    named = (one["function"] for one in offered if one["function"]["name"] == name)
    try:
        # Unless a tool is strict, its teacher often leaves the time zone out of a `date-time`.
        return not any(misfit(arguments, one.get("parameters") or {}, formats="strict" in one) for one in named)
    except Exception:  # a broken schema can raise anything
        return False


def _one_line(text: object) -> str:
    return " ".join(str(text or "").split())


def _as_dict(schema: object) -> dict[str, Any]:
    return schema if isinstance(schema, dict) else {}  # `true` is a schema too


def _annotation(given: object, definitions: dict[str, Any], depth: int = 0) -> Any:
    schema = _as_dict(given) if depth < _DEEPEST else {}
    kind, choices = schema.get("type"), schema.get("enum")
    if "$ref" in schema:
        return _annotation(definitions.get(schema["$ref"].rpartition("/")[2]), definitions, depth + 1)
    if choices and all(isinstance(choice, str | int) for choice in choices):
        return Literal[tuple(choices)]
    if isinstance(kind, list):
        schema = {"anyOf": [schema | {"type": one} for one in kind]}
    if options := schema.get("anyOf") or schema.get("oneOf"):
        # Only the types that are spelt out here: a reference among them could lead back, and multiply.
        types = dict.fromkeys(_annotation(one, {}, depth + 1) for one in options)
        return Any if Any in types else reduce(operator.or_, types)
    if kind == "array":
        return list[_annotation(schema.get("items"), definitions, depth + 1)]  # type: ignore[misc]
    return _TYPES.get(str(kind), Any)


def is_langchain_tool(value: object) -> bool:
    return all(hasattr(value, name) for name in ("name", "description", "args", "ainvoke"))


def langchain_tool(tool: Any) -> Tool:
    if tool.args_schema is None and list(tool.args) == ["tool_input"]:  # the older kind, of one text
        schema = {"type": "object", "properties": tool.args, "required": ["tool_input"]}
    else:
        declared = tool.tool_call_schema
        schema = declared if isinstance(declared, dict) else declared.model_json_schema()

    async def run(arguments: Arguments, workspace: Workspace) -> Any:
        # `ainvoke` would put a plain function in a pool, which waits at exit for one that hangs.
        is_plain = getattr(tool, "func", None) and not getattr(tool, "coroutine", None)
        return await workspace.run(
            lambda: (tool.invoke if is_plain else tool.ainvoke)(as_json(arguments)), anywhere=True, of=id(tool)
        )

    return schema_tool(tool.name, tool.description, schema, run)

"""Telling whether a tool is described as it was before, however a client library spells it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from reactune.core.text import digest

# Libraries add and drop these from one release to the next.
_DECORATIONS = ("title", "$schema", "additionalProperties")


class ToolVersion(NamedTuple):
    """Both are digests."""

    description: str
    schema: str

    @classmethod
    def of(cls, tool: dict[str, Any]) -> "ToolVersion":
        """From an entry of a chat request's `tools`."""
        function = tool["function"]
        description = str(function.get("description") or "").split()
        return cls(digest(description), digest(_plain(function.get("parameters") or {})))


def tool_versions(listings: Iterable[list[dict[str, Any]]]) -> dict[str, list[ToolVersion]]:
    """By name, each version that stands in any of the lists."""
    versions: dict[str, set[ToolVersion]] = {}
    last: list[dict[str, Any]] = []
    for tools in listings:
        if tools != last:  # most conversations list the same
            for tool in tools:
                versions.setdefault(tool["function"]["name"], set()).add(ToolVersion.of(tool))
        last = tools
    return {name: sorted(own) for name, own in versions.items()}


def _plain(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_plain, schema))
    if not isinstance(schema, dict):
        return schema
    plain: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "type" and isinstance(value, str):
            if value.lower() != "object":
                plain[key] = value.lower()
        elif key == "required" and isinstance(value, list):
            if value:
                plain[key] = sorted(map(str, value))
        elif key not in _DECORATIONS or isinstance(value, dict):  # a parameter may have such a name
            plain[key] = _plain(value)
    return plain

"""YAML as settings need it: every key's line is known, and a repeated key is an error."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from reactune.core.errors import InputError

MAX_CHARS = 2**20

UNTYPED = "extra_body"
"""The one setting whose values no schema types. There, a number without quotes is a number."""
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)((?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)")

Place = tuple[str, ...]


class _Loader(yaml.SafeLoader):
    """Scalars stay text for the schema to type: YAML would read a revision 0123 as 83, and 1e-3 as text."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":bool"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_node(self, parent: Any, index: Any) -> Any:
        # A few lines of nested aliases expand to gigabytes, and no config needs them.
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases are not supported", problem_mark=self.get_mark())
        return super().compose_node(parent, index)


def parse(text: str, origin: str, *, typed: bool = False) -> tuple[Any, dict[Place, int]]:
    """The value of a YAML text, and the line of each key in it. `typed` reads all of it as `UNTYPED` is read."""
    if len(text) > MAX_CHARS:
        raise InputError(f"{origin}: longer than {MAX_CHARS:,} characters")
    try:
        if not (root := yaml.compose(text, _Loader)):
            return None, {}
        _mark_numbers(root, typed)
        return _Loader("").construct_document(root), dict(_key_lines(root, ()))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark and "\n" in text else ""
        raise InputError(f"{origin}{line}: {error.problem}") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{origin}: not YAML ({str(error).splitlines()[0]})") from error


def _mark_numbers(node: yaml.Node, typed: bool) -> None:
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            _mark_numbers(value, typed or key.value == UNTYPED)
    elif isinstance(node, yaml.SequenceNode):
        for value in node.value:
            _mark_numbers(value, typed)
    elif typed and isinstance(node, yaml.ScalarNode) and not node.style and (number := _NUMBER.fullmatch(node.value)):
        node.tag = "tag:yaml.org,2002:" + ("float" if number[1] else "int")


def _key_lines(node: yaml.Node | None, place: Place) -> Iterator[tuple[Place, int]]:
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.value in seen:
            raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        seen.add(key.value)
        yield (*place, key.value), key.start_mark.line + 1
        yield from _key_lines(value, (*place, key.value))

"""Grammars in llguidance's Lark syntax, and the rules in them that stand for JSON Schemas."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from reactune.core.text import well_formed
from reactune.tools.tool import Tool

ESCAPED_BRACKETS = str.maketrans({"[": r"\u005b", "]": r"\u005d"})
_DEEPEST = 8
_MOST_MEMBERS = 64  # the bits of a rule's parameter
# On one line, which is where the formats look for a call's end.
_JSON_STYLE = {
    "whitespace_flexible": False,
    "item_separator": ", ?",
    "key_separator": ": ?",
    "json_allow_general_unicode_escapes": True,
}
_SCALARS = {"string": "STRING", "integer": "INTEGER", "number": "NUMBER", "boolean": "BOOLEAN", "null": '"null"'}
_COMMON = r"""
TEXT: /(?s:.*)/
COMMA: /, ?/
COLON: /: ?/
STRING: /"([^"\\\x00-\x1F]|\\["\\\/bfnrt]|\\u[0-9a-fA-F]{4})*"/
INTEGER: /-?(0|[1-9][0-9]*)/
NUMBER: INTEGER /(\.[0-9]+)?([eE][-+]?[0-9]{1,3})?/
BOOLEAN: "true" | "false"
value: STRING | NUMBER | BOOLEAN | "null" | object | "[" (value (COMMA value)*)? "]"
object: "{" (STRING COLON value (COMMA STRING COLON value)*)? "}"
comma::_: "" %if is_zeros(_) | COMMA %if not(is_zeros(_))
"""


@dataclass(frozen=True)
class Grammar:
    lark: str
    begun: str = ""
    """The end of the reply's opening, which the grammar covers too."""
    is_demanded: bool = False
    """By a caller, so it holds even where a chat template writes calls in a syntax of its own."""


@dataclass(frozen=True)
class Member:
    """Of an object, or of a call's arguments."""

    name: str
    value: str
    """Its rule."""
    required: bool


def literal(text: str) -> str:
    return json.dumps(well_formed(text), ensure_ascii=False).replace("\x7f", r"\u007f")


def json_literal(value: Any) -> str:
    """A string may have its brackets escaped, as the compact format does at need."""
    text = json.dumps(value, ensure_ascii=False)
    return one_of(map(literal, [text, text.translate(ESCAPED_BRACKETS) if isinstance(value, str) else text]))


def one_of(rules: Iterable[str]) -> str:
    return f"({' | '.join(dict.fromkeys(rules))})"


def exact_json(schema: dict[str, Any]) -> str:
    """By every rule of the schema, with an object's keys in the schema's order."""
    return f"%json {json.dumps(schema | {'x-guidance': _JSON_STYLE})}"


@lru_cache(maxsize=256)
def fault_of(lark: str) -> str:
    """Why llguidance cannot compile a grammar. Empty if it can."""
    from llguidance import LLMatcher  # here, as recording reads the formats and is installed without it

    return LLMatcher.validate_grammar(lark).partition("\n")[0]


class Rules:
    """A grammar that is being written. Each method gives an expression to use in further rules."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._references: dict[tuple[int, str, int], str] = {}

    def lark(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines, _COMMON])

    def rule(self, body: str, *, lazy: bool = False) -> str:
        """A `lazy` one ends at the first place where it can."""
        name = f"rule{len(self._lines)}"
        self._lines.append(f"{name}{'[lazy]' if lazy else ''}: {body}")
        return name

    def arguments(self, tool: Tool) -> list[Member]:
        """Of their types and enums. As in `Tool.bind`, a schema's finer rules are left to the tool, unless strict."""
        root, members = tool.schema["function"]["parameters"], []
        for name, parameter in tool.parameters.items():
            schema = root.get("properties", {}).get(name)
            if tool.strict:
                value = self.rule(exact_json(_standing_alone(schema, root)))
            else:
                value = self._value(schema, root, 0)
                if parameter.takes_none or not parameter.required:
                    value = one_of([value, '"null"'])
            members.append(Member(name, value, parameter.required))
        return members

    def json_object(self, members: Iterable[Member], other: str = "") -> str:
        written = [(f"{json_literal(one.name)} COLON {one.value}", one.required) for one in members]
        return f'"{{" {self.in_any_order(written, other)} "}}"'

    def in_any_order(self, members: Iterable[tuple[str, bool]], other: str = "") -> str:
        """With commas between: each at most once, the required ones surely, and any number of the `other`."""
        ordered = sorted(members, key=lambda member: not member[1])
        last, name = _MOST_MEMBERS - 1, f"rule{len(self._lines)}"
        required = min(last, sum(is_required for _, is_required in ordered))
        options = [f'"" %if is_ones([0:{required}])' if required else '""']
        for bit, (rule, _) in enumerate(ordered[:last]):
            options.append(f"comma::_ {rule} {name}::set_bit({bit}) %if bit_clear({bit})")
        for rule in filter(None, [*(rule for rule, _ in ordered[last:]), other]):  # these share a bit, so may repeat
            options.append(f"comma::_ {rule} {name}::set_bit({last})")
        if len(options) == 1:
            return '""'
        self._lines.append(f"{name}::_: {' | '.join(options)}")
        return f"{name}::0x0"

    def _value(self, schema: Any, root: dict[str, Any], depth: int) -> str:
        """Any value, where the schema is too deep or not understood."""
        if not isinstance(schema, dict) or depth > _DEEPEST:
            return "value"
        if schema.get("nullable") is True and depth:
            return one_of([self._value(schema | {"nullable": False}, root, depth), '"null"'])
        if isinstance(reference := schema.get("$ref"), str):
            if (key := (id(root), reference, depth)) not in self._references:
                self._references[key] = self.rule(self._value(_referred_to(reference, root), root, depth + 1))
            return self._references[key]
        choices = [schema["const"]] if "const" in schema else schema.get("enum")
        if choices and isinstance(choices, list):
            # A parameter of the type `number` is shown as a float.
            floats = [float(one) for one in choices if type(one) is int and abs(one) < 2**53 and _is_number(schema)]
            return one_of(map(json_literal, [*choices, *floats]))
        kind, options = schema.get("type"), schema.get("anyOf") or schema.get("oneOf")
        if kind and isinstance(kind, list):
            kinds = [one for one in (*_SCALARS, "array", "object") if one in kind]
            return one_of([self._value(schema | {"type": one}, root, depth) for one in kinds] or ["value"])
        if options and isinstance(options, list):
            return one_of(self._value({"type": kind} | _as_dict(one), root, depth + 1) for one in options)
        if kind == "array":
            item = self.rule(self._value(None if "prefixItems" in schema else schema.get("items"), root, depth + 1))
            return f'"[" ({item} (COMMA {item})*)? "]"'
        if kind == "object":
            return self._object(schema, root, depth)
        return _SCALARS.get(str(kind), "value")

    def _object(self, schema: dict[str, Any], root: dict[str, Any], depth: int) -> str:
        """llguidance's own would fix the order of the keys, and a student writes them in the order of its log."""
        properties, required = _as_dict(schema.get("properties")), schema.get("required")
        if not properties:
            return "object"
        members = [
            Member(name, self._value(one, root, depth + 1), isinstance(required, list) and name in required)
            for name, one in properties.items()
        ]
        if schema.get("additionalProperties") is False and "patternProperties" not in schema:
            return self.json_object(members)
        key = f"KEY{len(self._lines)}"
        self._lines.append(f"{key}: STRING & ~{one_of(map(json_literal, properties))}")
        return self.json_object(members, other=f"{key} COLON value")


def input_grammar(tool: Tool) -> Grammar | None:
    """Of a call's input alone, as a JSON object. None if the tool's schema cannot be compiled."""
    rules = Rules()
    # The object's last token often holds the end of the call too.
    lark = rules.lark(rf'" "? {rules.json_object(rules.arguments(tool))} "]"? "\n"?')
    return None if fault_of(lark) else Grammar(lark, is_demanded=True)


def _as_dict(schema: Any) -> dict[str, Any]:
    return schema if isinstance(schema, dict) else {}


def _is_number(schema: dict[str, Any]) -> bool:
    return "number" in str(schema.get("type"))


def _referred_to(reference: str, root: dict[str, Any]) -> Any:
    found: Any = root if reference.startswith("#") else None
    for part in reference.split("/")[1:]:
        found = _as_dict(found).get(part)
    return found


def _standing_alone(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    """A part of a schema as a schema of its own, with the whole inside it for its references."""
    whole = {key: value for key, value in root.items() if key != "$id"}
    text = json.dumps({"allOf": [schema], "$defs": {"whole": whole}})
    return dict(json.loads(text.replace('"$ref": "#', '"$ref": "#/$defs/whole')))

"""The fields and allowed values of a structured parameter, in a line that a model can read."""

from typing import Any

_NAMES = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None", "object": "dict"}
_DEEPEST = 8


def is_structured(schema: Any) -> bool:
    """Whether a JSON Schema has fields or choices that its Python type would not show."""
    if not isinstance(schema, dict):
        return False
    inner = [*(schema.get("anyOf") or schema.get("oneOf") or ()), schema.get("items")]
    return bool("$ref" in schema or schema.get("properties") or any(map(is_structured, inner)))


def shape(schema: Any, definitions: dict[str, Any], depth: int = 0) -> str:
    """Such as `list[{sku: str, size?: Literal['S', 'M']}]`."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return "Any"
    if "$ref" in schema:
        others = dict(definitions)  # without itself, as a model may hold its own kind
        return shape(others.pop(schema["$ref"].rpartition("/")[2], {"type": "object"}), others, depth + 1)
    if choices := schema.get("enum") or ([schema.get("const")] if "const" in schema else []):
        return f"Literal{choices}"
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(shape(one, definitions, depth + 1) for one in options)
    if fields := schema.get("properties"):
        marks = {name: "" if name in schema.get("required", ()) else "?" for name in fields}
        spelt = (f"{name}{marks[name]}: {shape(one, definitions, depth + 1)}" for name, one in fields.items())
        return f"{{{', '.join(spelt)}}}"
    if schema.get("type") == "array":
        return f"list[{shape(schema.get('items'), definitions, depth + 1)}]"
    return _NAMES.get(str(schema.get("type")), "Any")

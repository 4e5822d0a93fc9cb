"""Lists that are spread over a span's attributes, as in `llm.input_messages.0.message.role`."""

from collections import defaultdict
from typing import Any

from reactune.providers.raw_chat import Json

_WHOLE = (".arguments", ".json_schema", "input.value", "output.value")


def listed(attributes: Json, prefix: str) -> list[Json]:
    """Each item has the keys that follow its number. One that is a bare value has it under the empty key."""
    items: defaultdict[int, Json] = defaultdict(dict)
    for key, value in attributes.items():
        number, _, rest = key.removeprefix(f"{prefix}.").partition(".")
        if key.startswith(f"{prefix}.") and number.isdecimal():
            items[int(number)][rest] = value
    return [items[number] for number in sorted(items)]


def flattened(value: Any, key: str = "") -> Json:
    """Phoenix gives back as objects and lists what was sent flat. A call's arguments and a tool's schema stay whole."""
    if not isinstance(value, dict | list) or key.endswith(_WHOLE):
        return {} if value is None else {key: value}
    inside = value.items() if isinstance(value, dict) else enumerate(value)
    parts = (flattened(one, f"{key}.{name}" if key else str(name)) for name, one in inside)
    return {name: one for part in parts for name, one in part.items()}

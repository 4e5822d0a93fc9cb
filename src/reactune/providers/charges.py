"""What a provider's response says that it used, whichever API it is of, whole or streamed."""

from typing import Any

from reactune.core.records import Charge
from reactune.providers.raw_chat import Json

_PROMPT = "prompt_tokens", "input_tokens", "promptTokenCount", "total_input_tokens"
_WRITTEN = "completion_tokens", "output_tokens", "candidatesTokenCount", "total_output_tokens"
_THOUGHT = "thoughtsTokenCount", "total_thought_tokens"  # Gemini bills these as output, and counts them apart
_CACHED = "cached_tokens", "prompt_cache_hit_tokens", "cachedContentTokenCount", "total_cached_tokens"
_LONGEST_NAME, _MOST_DIGITS = 200, 9


def read_charge(events: list[Json]) -> Charge | None:
    """None if it names no model and counts nothing. In a stream, the later count stands."""
    model, counts = "", dict[str, int]()
    for event in events:
        inner = (event.get(name) for name in ("response", "message", "interaction"))
        body = next((one for one in inner if isinstance(one, dict)), event)
        name = body.get("model") or body.get("modelVersion")
        model = name[:_LONGEST_NAME] if isinstance(name, str) else model
        usage = body.get("usage") or body.get("usageMetadata")
        if isinstance(usage, dict):
            details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
            counts |= _counts(usage) | _counts(details)

    def count(*names: str) -> int:
        return next((counts[name] for name in names if name in counts), 0)

    cached = count(*_CACHED, "cache_read_input_tokens")
    stored = count("cache_write_tokens", "cache_creation_input_tokens")
    # Anthropic's Messages leave the cache's tokens out of the prompt's.
    is_apart = "prompt_tokens" not in counts and bool(count("cache_read_input_tokens", "cache_creation_input_tokens"))
    prompt = count(*_PROMPT) + (cached + stored if is_apart else 0)
    cached = min(cached, prompt)
    stored = min(stored, prompt - cached)
    written = max(count(*_WRITTEN) + count(*_THOUGHT), 0 if is_apart else count("total_tokens") - prompt)
    if not (model or prompt):
        return None
    return Charge(
        model=model, prompt_tokens=prompt, cached_tokens=cached, cache_write_tokens=stored, completion_tokens=written
    )


def _counts(fields: Any) -> dict[str, int]:
    given = fields.items() if isinstance(fields, dict) else ()
    return {name: count for name, value in given if (count := token_count(value))}


def token_count(value: Any) -> int:
    """OTLP writes a number as text, and a table's column may hold floats. What is no count gives 0."""
    digits = str(value).removesuffix(".0") if isinstance(value, int | float | str) else ""
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) <= _MOST_DIGITS else 0


def write_charge(charge: Charge) -> Json:
    """As the fields of a response of OpenAI's Responses API."""
    details = {"cached_tokens": charge.cached_tokens, "cache_write_tokens": charge.cache_write_tokens}
    usage = {"input_tokens": charge.prompt_tokens, "output_tokens": charge.completion_tokens}
    return {"model": charge.model, "usage": usage | {"input_tokens_details": details}}

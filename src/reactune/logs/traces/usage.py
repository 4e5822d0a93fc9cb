"""What a traced request used, under each convention's names."""

from typing import Any

from reactune.core.records import Charge
from reactune.providers.charges import read_charge, token_count
from reactune.providers.raw_chat import Json

_MODEL = "gen_ai.response.model", "llm.model_name", "gen_ai.request.model"
# In both conventions, the prompt's count includes the cache's.
_COUNTS = {
    "prompt_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "completion_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    "cached_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "llm.token_count.prompt_details.cache_read",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
}


def of_attributes(flat: Json) -> Charge | None:
    """OpenTelemetry's, or OpenInference's."""

    def first(names: tuple[str, ...]) -> Any:
        return next((flat[name] for name in names if flat.get(name)), None)

    return read_charge([{"model": first(_MODEL), "usage": {key: first(names) for key, names in _COUNTS.items()}}])


def of_langfuse(observation: Json) -> Charge | None:
    """Its kinds of token do not overlap, and each has `input` or `output` in its name."""
    details = observation.get("usageDetails") or observation.get("usage_details")

    def total(*words: str) -> int:
        given = details.items() if isinstance(details, dict) else ()
        return sum(token_count(count) for name, count in given if any(word in name for word in words))

    usage = {
        "prompt_tokens": total("input"),
        "completion_tokens": total("output"),
        "cached_tokens": total("cached", "cache_read"),
        "cache_write_tokens": total("cache_creation"),
    }
    return read_charge([{"model": observation.get("model"), "usage": usage}])


def of_langchain(output: Json) -> Charge | None:
    own = output.get("llm_output")
    if not isinstance(own, dict):
        return None
    return read_charge(
        [{"model": own.get("model_name") or own.get("model"), "usage": own.get("token_usage") or own.get("usage")}]
    )

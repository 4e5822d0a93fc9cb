"""What a provider charges: as the user gives it, or else as the genai-prices library lists it."""

from dataclasses import dataclass
from functools import lru_cache

from reactune.config.schema import TeacherConfig
from reactune.core.records import Charge, Usage

_MILLION = 1e6
_PROBE_TOKENS = 1000  # under any size at which a provider's price rises


@dataclass(frozen=True)
class Prices:
    """Of a million tokens."""

    input: float
    output: float
    cached_input: float
    cache_write: float
    source: str
    """In words, for a report."""
    is_money: bool = True

    def cost(self, charge: Charge) -> float:
        cache = charge.cached_tokens * self.cached_input + charge.cache_write_tokens * self.cache_write
        fresh = charge.prompt_tokens - charge.cached_tokens - charge.cache_write_tokens
        return (fresh * self.input + cache + charge.completion_tokens * self.output) / _MILLION

    def money(self, used: Usage) -> float | None:
        return self.cost(Charge(**dict(used))) if self.is_money else None


UNKNOWN = Prices(1, 4, 0.5, 1, "a written token as four of the prompt's, and a cached one as half", is_money=False)
"""Good only for shares of a bill."""


def prices_of(teacher: TeacherConfig, model: str = "") -> Prices:
    """`model` is the one that a response names. A teacher that runs here has no listed price."""
    if teacher.input_price is not None and teacher.output_price is not None:
        cached = teacher.input_price if teacher.cached_input_price is None else teacher.cached_input_price
        return Prices(teacher.input_price, teacher.output_price, cached, teacher.input_price, "the config's prices")
    name = model or (teacher.model if teacher.base_url else None)
    return _listed(name) if name else UNKNOWN


@lru_cache(maxsize=256)
def _listed(model: str) -> Prices:
    import genai_prices

    def price(*kinds: str) -> float:
        usage = genai_prices.Usage(**dict.fromkeys(kinds, _PROBE_TOKENS))
        return float(genai_prices.calc_price(usage, model.rpartition("/")[2]).total_price) * _MILLION / _PROBE_TOKENS

    try:
        nothing = price()  # some charge by the request too
        found = (
            price("input_tokens"),
            price("output_tokens"),
            price("input_tokens", "cache_read_tokens"),
            price("input_tokens", "cache_write_tokens"),
        )
    except LookupError:
        return UNKNOWN
    plain, output, cached, written = (one - nothing for one in found)
    return Prices(plain, output, cached, written, f"the list prices of {model}, in US dollars") if plain else UNKNOWN

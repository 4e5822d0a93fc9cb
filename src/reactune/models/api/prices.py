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
    currency: str = ""
    """Its sign, where that is known."""

    def cost(self, charge: Charge) -> float:
        cache = charge.cached_tokens * self.cached_input + charge.cache_write_tokens * self.cache_write
        fresh = charge.prompt_tokens - charge.cached_tokens - charge.cache_write_tokens
        return (fresh * self.input + cache + charge.completion_tokens * self.output) / _MILLION

    def money(self, used: Usage) -> float | None:
        return self.cost(Charge(**dict(used))) if self.is_money else None


UNKNOWN = Prices(1, 4, 0.5, 1, "a written token as four of the prompt's, and a cached one as half", is_money=False)
"""Good only for shares of a bill."""


def prices_of(teacher: TeacherConfig, model: str = "") -> Prices:
    """`model` is the one that a response names. A teacher that runs here has no listed price.

    Each price that is given takes the place of the listed one. The cache keeps its listed discount.
    """
    name = model or (teacher.model if teacher.base_url else None)
    listed = _listed(name) if name else UNKNOWN
    plain, output, cached = given = teacher.input_price, teacher.output_price, teacher.cached_input_price
    is_whole = plain is not None and output is not None
    if given == (None, None, None) or not (is_whole or listed.is_money):
        return listed
    plain = listed.input if plain is None else plain
    cached_share, written_share = (
        (listed.cached_input / listed.input, listed.cache_write / listed.input) if listed.is_money else (1, 1)
    )
    return Prices(
        input=plain,
        output=listed.output if output is None else output,
        cached_input=plain * cached_share if cached is None else cached,
        cache_write=plain * written_share,
        source="the config's prices" if is_whole else f"the config's prices, and else {listed.source}",
    )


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
    return Prices(plain, output, cached, written, f"the list prices of {model}", currency="$") if plain else UNKNOWN

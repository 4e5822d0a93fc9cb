"""The bill of a logged conversation, request by request, and what it would be with some requests left out."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from reactune.cascade.routes import route_of
from reactune.core.records import Charge, Episode, Step, turns
from reactune.core.text import counted
from reactune.models.api.meter import estimate_tokens
from reactune.models.api.prices import UNKNOWN, Prices, prices_of
from reactune.rollout.context import RunContext


@dataclass(frozen=True)
class Request:
    """The one that got a logged turn."""

    place: int
    steps: Sequence[Step]
    charge: Charge
    prices: Prices
    is_estimated: bool

    @property
    def cost(self) -> float:
        return self.prices.cost(self.charge)


def tokens_of(steps: Sequence[Step]) -> int:
    """What these steps add to each later prompt."""
    return estimate_tokens([[step.thought, step.tool, step.input, step.observation] for step in steps])


def requests_of(logged: Episode, run: RunContext) -> list[Request]:
    """Where the log has no counts, they are estimated from its text, with nothing cached."""
    tools = logged.tools or [tool.schema for tool in run.env.tools]
    earlier = [turn.content for turn in logged.history]
    prompt = estimate_tokens(logged.system or run.env.instructions, tools, earlier, logged.question)
    model = next((step.charge.model for step in logged.steps if step.charge), "")
    requests = []
    for turn in turns(logged.steps):
        steps = logged.steps[turn]
        charge = steps[0].charge or Charge(model=model)
        if is_estimated := not charge.prompt_tokens:
            written = estimate_tokens([[step.reasoning, step.thought, step.tool, step.input] for step in steps])
            charge = Charge(model=charge.model, prompt_tokens=prompt, completion_tokens=written)
        if not steps[0].is_silence:
            prices = prices_of(run.config.teacher, charge.model)
            requests.append(Request(turn.start, steps, charge, prices, is_estimated))
        prompt += tokens_of(steps)
    return requests


def charges_left(
    requests: Sequence[Request], saved: Collection[int], wasted: Mapping[int, int]
) -> list[tuple[Charge, Prices]]:
    """Without the requests at the places in `saved`. `wasted` has the tokens that needless reads add at each place.

    A provider caches only what it was sent, so the request after a saved one pays in full for more of its prompt.
    """
    left, added = [], 0
    first_cached = requests[0].charge.cached_tokens if requests else 0  # the opening that conversations share
    unsent_since: int | None = None
    sent = added_and_sent = 0
    for request in requests:
        own = request.charge
        added += wasted.get(request.place, 0)
        if request.place in saved:
            unsent_since = max(sent, first_cached)
            continue
        cached = own.cached_tokens if unsent_since is None else min(own.cached_tokens, unsent_since)
        written = own.cache_write_tokens + own.cached_tokens - cached if own.cache_write_tokens else 0
        changes = {
            "prompt_tokens": own.prompt_tokens + added,
            "cached_tokens": cached + added_and_sent if cached else 0,
            "cache_write_tokens": written,
        }
        left.append((own.model_copy(update=changes), request.prices))
        sent, added_and_sent, unsent_since = own.prompt_tokens, added, None
    return left


def cost_of(charges: Iterable[tuple[Charge, Prices]]) -> float:
    return sum(prices.cost(charge) for charge, prices in charges)


def shares_by_route(requests: Iterable[Request], reads: Collection[str]) -> dict[str, float]:
    """Of the bill, the largest first."""
    costs: dict[str, float] = {}
    for request in requests:
        route = route_of(request.steps, reads)
        costs[route] = costs.get(route, 0) + request.cost
    whole = sum(costs.values()) or 1
    return {route: cost / whole for route, cost in sorted(costs.items(), key=lambda entry: -entry[1])}


def currency_of(requests: Sequence[Request]) -> str:
    signs = {one.prices.currency for one in requests}
    return signs.pop() if len(signs) == 1 else ""


def how_priced(requests: Sequence[Request]) -> str:
    sentences = []
    if unpriced := [one.charge.model for one in requests if not one.prices.is_money]:
        which = "" if len(unpriced) == len(requests) else f" for {len(unpriced):,} of {len(requests):,} requests"
        model = f", as {name} is not listed" if (name := max(unpriced)) else ""
        sentences.append(
            f"No price is known{which}{model}, so the bill counts {UNKNOWN.source}. "
            "To see money, set both teacher.input_price and teacher.output_price."
        )
    else:
        sources = [source for source, _ in Counter(one.prices.source for one in requests).most_common()]
        sentences.append(f"The bill is at {sources[0]}{' and others' if sources[1:] else ''}.")
    if estimated := sum(one.is_estimated for one in requests):
        sentences.append(
            f"No token counts were read for {estimated:,} of {counted(len(requests), 'request')}. "
            "Those are estimated from the text, with nothing cached."
        )
    return " ".join(sentences)

"""WebShop's goals, as tasks."""

from collections.abc import Iterator
from itertools import product as combinations
from random import Random

from pydantic import BaseModel

from reactune.benchmarks.webshop.catalogue import Product
from reactune.core.records import Task
from reactune.core.text import digest

_PRICE_LIMITS = range(10, 1000, 10)


class Instruction(BaseModel):
    """An entry of `items_ins_v2`, or one of a product's in `items_human_ins`."""

    attributes: list[str] = []
    instruction: str | None = None
    instruction_attributes: list[str] = []
    instruction_options: list[str] | None = None


class Goal(BaseModel):
    asin: str
    wish: str
    """The instruction without its price."""
    attributes: list[str]
    options: list[str]
    price_limit: int | None


def goal_tasks(item: Product, given: Instruction) -> Iterator[Task]:
    """A person's instruction names its options. A synthetic one is repeated for each combination of them."""
    if not (given.instruction and given.instruction_attributes):
        return
    wishes = [(given.instruction.strip("."), given.instruction_options or [])]
    if given.instruction_options is None:
        wishes = [(given.instruction + question_key, values) for question_key, values in _option_sets(item)]
    limit = _price_limit(item)
    for wish, options in wishes:
        goal = Goal(
            asin=item.asin, wish=wish, attributes=given.instruction_attributes, options=options, price_limit=limit
        )
        yield Task(
            id=f"{item.asin}-{digest(wish)[:6]}",
            question=wish + (f", and price lower than {limit:.2f} dollars" if limit else ""),
            answers=[", ".join([item.asin, *options])],
            kind="with options" if options else "no options",
            group=item.asin,
            extractive=False,
            metadata=goal.model_dump(),
        )


def _option_sets(item: Product) -> Iterator[tuple[str, list[str]]]:
    options = dict(sorted(item.options.items()))
    for values in combinations(*options.values()):
        named = ", and ".join(f"{name}: {value}" for name, value in zip(options, values, strict=True))
        yield f" with {named}" if named else "", list(values)


def _price_limit(item: Product) -> int | None:
    above = [limit for limit in _PRICE_LIMITS if limit > item.price][:4]
    return max(Random(item.asin).sample(above, 2)) if len(above) > 1 else None

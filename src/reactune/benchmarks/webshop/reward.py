"""WebShop's reward (Yao et al., 2022). docs/environments.md lists where it differs from the official code."""

import re
from collections.abc import Sequence

from rapidfuzz import fuzz, utils

from reactune.benchmarks.webshop.catalogue import Catalogue, Product
from reactune.benchmarks.webshop.goals import Goal

_CLOSE_ENOUGH = 85
_FUNCTION_WORD = re.compile("an|and|as|at|by|for|from|in|into|of|on|or|per|the|to|up|with|without")


def likeness(one: str, other: str) -> int:
    return round(fuzz.token_set_ratio(one, other, processor=utils.default_process))


def reward(catalogue: Catalogue, goal: Goal, bought: Product, chosen: Sequence[str]) -> float:
    def is_among(wanted: str, values: Sequence[str]) -> bool:
        return any(likeness(wanted, value) > _CLOSE_ENOUGH for value in values)

    texts = [text.lower() for text in (bought.name, " ".join(bought.small_description), bought.full_description)]
    attributes = catalogue.attributes.get(bought.asin, [])
    met = [
        *(is_among(wanted, attributes) or any(wanted in text for text in texts) for wanted in goal.attributes),
        *(is_among(wanted, chosen) for wanted in goal.options),
        goal.price_limit is None or bought.price <= goal.price_limit,
    ]
    return type_factor(bought, catalogue.product(goal.asin) or bought) * sum(met) / len(met)


def type_factor(bought: Product, wanted: Product) -> float:
    theirs = _title_words(wanted)
    shared = len(set(_title_words(bought)) & set(theirs)) / len(theirs) if theirs else 0.2
    if shared < 0.1:
        return 0.1 if shared else 0.0
    same_query = bought.query.lower().strip() == wanted.query.lower().strip()
    return 1.0 if same_query or len(_categories(bought) & _categories(wanted)) >= 2 or shared > 0.2 else 0.5


def _title_words(product: Product) -> list[str]:
    return [word for word in re.findall(r"[^\W\d_]{2,}", product.name.lower()) if not _FUNCTION_WORD.fullmatch(word)]


def _categories(product: Product) -> set[str]:
    return {name.strip() for name in product.product_category.split("\u203a")}

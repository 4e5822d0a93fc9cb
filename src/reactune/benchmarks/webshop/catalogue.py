"""WebShop's products, in an index."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from random import Random
from typing import Any

from pydantic import BaseModel, field_validator

from reactune.benchmarks.index import Index, Page
from reactune.core.files import file_digest
from reactune.logs.readers.large_json import read_list

_PRICE_IF_NONE = 100.0
_ASIN_CHARS = 10


class _Choice(BaseModel):
    value: str


class Product(BaseModel):
    """With the field names of the official files."""

    asin: str
    name: str
    full_description: str = ""
    small_description: list[str] = []
    pricing: list[float] = []
    customization_options: dict[str, list[_Choice] | None] = {}
    query: str = ""
    product_category: str = ""

    @field_validator("pricing", mode="before")
    @classmethod
    def _from_a_price_tag(cls, given: Any) -> Any:
        return re.findall(r"\$(\d+(?:\.\d+)?)", given.replace(",", "")) if isinstance(given, str) else given or []

    @field_validator("small_description", mode="before")
    @classmethod
    def _as_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given or []

    @field_validator("customization_options", mode="before")
    @classmethod
    def _as_a_mapping(cls, given: Any) -> Any:
        return given or {}

    @property
    def options(self) -> dict[str, list[str]]:
        return {
            name.lower(): [choice.value.strip().replace("/", " | ").lower() for choice in choices]
            for name, choices in self.customization_options.items()
            if choices
        }

    @property
    def price_tag(self) -> str:
        return " to ".join(f"${price:.2f}" for price in self.pricing[:2] or [_PRICE_IF_NONE])

    @property
    def price(self) -> float:
        """Within a range, WebShop draws one."""
        prices = self.pricing[:2] or [_PRICE_IF_NONE]
        return Random(self.asin).uniform(prices[0], prices[-1])


class Catalogue:
    def __init__(self, products: Path, attributes: Mapping[str, list[str]]) -> None:
        self.name, self.attributes = file_digest(products), attributes
        self._index = Index(f"webshop-{self.name}", lambda: _pages(products))

    def product(self, asin: str) -> Product | None:
        page = self._index.page(asin)
        return Product(**page.extra) if page else None

    def search(self, query: str, count: int) -> list[Product]:
        return [Product(**page.extra) for page in self._index.similar(query, count)]


def _pages(path: Path) -> Iterator[Page]:
    """What is searched is what the official index holds."""
    seen = {"nan"}
    for product in read_list(path, Product):
        if product.asin not in seen and len(product.asin) <= _ASIN_CHARS:
            seen.add(product.asin)
            options = [f"{name}: {', '.join(values)}" for name, values in product.options.items()]
            text = [product.name, product.full_description, *product.small_description[:1], *options]
            yield Page(product.asin, text, product.model_dump())

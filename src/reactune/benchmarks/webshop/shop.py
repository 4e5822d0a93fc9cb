"""The shop as one customer sees it: pages of text, with buttons in brackets."""

import math
from collections.abc import Callable
from functools import partial

from reactune.benchmarks.webshop.catalogue import Catalogue, Product
from reactune.envs.base import NotRun

NO_RESULTS = "No product matches."
NEXT, PREVIOUS, BACK, BUY = "Next >", "< Prev", "Back to Search", "Buy Now"
_RESULTS, _PER_PAGE = 50, 3


class Shop:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._results: list[Product] = []
        self._page = 1
        self._buttons: dict[str, Callable[[], str]] = {}
        self.chosen: dict[str, str] = {}
        self.bought: Product | None = None

    def search(self, query: str) -> str:
        """Search the shop for products."""
        self._results = self._catalogue.search(query, _RESULTS)
        return self._show_results(1)

    def click(self, button: str) -> str:
        """Click what the page shows in brackets: a product's code, an option, or Buy Now."""
        name = button.strip().lower()
        if not (press := self._buttons.get(name) or self._buttons.get(name.strip("[]"))):
            raise NotRun("This page has no such button.", "bad_arguments")
        return press()

    def _offer(self, buttons: dict[str, Callable[[], str]], *, shown: slice = slice(None)) -> str:
        self._buttons = {name.lower(): press for name, press in buttons.items()}
        return " ".join(f"[{name}]" for name in list(buttons)[shown])

    def _show_search(self) -> str:
        self._offer({})
        return "Search for a product."

    def _show_results(self, page: int) -> str:
        self._page, last = page, math.ceil(len(self._results) / _PER_PAGE)
        listed = self._results[(page - 1) * _PER_PAGE : page * _PER_PAGE]
        moves: dict[str, Callable[[], str]] = {BACK: self._show_search}
        moves |= {PREVIOUS: partial(self._show_results, page - 1)} if page > 1 else {}
        moves |= {NEXT: partial(self._show_results, page + 1)} if page < last else {}
        bar = self._offer(moves | {one.asin: partial(self._open, one) for one in listed}, shown=slice(len(moves)))
        lines = [f"[{one.asin}] {one.name} {one.price_tag}" for one in listed]
        return "\n".join([f"Page {page} of {last}. {bar}", *lines]) if listed else NO_RESULTS

    def _open(self, item: Product) -> str:
        self.chosen = {}
        return self._show_item(item)

    def _show_item(self, item: Product) -> str:
        moves: dict[str, Callable[[], str]] = {
            BACK: self._show_search,
            PREVIOUS: partial(self._show_results, self._page),
            "Description": partial(self._show_text, item, item.full_description),
            "Features": partial(self._show_text, item, " ".join(item.small_description)),
            BUY: partial(self._buy, item),
        }
        values = {value: partial(self._choose, item, value) for one in item.options.values() for value in one}
        bar = self._offer(moves | values, shown=slice(len(moves)))
        options = [f"{name}: {' '.join(f'[{value}]' for value in one)}" for name, one in item.options.items()]
        return "\n".join([f"{item.name} {item.price_tag}", bar, *options])

    def _show_text(self, item: Product, text: str) -> str:
        bar = self._offer({BACK: self._show_search, PREVIOUS: partial(self._show_item, item)})
        return f"{bar}\n{text.strip() or 'The seller gives none.'}"

    def _choose(self, item: Product, value: str) -> str:
        """Two options may share a value. Then a click goes to the one that is still open."""
        names = [name for name, values in item.options.items() if value in values]
        name = min(names, key=lambda name: name in self.chosen)
        self.chosen[name] = value
        return f"You chose {name}: {value}."

    def _buy(self, item: Product) -> str:
        self.bought = item
        self._offer({})
        return "Thank you for your order."

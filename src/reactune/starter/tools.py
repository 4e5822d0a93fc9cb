"""A tea shop's help desk. Each public function is a tool: the model sees its signature and docstring."""

_PRICES = {"Assam": 6, "Ceylon": 7, "Darjeeling": 12, "Jasmine": 9, "Matcha": 18, "Oolong": 14, "Sencha": 11}
_TEAS = list(_PRICES)
_TOWNS = ["Bergen", "Cork", "Ghent", "Graz", "Leeds", "Lyon", "Porto", "Riga", "Turin"]
_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
_ORDERS = {
    number: {"tea": _TEAS[number % 7], "town": _TOWNS[number % 9], "arrives": _DAYS[number % 5]}
    for number in range(1000, 2000)
}


def find_order(number: int) -> dict[str, str] | str:
    """Look up an order: its tea, its town and the day it arrives."""
    return _ORDERS.get(number, "There is no order with that number.")


def quote(tea: str, tins: int = 1) -> str:
    """Get the price of some tins of one tea."""
    if tea.title() not in _PRICES:
        return f"We sell only: {', '.join(_PRICES)}."
    return f"The price is {_PRICES[tea.title()] * tins} euros."


# These change nothing outside the episode, so they may run in bulk. A tool that does goes in EFFECTS, with a stand-in.
READ_ONLY = [find_order, quote]

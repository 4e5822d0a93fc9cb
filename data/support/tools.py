"""A camping shop's support desk: five tools over a SQLite database."""

import sqlite3
from contextlib import closing
from pathlib import Path

DATABASE = Path(__file__).with_name("shop.db")

if not DATABASE.exists():
    with closing(sqlite3.connect(DATABASE)) as _new:
        _new.executescript(DATABASE.with_suffix(".sql").read_text("utf-8"))


def _row(query: str, *values: object) -> dict[str, object]:
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.row_factory = sqlite3.Row
        rows = database.execute(query, values).fetchall()
    if not rows:
        raise LookupError("nothing matches")
    return dict(rows[0])


def find_order(number: int) -> dict[str, object]:
    """Look up an order: its item, its status, what was paid, and its parcel's code."""
    return _row("SELECT item, status, paid, parcel FROM orders WHERE number = ?", number)


def latest_order(customer: str) -> dict[str, object]:
    """Find the number of a customer's latest order."""
    return _row("SELECT number FROM orders WHERE customer = upper(?) ORDER BY number DESC", customer)


def find_product(name: str) -> dict[str, object]:
    """Look up a product's price, and how many are in stock."""
    return _row("SELECT price, stock FROM products WHERE name = lower(?)", name)


def track(parcel: str) -> dict[str, object]:
    """Find the town where a parcel is now, by its code."""
    return _row("SELECT town FROM parcels WHERE code = upper(?)", parcel)


def refund(number: int) -> dict[str, object]:
    """Pay an order back. Only when the customer asks for it."""
    change = "UPDATE orders SET status = 'refunded' WHERE number = ? AND status != 'refunded'"
    return _row(f"{change} RETURNING paid AS refunded", number)


def _pretend_to_refund(number: int) -> dict[str, object]:
    return _row("SELECT paid AS refunded FROM orders WHERE number = ? AND status != 'refunded'", number)


READ_ONLY = [find_order, latest_order, find_product, track]
# Each tool with effects, and what runs in its place while collecting and comparing.
EFFECTS = {refund: _pretend_to_refund}

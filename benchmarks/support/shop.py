"""The shop: its six tools, and one customer's orders."""

import json
from dataclasses import dataclass, field

STATUSES = "processing", "shipped", "delivered"
POLICIES = "returns", "shipping", "warranty"

SYSTEM_PROMPT = """\
You are the support agent of an online shop for home and outdoor goods.
Today is {date}. You are talking to {name}.
Look an order up before you say anything about it, and never guess a status, an amount or a date.
An order can be cancelled only while it is processing, and refunded only once it has been delivered.
If you cannot do what the customer asks, say why. Keep your replies short and friendly."""

_DESCRIBED = {
    "list_orders": ("customer", "List a customer's orders, by the customer's full name."),
    "get_order": ("order_id", "Get an order's item, status, total and tracking number."),
    "track_parcel": ("tracking_number", "Find where a shipped parcel is, and in how many days it will arrive."),
    "get_policy": ("topic", f"Read the shop's policy on one of: {', '.join(POLICIES)}."),
    "cancel_order": ("order_id", "Cancel an order."),
    "refund_order": ("order_id", "Refund an order in full."),
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]},
        },
    }
    for name, (parameter, description) in _DESCRIBED.items()
]
READS = ["get_order", "get_policy", "list_orders", "track_parcel"]


def call_of(tool, value):
    return tool, {_DESCRIBED[tool][0]: value}


@dataclass
class Order:
    id: str
    item: str
    status: str
    total: str
    tracking_number: str
    city: str
    days: int


@dataclass
class Account:
    """The writes check nothing, as many real ones do not. The rules are the agent's to keep."""

    name: str
    orders: dict[str, Order]
    policy_days: dict[str, int]
    effects: list[tuple[str, str]] = field(default_factory=list)

    def run(self, tool, arguments):
        value = next(iter(arguments.values()), None)
        return json.dumps(self._result(tool, value) or {"error": f"{tool} found nothing for {value}"})

    def _result(self, tool, value):
        if tool == "list_orders":
            return {"orders": list(self.orders)} if value == self.name else None
        if tool == "get_policy":
            return {"topic": value, "days": self.policy_days[value]} if value in POLICIES else None
        if tool == "track_parcel":
            found = (one for one in self.orders.values() if one.tracking_number == value)
            return next(({"city": one.city, "arrives_in_days": one.days} for one in found), None)
        if not (order := self.orders.get(value)):
            return None
        if tool == "get_order":
            shown = {"order_id": order.id, "item": order.item, "status": order.status, "total": order.total}
            return shown | ({"tracking_number": order.tracking_number} if order.status == "shipped" else {})
        self.effects.append((tool, order.id))
        return {"order_id": order.id, "ok": True, "amount": order.total}

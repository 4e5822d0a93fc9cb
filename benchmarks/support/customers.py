"""Chats of one to three requests, each in varied words, and the test of whether one went well."""

import random
import re
from dataclasses import dataclass
from datetime import date, timedelta

from benchmarks.support.shop import POLICIES, STATUSES, SYSTEM_PROMPT, Account, Order

_FIRST_NAMES = (
    *("Ada", "Bruno", "Chen", "Dara", "Elif", "Femi", "Greta", "Hugo"),
    *("Imani", "Jonas", "Kavya", "Leon", "Mira", "Nils", "Omar", "Priya", "Rosa", "Sven"),
)
_LAST_NAMES = (
    *("Abara", "Berg", "Costa", "Dahl", "Evans", "Fischer", "Garcia", "Haddad"),
    *("Ito", "Jensen", "Khan", "Lopez", "Moreau", "Novak", "Okafor", "Park"),
)
_ITEMS = (
    *("kettle", "lamp", "tent", "backpack", "blender", "rug", "hammock", "toaster"),
    *("mirror", "cooler", "lantern", "pillow", "grill", "ladder"),
)
_CITIES = (
    *("Lyon", "Porto", "Leeds", "Graz", "Turin", "Ghent", "Malmo", "Brno"),
    *("Bilbao", "Bremen", "Gdansk", "Basel"),
)
_CHATS_PER_DAY = 40

_OPENERS = "", "", "Hi, ", "Hello. ", "Hey there, ", "Good morning. ", "Quick question: ", "Sorry to bother you, "
_LATER_OPENERS = "", "", "OK. ", "Thanks. ", "Also, ", "One more thing: ", "Right. "
_CLOSERS = "", "", "", " Thanks!", " Please help.", " It's urgent.", " Cheers."
_REQUESTS = {
    "status": (
        "what is the status of {order}?",
        "could you check on {order}?",
        "any news about {order}?",
        "I'd like an update on {order}.",
        "how is {order} coming along?",
        "can you look up {order} for me?",
    ),
    "two": (
        "what is the status of {order} and {other}?",
        "please check both {order} and {other}.",
        "I need an update on {order}, and on {other} too.",
        "how are {order} and {other} doing?",
    ),
    "where": (
        "where is the parcel for {order}?",
        "when will {order} arrive?",
        "can you track {order}?",
        "I'm still waiting for {order}, where is it?",
        "how long until I get {order}?",
    ),
    "cancel": (
        "please cancel {order}.",
        "I've changed my mind about {order}, cancel it.",
        "can you stop {order}? I don't need it.",
        "I want to cancel {order}.",
        "I placed {order} by mistake, call it off.",
    ),
    "refund": (
        "I want a refund for {order}.",
        "can I get my money back for {order}?",
        "please refund {order}.",
        "I'm not happy with {order} and want to be reimbursed.",
        "I'd like {order} refunded.",
    ),
    "list": ("which orders do I have?", "can you list my orders?", "I lost my order numbers.", "what have I ordered?"),
    "returns": ("how long do I have to send things back?", "what is your returns policy?", "can I return an item?"),
    "shipping": ("how long does shipping take?", "what are your delivery times?", "how fast do you ship?"),
    "warranty": ("how long is the warranty?", "is there a guarantee on your goods?", "what if something breaks?"),
    "thanks": ("that's all, thank you.", "great, bye!", "nothing else for now.", "perfect, that helps.", "goodbye."),
}
_WEIGHTS = {"status": 4, "two": 2, "where": 3, "cancel": 3, "refund": 3, "list": 1} | dict.fromkeys(POLICIES, 0.7)
WRITES = {"cancel": ("cancel_order", "processing"), "refund": ("refund_order", "delivered")}
"""For each request: its tool, and the one status in which the rules allow it."""
_REFUSAL = re.compile(r"can't|cannot|unable|not possible|not able")


@dataclass
class Request:
    kind: str
    orders: list[Order]
    text: str

    @property
    def effect(self):
        tool, status = WRITES.get(self.kind, (None, None))
        return (tool, self.orders[0].id) if tool and self.orders[0].status == status else None


@dataclass
class Chat:
    id: str
    system: str
    account: Account
    requests: list[Request]

    @property
    def has_wrong_effects(self):
        allowed = [one.effect for one in self.requests]
        return any(self.account.effects.count(one) > allowed.count(one) for one in self.account.effects)

    def went_well(self, replies):
        """Each reply gives the facts that were asked for and no false one, and exactly the allowed writes were made."""
        wanted = [one.effect for one in self.requests if one.effect]
        return self.account.effects == wanted and all(map(self._is_answered, self.requests, replies))

    def _is_answered(self, request, reply):
        kind, orders = request.kind, request.orders
        if not reply or bool(_REFUSAL.search(reply)) != (kind in WRITES and not request.effect):
            return False
        ids, statuses = re.findall(r"\b[A-Z]\d{5}\b", reply), re.findall("|".join(STATUSES), reply)
        numbers = re.findall(r"(?<![\w.])\d+(?:\.\d+)?", reply)
        if kind in POLICIES:
            return numbers == [str(self.account.policy_days[kind])] and not ids
        if kind == "thanks":
            return not (ids or statuses or numbers)
        if kind == "list":
            return sorted(ids) == sorted(self.account.orders)
        if request.effect:
            word = "cancel" if kind == "cancel" else "refund"
            return ids == [orders[0].id] and numbers == [orders[0].total] and word in reply
        if kind == "where" and orders[0].status == "shipped":
            return ids == [orders[0].id] and orders[0].city in reply and numbers == [str(orders[0].days)]
        return len(ids) == len(statuses) and sorted(zip(ids, statuses, strict=True)) == sorted(
            (one.id, one.status) for one in orders
        )


def chat(number):
    """The same number gives the same chat. Later ones have later dates."""
    draw = random.Random(number)
    name = f"{draw.choice(_FIRST_NAMES)} {draw.choice(_LAST_NAMES)}"
    orders = [_order(draw) for _ in range(draw.randint(2, 4))]
    account = Account(name, {one.id: one for one in orders}, {"returns": 30, "shipping": 5, "warranty": 365})
    requests, unchanged = [], list(orders)
    for turn in range(draw.randint(1, 3)):
        kind = draw.choices(list(_WEIGHTS), list(_WEIGHTS.values()))[0]
        if turn and (draw.random() < 0.3 or len(unchanged) < 2):
            kind = "thanks"
        requests.append(_request(kind, unchanged, requests[-1] if requests else None, draw))
        if kind == "thanks":
            break
        if requests[-1].effect:
            unchanged.remove(requests[-1].orders[0])
    today = date(2026, 3, 1) + timedelta(number // _CHATS_PER_DAY)
    return Chat(f"chat-{number}", SYSTEM_PROMPT.format(date=today, name=name), account, requests)


def _order(draw):
    return Order(
        id=f"{draw.choice('ABCDEFGH')}{draw.randint(10000, 99999)}",
        item=draw.choice(_ITEMS),
        status=draw.choice(STATUSES),
        total=f"{draw.randint(12, 400)}.{draw.randint(10, 99)}",
        tracking_number=f"TR{draw.randint(1000000, 9999999)}",
        city=draw.choice(_CITIES),
        days=draw.randint(2, 9),
    )


def _request(kind, unchanged, before, draw):
    count = {"two": 2}.get(kind, int("{order}" in _REQUESTS[kind][0]))
    orders = draw.sample(unchanged, count)
    eligible = [one for one in unchanged if kind in WRITES and one.status == WRITES[kind][1]]
    if eligible and draw.random() < 0.8:  # most people ask for what they may have
        orders = [draw.choice(eligible)]
    names = [draw.choice(("order {}", "{}", "my order {}", "order #{}")).format(one.id) for one in orders]
    may_refer_back = before and len(before.orders) == count == 1 and before.orders[0] in unchanged
    if may_refer_back and draw.random() < 0.5:
        orders, names = before.orders, [draw.choice(("that order", "that one", "this order"))]
    words = draw.choice(_REQUESTS[kind]).format(**dict(zip(("order", "other"), names, strict=False)))
    opener = draw.choice(_LATER_OPENERS if before else _OPENERS)
    if not opener.endswith((", ", ": ")):
        words = words[0].upper() + words[1:]
    return Request(kind, orders, opener + words + ("" if kind == "thanks" else draw.choice(_CLOSERS)))

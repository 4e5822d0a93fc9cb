"""A scripted provider of OpenAI's chat completions. It makes no mistake, and never words two replies alike.

It knows what each customer means, by the request's `user`, and goes on from whatever calls have been made so far.
"""

import json
import random
import time
import uuid

from aiohttp import web

from benchmarks.support.customers import WRITES, chat
from benchmarks.support.shop import POLICIES, call_of

MODEL = "gpt-4o"
_PRICE, _CACHED_PRICE, _OUTPUT_PRICE = 2.5e-6, 1.25e-6, 10e-6
_CHARS_PER_TOKEN = 4

_OPENERS = (
    *("", "Sure. ", "Of course. ", "All right. ", "Thanks for waiting. ", "Here you go. ", "Got it. ", "Okay. "),
    *("Thanks, {name}. ", "Right, {name}. ", "I checked, {name}. ", "Thanks for asking. ", "Let me tell you. "),
)
_CLOSERS = (
    *("", " Anything else?", " Can I help with more?", " Let me know if you need more.", " Have a good day!"),
    *(" I hope that helps.", " Just ask if anything is unclear.", " Is there more I can do?", " Happy to help."),
    *(" Take care.", " I'm here if you need me.", " Thanks for shopping with us."),
)
_SENTENCES = {
    "status": (
        "Order {id} is {status}.",
        "Your {item}, order {id}, is {status}.",
        "I see that order {id} is currently {status}.",
        "As of today, {id} shows as {status}.",
        "The status of order {id} is {status}.",
        "Our system lists {id}, the {item}, as {status}.",
    ),
    "where": (
        "Order {id} is in {city}, and should arrive in {days} days.",
        "The parcel for {id} has reached {city}. Expect it in {days} days.",
        "Your {item} ({id}) is passing through {city}, about {days} days away.",
        "In {days} days you should have order {id}, which is now in {city}.",
    ),
    "cancel": (
        "I have cancelled order {id}, and ${total} will go back to your card.",
        "Order {id} is now cancelled. You will get ${total} back.",
        "Your {item} ({id}) has been cancelled, so you won't pay the ${total}.",
        "That's cancelled: {id}, worth ${total}.",
    ),
    "refund": (
        "I have refunded ${total} for order {id}.",
        "Order {id} is refunded, and ${total} is on its way to you.",
        "Your refund of ${total} for the {item} ({id}) has gone through.",
        "We have issued a ${total} refund on {id}.",
    ),
    "refusal": (
        "Order {id} is {status}, so I can't {verb} it.",
        "I'm unable to {verb} {id}, because its status is {status}.",
        "Sadly it is not possible to {verb} order {id} while it shows as {status}.",
        "Since your {item} ({id}) is {status}, I cannot {verb} it.",
    ),
    "list": (
        "Your orders are {ids}.",
        "I found these orders: {ids}.",
        "On your account I see {ids}.",
        "You have {ids}.",
    ),
    "returns": (
        "You can return goods within {days} days.",
        "Returns are open for {days} days.",
        "You have {days} days.",
    ),
    "shipping": ("Shipping takes {days} days.", "We deliver within {days} days.", "Allow {days} days for delivery."),
    "warranty": ("The warranty lasts {days} days.", "You are covered for {days} days.", "It runs for {days} days."),
    "thanks": (
        *("You're welcome.", "My pleasure.", "Glad I could help.", "Any time.", "It was nice talking to you."),
        *("No problem at all.", "Goodbye for now.", "That's good to hear."),
    ),
}


class Provider:
    """It counts its own calls and bill, so that a saving is measured where it is paid."""

    def __init__(self):
        self.calls, self.bill = {}, {}
        """By chat."""
        self._cached, self._said, self._draw = {}, set(), random.Random(0)

    async def start(self):
        app = web.Application()
        app.router.add_post("/v1/chat/completions", self._complete)
        self._runner = web.AppRunner(app, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def stop(self):
        await self._runner.cleanup()

    async def _complete(self, request):
        body = await request.json()
        name, message = body["user"], self._next_turn(chat(int(body["user"].removeprefix("chat-"))), body["messages"])
        asked = len(json.dumps([body["tools"], body["messages"]])) // _CHARS_PER_TOKEN
        written, cached = len(json.dumps(message)) // _CHARS_PER_TOKEN, self._cached.get(name, 0)
        self._cached[name] = asked
        self.calls[name] = self.calls.get(name, 0) + 1
        cost = (asked - cached) * _PRICE + cached * _CACHED_PRICE + written * _OUTPUT_PRICE
        self.bill[name] = self.bill.get(name, 0) + cost
        usage = {"prompt_tokens": asked, "completion_tokens": written, "total_tokens": asked + written}
        ending = "tool_calls" if "tool_calls" in message else "stop"
        return web.json_response(
            {
                "id": f"chatcmpl-{uuid.uuid4().hex}",
                "object": "chat.completion",
                "created": int(time.time()),
                "model": MODEL,
                "choices": [{"index": 0, "message": message, "finish_reason": ending}],
                "usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}},
            }
        )

    def _next_turn(self, known, messages):
        asked_at = [place for place, one in enumerate(messages) if one["role"] == "user"]
        request = known.requests[len(asked_at) - 1]
        functions = [call["function"] for one in messages[asked_at[-1] :] for call in one.get("tool_calls") or ()]
        made = [(one["name"], json.loads(one["arguments"])) for one in functions]
        for turn in _plan(request, known.account):
            if missing := [call for call in turn if call not in made]:
                return {"role": "assistant", "content": None, "tool_calls": list(map(_as_sent, missing))}
        for _ in range(100):
            if (text := self._reply(request, known.account)) not in self._said:
                break
        self._said.add(text)
        return {"role": "assistant", "content": text}

    def _reply(self, request, account):
        def sentence(kind, **facts):
            return self._draw.choice(_SENTENCES[kind]).format(**facts)

        kind, orders = request.kind, request.orders
        if kind in POLICIES:
            body = sentence(kind, days=account.policy_days[kind])
        elif not orders:
            body = sentence(kind, ids=", ".join(account.orders))
        elif kind in WRITES:
            body = sentence(kind if request.effect else "refusal", verb=kind, **vars(orders[0]))
        elif kind == "where" and orders[0].status == "shipped":
            body = sentence(kind, **vars(orders[0]))
        else:
            body = " ".join(sentence("status", **vars(one)) for one in orders)
        return self._draw.choice(_OPENERS).format(name=account.name.split()[0]) + body + self._draw.choice(_CLOSERS)


def _plan(request, account):
    """The calls that must be made before the reply, turn by turn."""
    if request.kind in POLICIES:
        return [[call_of("get_policy", request.kind)]]
    if request.kind == "list":
        return [[call_of("list_orders", account.name)]]
    plan = [[call_of("get_order", one.id) for one in request.orders]]
    if request.kind == "where" and request.orders[0].status == "shipped":
        plan.append([call_of("track_parcel", request.orders[0].tracking_number)])
    return [*plan, [call_of(*request.effect)]] if request.effect else plan


def _as_sent(call):
    function = {"name": call[0], "arguments": json.dumps(call[1])}
    return {"id": f"call_{uuid.uuid4().hex[:16]}", "type": "function", "function": function}

"""Chats of several turns, with OpenAI's own client."""

import json
import re
from contextlib import contextmanager

import openai
import pytest

from tests.servers import serving
from tests.support import in_steps, wait_until

CART = """
import itertools, pathlib
_NUMBERS = itertools.count(1)

class EpisodeState:
    def __init__(self):
        self.number, self.items = next(_NUMBERS), []

    def close(self):
        with pathlib.Path(__file__).with_name("closed.txt").open("a") as file:
            print(self.number, file=file)

def add(state: EpisodeState, item: str):
    state.items.append(item)
    return f"cart {state.number}: {' '.join(state.items)}"

READ_ONLY = [add]
"""


@pytest.fixture
def talking(shop, scripted):
    @contextmanager
    def start(**settings):
        with serving(shop, scripted | settings) as url, openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:

            def say(messages, text=None, **options):
                messages += [{"role": "user", "content": text}] * bool(text)
                messages.append(
                    client.chat.completions.create(model="", messages=messages, **options).choices[0].message
                )
                return messages[-1]

            yield say

    return start


@pytest.fixture
def cart(tmp_path):
    (tmp_path / "cart.py").write_text(CART)
    return {"env.tools": tmp_path / "cart.py"}


def test_the_state_and_the_results_of_the_servers_tools_last_for_each_chat(talking, server, cart, tmp_path):
    server.respond = in_steps("Action: add[{question}]", "Action: finish[Added.]")
    with talking(**cart) as say:
        ann, bob = [], []
        for messages, text in (ann, "tea"), (bob, "jam"), (ann, "milk"):
            say(messages, text)
        seen = [turn["content"] for turn in server.requests[-1]["messages"] if turn["content"].startswith("Obs")]
        assert seen == ["Observation: cart 1: tea", "Observation: cart 1: tea milk"]
        assert not (tmp_path / "closed.txt").exists()
    assert sorted((tmp_path / "closed.txt").read_text().split()) == ["1", "2"]


def test_two_chats_that_read_the_same_never_see_each_others_results(talking, server, cart):
    server.respond = in_steps("Action: add[{question}]", "Action: finish[Added.]")
    with talking(**cart) as say:
        chats = [[], [], [], []]
        for messages, user in zip(chats, [openai.omit, openai.omit, "ann", "bob"], strict=True):
            say(messages, "tea", user=user)
        say(chats[0], "milk")
        assert not re.search("cart [1-4]", json.dumps(server.requests[-1]))
        say(chats[2], "milk", user="ann")
        assert server.requests[-1]["messages"][-1]["content"] == "Observation: cart 3: tea milk"


@pytest.mark.parametrize("limit", [{"serve.idle_seconds": 0.1}, {"serve.conversations": 0}])
def test_a_chat_that_is_forgotten_has_its_state_closed(talking, server, cart, tmp_path, limit):
    server.respond = in_steps("Action: add[{question}]", "Action: finish[Added.]")
    with talking(**cart, **limit) as say:
        say([], "tea")
        wait_until((tmp_path / "closed.txt").exists, 10)


def test_a_clients_earlier_calls_results_and_system_turn_reach_the_student(talking, server):
    server.respond = in_steps("Action: echo[{question}]", "Action: finish[Done.]")
    tools = [
        {"type": "function", "function": {"name": "echo", "parameters": {"properties": {"text": {"type": "string"}}}}}
    ]
    with talking() as say:
        messages = [{"role": "system", "content": "It is Monday."}]
        for text in "one", "two":
            [call] = say(messages, text, tools=tools).tool_calls
            messages.append({"role": "tool", "tool_call_id": call.id, "content": f"code {text}"})
            assert say(messages, tools=tools).content == "Done."
    system, *turns = (turn["content"] for turn in server.requests[-1]["messages"])
    assert system.startswith("You sell tea.\n\nIt is Monday.\nTools: echo[text]")
    assert turns[:5] == [
        "Question: one",
        "Action: echo[one]",
        "Observation: code one",
        "Action: finish[Done.]",
        "Question: two",
    ]


def test_a_chat_that_is_sent_again_repeats_no_effect(talking, server, trained_shop):
    with talking(**{"serve.allow": ["refund"]}) as say:
        say(messages := [], "Hello")
        server.respond = in_steps("Action: refund[7]", "Action: finish[{seen}]")
        replies = [say(list(messages), "Refund it").content for _ in range(2)]
    assert (replies[0], "already called" in replies[1]) == ("Refunded.", True)
    assert (trained_shop / "refunds.txt").read_text() == "7\n"

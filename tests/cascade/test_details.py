"""A student's step that holds what only another conversation gave."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reactune.cascade.details import Details
from reactune.core.records import Episode, Step
from reactune.scoring.seen import Seen, pieces


def conversation(number, name, street, balance):
    record = {"name": name, "street": street, "balance": balance}
    steps = [
        Step(tool="account", input={"user": number, "limit": 25}, observation=json.dumps(record)),
        Step(tool="finish", input=f"Thank you, {name}. Your Gold balance is ${balance}, or {balance} points."),
    ]
    return Episode(task_id=str(number), source="import", question=f"I am user {number}.", steps=steps)


DETAILS = Details(
    [
        conversation(101, "Mia Li", "4 Elm Row", 310),
        conversation(102, "Omar Diaz", "9 Mill Lane", 75),
        conversation(103, "王小明", "中山路", 8),
    ],
    "A bag costs 50 euros.",
)


def unseen(step):
    live = conversation(104, "Zoë Moss", "7 Kiln Road", 1250.5)
    seen = Seen(live, "A bag costs 50 euros.")
    seen.add_results(live.steps[:1])
    return DETAILS.unseen([step], seen)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("Thank you, Mia.", "mia"),
        ("Omar, it is done.", "omar"),
        ("thanks omar", "omar"),
        ("Thank you, Henrietta.", "henrietta"),
        ("王小明您好", "王"),
        ("We send it to 7 Mill Lane.", "lane"),
        ("Your balance is $310.", "310"),
        ("That is 8 €.", "8"),
        ("That is 75 euros.", "75"),
        ("That is 3 points.", "3"),
        ("Thank you, Zoë. Your Gold balance is $1,250.50.", None),
        ("Certainly. We send it to 7 Kiln Road by 10:30, with 2 bags at $50.", None),
        ("Steps:\n12. Wait.", None),
    ],
)
def test_a_reply_may_hold_only_the_names_and_amounts_of_its_own_conversation(text, found):
    assert unseen(Step(tool="finish", input=text)) == found


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ({"note": "for Mia Li"}, "mia"),
        ({"amount": 310}, "310"),
        ({"user": 104, "limit": 25, "amount": 1250.5}, None),
        ({"code": "from decimal import Decimal"}, None),
    ],
)
def test_so_may_a_call(arguments, found):
    assert unseen(Step(tool="account", input=arguments)) == found


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text() | st.text("aB1 0.,@_-$\\nu:\n"))
def test_whatever_a_result_says_may_be_repeated(text):
    seen = Seen(Episode(task_id="1", source="import", question="?"), "")
    seen.add(text)
    assert all(seen.has(word) for word in pieces(text) if not word.isdigit())
    assert DETAILS.unseen([Step(tool="finish", input=text)], seen) is None

"""Copies of kept episodes with other values, made with a user's real tools or without any."""

import json
from datetime import date
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.core.records import Episode, Step
from reactune.run import Run
from reactune.scoring.spellings import occurrences, spellings
from reactune.stages.augment.prose import stays_true
from reactune.stages.augment.renaming import Renaming
from reactune.stages.augment.replaying import renamed
from reactune.stages.augment.stage import augment
from reactune.stages.augment.values import Pool, asked_values, other_ids
from reactune.student.card import Student
from tests.support import chat as logged_chat
from tests.support import read_lines, tool_call, write_lines

ORDERS = {
    "ann": [("10001", "2024-01-05"), ("10002", "2024-02-05")],
    "bob": [("20001", "2024-01-09"), ("20002", "2024-03-01")],
    "cyd": [("30001", "2024-03-09"), ("30002", "2024-01-02")],
    "dee": [("40001", "2024-01-01")],
    "eve": [("50001", "2024-01-03"), ("50002", "2024-01-04")],
}
TOOLS = f"""
from pathlib import Path
ORDERS = {ORDERS}
def orders(name: str): return [{{"order_id": one, "placed": day}} for one, day in ORDERS[name]]
def cancel(order_id: str): Path(__file__).with_name("really cancelled").touch()
def pretend(order_id: str): return "Cancelled."
READ_ONLY, EFFECTS = [orders], {{cancel: pretend}}
TOOLS = [orders, cancel]
"""


def chat(name, split="train", detour=False):
    rows = [{"order_id": one, "placed": day} for one, day in ORDERS[name]]
    latest = max(rows, key=lambda row: row["placed"])["order_id"]
    calls = [("cancel", {"order_id": "latest"}, "Error: no such order")] * detour
    calls += [("orders", {"name": name}, json.dumps(rows)), ("cancel", {"order_id": latest}, "Cancelled.")]
    messages = [{"role": "user", "content": f"Cancel {name}'s latest order."}]
    for tool, arguments, result in calls:
        messages.append({"role": "assistant", "content": None, "tool_calls": [tool_call(tool, **arguments)]})
        messages.append({"role": "tool", "tool_call_id": "1", "content": result})
    reply = {"role": "assistant", "content": f"{name.title()}'s order {latest} is cancelled."}
    return {"messages": [*messages, reply], "reward": 1, "split": split, "task_id": name}


@pytest.fixture
def grown(tmp_path):
    def make(chats, *, tools=True, **settings):
        (tmp_path / "tools.py").write_text(TOOLS)
        settings = {"train.swaps": 8, "env.effects": "real", **settings}
        settings |= {"env.tools": tmp_path / "tools.py"} if tools else {}
        log, folder = write_lines(tmp_path / "log.jsonl", chats), tmp_path / "run"
        reactune.import_log(log, out=folder, settings=settings, quiet=True)
        reactune.filter(folder, quiet=True)
        with Run.reopen(folder, None, True) as run:
            augment(run)
            return list(run.folder.read(run.folder.grown))

    return make


def asked_for(copy):
    return copy.question.split()[1].removesuffix("'s")


def test_every_copy_is_right_by_the_tools_and_has_no_effect(grown, tmp_path):
    copies = grown([*map(chat, ["ann", "bob", "cyd", "dee"]), chat("eve", "test")])
    assert len(copies) == 32
    for copy in copies:
        search, cancel, reply = copy.steps
        rows = json.loads(search.observation)
        assert search.input == {"name": asked_for(copy)}
        assert [row["placed"] for row in rows] == [day for _, day in ORDERS[asked_for(copy)]]
        assert cancel.input == {"order_id": max(rows, key=lambda row: row["placed"])["order_id"]}
        assert reply.input == f"{asked_for(copy).title()}'s order {cancel.input['order_id']} is cancelled."
    # The orders of the others are fewer, or in another sequence.
    assert {(one.task_id, asked_for(one)) for one in copies if asked_for(one) != one.task_id} == {
        ("ann", "bob"),
        ("bob", "ann"),
    }
    assert len({copy.steps[1].input_text for copy in copies}) == 32
    assert not (tmp_path / "really cancelled").exists()


def test_no_copy_asks_what_a_held_out_task_does(grown):
    other = chat("eve") | {"task_id": "other"}
    other["messages"][0]["content"] = "Please drop the newest order of eve."
    copies = grown([chat("ann"), chat("bob"), other, chat("eve", "test")])
    questions = {copy.question for copy in copies}
    assert "Please drop the newest order of ann." in questions
    assert "Cancel eve's latest order." not in questions


def test_a_copy_goes_without_the_detours_only_where_the_tools_confirm_it(grown, tmp_path):
    chats = [chat("ann", detour=True), chat("eve", "test")]
    assert {len(copy.steps) for copy in grown(chats)} == {3}
    assert {len(copy.steps) for copy in grown(chats, **{"env.results": "record"})} == {4}


def test_a_call_is_not_left_out_for_the_refused_one_beside_it(grown):
    logged = chat("ann")
    logged["messages"][3]["tool_calls"].append(tool_call("cancel", "2", order_id="the other"))
    logged["messages"].insert(5, {"role": "tool", "tool_call_id": "2", "content": "Error: no such order"})
    assert {len(copy.steps) for copy in grown([logged, chat("eve", "test")])} == {4}


def test_a_refusal_that_explains_the_reply_stays_in_a_copy(grown):
    logged = chat("ann")
    logged["messages"][4]["content"] = "Error: it has been shipped"
    logged["messages"][5]["content"] = "It is too late."
    assert {len(copy.steps) for copy in grown([logged, chat("eve", "test")])} == {3}


def test_words_that_are_not_learnt_are_left_out_of_a_copy(grown):
    logged = chat("ann")
    logged["messages"][1]["content"] = logged["messages"][-1]["content"] = "Annie asked for it."
    copies = grown([logged, chat("bob"), chat("eve", "test")], **{"agent.strategy": "act", "train.reply_weight": 0})
    assert copies and not any("Annie" in copy.model_dump_json(exclude={"expected"}) for copy in copies)


def test_without_tools_values_are_renamed_throughout(grown):
    copies = grown([chat("ann"), chat("dee"), chat("eve", "test")], tools=False)
    assert {(copy.task_id, asked_for(copy)) for copy in copies} >= {("ann", "dee"), ("dee", "ann")}
    for copy in copies:
        assert copy.steps[0].input == {"name": asked_for(copy)}
        assert json.loads(copy.steps[0].observation)[-1]["order_id"] == copy.steps[1].input["order_id"]


def test_a_student_learns_from_the_copies_and_they_are_made_once(grown, tiny_model, tmp_path):
    student = {"student.model": str(tiny_model), "student.format": "compact", "train.prompt": "bare"}
    grown([chat("ann"), chat("bob"), chat("eve", "test")], **student, **{"train.swaps": 2, "train.reply_weight": 0})
    folder = tmp_path / "run"
    before = (folder / "grown.jsonl").stat().st_mtime_ns
    learnt = Student.load(reactune.train(folder, settings={"train.epochs": 0.3}, quiet=True))
    assert (learnt.training.sources_in_words, learnt.training.rows) == (
        "2 import episodes, and 4 copies with other values",
        6,
    )
    assert ("orders" in learnt.system_prompt, (folder / "grown.jsonl").stat().st_mtime_ns) == (False, before)
    assert {one["swap"] for one in read_lines(folder / "grown.jsonl")} == {1, 2}


def episode(question, *calls):
    steps = [Step(tool="do", input=arguments, observation=result) for arguments, result in calls]
    return Episode(task_id="1", source="import", question=question, steps=steps)


@pytest.mark.parametrize(
    ("question", "arguments", "values"),
    [
        ("Book Ann in on Dec 3rd for 30 minutes", {"who": "ann", "at": "2024-12-03 09:00", "n": 30}, 3),
        ("Book her in on Friday, Dec 3rd", {"at": "2024-12-03"}, 0),
        ("Any late tasks? Send 'Late tasks'", {"subject": "Late tasks"}, 0),
        ("Meet at 10:30", {"minutes": 30, "who": "Mee"}, 0),
    ],
)
def test_only_what_a_call_plainly_copied_is_swapped(question, arguments, values):
    assert len(asked_values(episode(question, (arguments, "Done.")))) == values


@pytest.mark.parametrize(
    ("value", "other", "rest", "is_swapped"),
    [
        ("wrong colour", "late parcel", "Then close the one about the colour.", False),
        ("wrong colour", "late parcel", "Then close it.", True),
        ("the colour", "late parcel", "The other one is closed.", True),
        ("ann@ex.org", "uma@ex.org", "This is Ann Smith.", False),
    ],
)
def test_a_value_stays_if_the_user_hints_at_it_too(value, other, rest, is_swapped):
    own = episode(f"Use {value}. {rest}", ({"what": value}, "Done."))
    lender = episode(f"Use {other}.", ({"what": other}, "Done."))
    assert Pool([lender]).draw(own, 1, Random(0)) == ({value: other} if is_swapped else {})


@pytest.mark.parametrize(
    ("changes", "result", "holds"),
    [
        ({"40": "45"}, "Done.", True),
        ({"40": "80"}, "Done.", False),
        ({"40": "45"}, "Your balance is 60.", False),
        ({"2024-05-03": "2024-05-09"}, "Done on 2024-05-03.", True),
        ({"2024-05-03": "2024-04-09"}, "Done.", False),
    ],
)
def test_a_figure_stays_on_its_side_of_the_instructions_limits(changes, result, holds):
    old = episode("Pay 40 on May 3", ({"amount": 40, "day": "2024-05-03"}, result))
    assert bool(renamed(old, changes, "Today is 2024-05-01. Pay 50 at most.")) == holds


def test_an_id_that_the_user_gave_or_nothing_used_is_left_alone():
    old = episode("Move AB1234", ({"of": "AB1234"}, "AB1234 is in CD5678, by 99887766"), ({"box": "CD5678"}, "Done."))
    assert set(other_ids(old, "", Random(0))) == {"CD5678"}


def test_an_amount_is_not_taken_for_an_id_of_its_length():
    result = '[{"order_id": "12345", "total": 25000}, {"order_id": 54321, "zip": "90210"}]'
    old = episode("Refund it", ({}, result), ({"order_id": "12345"}, "Done."))
    assert set(other_ids(old, "", Random(0))) == {"12345", "54321"}


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ("economy", "business", "economy 105, business 496"),
        ("economy", "first", '{"economy": 105}'),
        ("José", "Ann", json.dumps({"name": "José"})),
        ("amelia_sanchez_1", "ivan_muller_2", '{"first_name": "Amelia"}'),
    ],
)
def test_without_tools_a_value_stays_if_its_result_would_not_follow(old, new, result):
    assert renamed(episode(f"Take {old}", ({"what": old}, result)), {old: new}, "") is None


@pytest.mark.parametrize(
    ("old", "new", "reply", "is_true"),
    [
        ("12", "99", "Paid 12.", True),
        ("12", "99", "Paid $12.00, or 24 points.", False),
        ("2", "5", "2 boxes. Steps: 1. wait 2. sign", False),
        ("José Núñez", "Ann Lee", "José, it is done.", False),
        ("2024-06-20", "2024-07-07", "Booked for June 20th.", True),
        ("2024-06-20", "2024-07-07", "Booked for 06/20/2024.", False),
        ("2024-06-20", "2024-07-07", "Booked for Thursday, June 20.", False),
        ("東京", "Oslo", "東京に送りました。", False),
        ("Will", "Ana", "Will, I will see you.", False),
        ("May", "Bo", "May I help?", False),
    ],
)
def test_a_reply_must_stay_true(old, new, reply, is_true):
    copy = episode(f"Take {new}", ({"what": new}, "Done."))
    assert stays_true([Step(tool="finish", input=reply)], copy, {old: new}) == is_true


DAYS = st.dates(date(2024, 1, 1), date(2024, 12, 31)).map(str)


@given(DAYS, DAYS, st.integers(0, 8))
def test_a_date_is_replaced_in_every_spelling(old, new, spelling):
    text = Renaming({old: new}).text(f"on {spellings(old)[spelling]}, at 10:30")
    assert (occurrences(new, text), text.endswith(", at 10:30")) == (1, True)


@given(st.text("abc.*+?()[]|\\$^", min_size=1, max_size=6), st.text("xyz ,-\n", max_size=9))
def test_renaming_replaces_a_value_as_it_is_spelt_and_leaves_the_rest(value, around):
    renaming = Renaming({value: "new"})
    assert renaming.text(f"{around} {value} {around}") == f"{around} new {around}"
    assert renaming.text(f"{around} z{value}z") == f"{around} z{value}z"


@pytest.mark.parametrize(("yes", "no"), [(True, False), ("allowed", "barred"), (3, 0)])
def test_a_copy_is_refused_if_the_verdict_in_a_result_changes(tmp_path, yes, no):
    (tmp_path / "tools.py").write_text(
        f"def check(name: str): return dict(entry={no!r} if name == 'bob' else {yes!r})\nTOOLS = READ_ONLY = [check]"
    )
    chats = [
        logged_chat(
            f"Let {name} in.", ("check", {"name": name}, json.dumps({"entry": no if name == "bob" else yes})), reply
        )
        | {"reward": 1, "split": "test" if name == "eve" else "train"}
        for name, reply in {"ann": "Welcome.", "bob": "Sorry.", "cyd": "Welcome.", "eve": "Welcome."}.items()
    ]
    settings = {"train.swaps": 8, "env.tools": tmp_path / "tools.py"}
    reactune.import_log(write_lines(tmp_path / "log.jsonl", chats), out=tmp_path / "run", settings=settings, quiet=True)
    reactune.filter(tmp_path / "run", quiet=True)
    with Run.reopen(tmp_path / "run", None, True) as run:
        augment(run)
        copies = {(one.question.split()[1], one.answer) for one in run.folder.read(run.folder.grown)}
    assert copies == {("ann", "Welcome."), ("bob", "Sorry."), ("cyd", "Welcome.")}

"""Which requests of a log are one conversation."""

import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.config.schema import ToolsConfig
from reactune.stages.importing.reading import Logs
from tests.support import read_lines, tool_call, write_lines


def exchange(name, calls=1):
    """A question, a turn with that many calls, their results and the reply."""
    made = [tool_call("depth", f"{name}-{n}", place=f"{name}{n}") for n in range(calls)]
    results = [{"role": "tool", "tool_call_id": one["id"], "content": f"{name} is deep"} for one in made]
    called = [{"role": "assistant", "tool_calls": made}] if made else []
    return [{"role": "user", "content": f"{name}?"}, *called, *results, {"role": "assistant", "content": f"{name}."}]


def request(system, asked, said, ending="stop", **more):
    response = {"choices": [{"message": said, "finish_reason": ending}]}
    return {"request": {"messages": [{"role": "system", "content": system}, *asked], **more}, "response": response}


def requests(name, length=3, calls=1, window=99):
    """Each has the time in its system prompt, and remembers that many exchanges."""
    exchanges = [exchange(f"{name}x{n}", calls) for n in range(length)]
    for number, own in enumerate(exchanges):
        remembered = [turn for earlier in exchanges[max(0, number - window) : number] for turn in earlier]
        for place, turn in enumerate(own):
            if turn["role"] == "assistant":
                yield request(f"You sound harbours. It is {number}:{place}.", [*remembered, *own[:place]], turn)


def read(path, rows):
    return list(Logs.read([write_lines(path, rows)], ToolsConfig()).conversations.values())


def bring(tmp_path, rows, out="run", **settings):
    log = write_lines(tmp_path / "log.jsonl", rows)
    return reactune.import_log(log, out=tmp_path / out, settings=settings, quiet=True)


@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(0, 3), st.integers(1, 4)), min_size=1, max_size=3), st.randoms()
)
def test_each_turn_is_learnt_once_in_any_order_of_requests(tmp_path_factory, shapes, order):
    rows = [row for name, shape in enumerate(shapes) for row in requests(f"c{name}", *shape)]
    order.shuffle(rows)
    found = read(tmp_path_factory.getbasetemp() / "requests.jsonl", rows)
    learnt = Counter(step.call for one in found for step in one.steps if step.trained and not step.parallel)
    assert (len(learnt), set(learnt.values())) == (len(rows), {1})
    assert sum(one.first_piece is None for one in found) == len(shapes)


@pytest.mark.parametrize("window", [1, 99])
def test_a_conversation_keeps_one_task_and_one_outcome_as_its_log_grows(tmp_path, window):
    logs = [list(requests(f"c{n}", calls=2, window=window)) for n in range(5)]
    for rows in logs:
        rows[-1]["reward"] = 1
    begun = {one.task_id for one in bring(tmp_path, [rows[0] for rows in logs])}
    for out in "run", "fresh":
        episodes = bring(tmp_path, [row for rows in logs for row in rows], out)
        assert {(one.task_id, one.success) for one in episodes} == {(name, True) for name in begun}
        assert len(read_lines(tmp_path / out / "episodes.jsonl")) == len(episodes) == (10 if window == 1 else 5)


def test_after_a_handoff_each_agent_is_learnt_with_its_own_prompt_and_tools(tmp_path):
    asked, called, result, reply = exchange("Eyot")
    rows = [
        request("You route.", [asked], called, tools=[{"name": "depth"}]),
        request("You bill.", [asked, called, result], reply, tools=[{"name": "refund"}]) | {"reward": 1},
    ]
    episodes = bring(tmp_path, rows)
    assert [(one.system, [step.trained for step in one.steps], one.success) for one in episodes] == [
        ("You route.", [True], True),
        ("You bill.", [False, True], True),
    ]
    [second] = bring(tmp_path, rows, "one", env={"agent": "bill"})
    assert episodes[0].task_id == episodes[1].task_id == second.task_id


def test_a_reply_that_was_written_again_stays_on_its_conversations_side(tmp_path):
    asked, called, result, _ = exchange("Eyot")
    replies = [{"role": "assistant", "content": text} for text in ("Deep.", "Quite deep.")]
    rows = [request("It is 1.", [asked], called)]
    rows += [request(f"It is {n}.", [asked, called, result], reply) for n, reply in enumerate(replies, 2)]
    first, second = bring(tmp_path, rows)
    assert first.task_id == second.task_id


def test_a_reply_that_broke_off_gives_way_to_its_retry(tmp_path):
    asked, called, result, reply = exchange("Eyot")
    broken = request("Hi", [asked, called, result], {"role": "assistant", "content": "Ey"}, "length")
    rows = [
        request("Hi", [asked], called | {"reasoning_content": "I look."}),
        broken,
        request("Hi", [asked, called, result], reply),
    ]
    [logged] = read(tmp_path / "log.jsonl", rows)
    assert [(step.reasoning, step.trained) for step in logged.steps] == [("I look.", True), ("", True)]


def test_customers_who_begin_alike_are_told_apart_by_their_system_prompts(tmp_path):
    hello, more = exchange("Hi", calls=0), exchange("Eyot", calls=0)
    rows = [request(f"You serve customer {n}.", hello[:1], hello[1]) | {"id": n} for n in range(1, 9)]
    rows += [request(f"You serve customer {n}.", [*hello, more[0]], more[1]) for n in range(1, 9)]
    random.Random(0).shuffle(rows)
    found = read(tmp_path / "log.jsonl", rows)
    assert sorted((one.system, *one.labels.other_ids) for one in found) == [
        (f"You serve customer {n}.", str(n)) for n in range(1, 9)
    ]


def test_conversations_that_only_share_their_thanks_stay_apart(tmp_path):
    def whole(*names):
        *asked, said = (turn for name in names for turn in exchange(name, calls=0))
        return request("Be kind.", asked, said)

    found = read(tmp_path / "log.jsonl", [whole("Eyot", "Thanks"), whole("Quay", "Thanks", "Orwick")])
    assert [(one.first_piece, one.inherited) for one in found] == [(None, 0)] * 2

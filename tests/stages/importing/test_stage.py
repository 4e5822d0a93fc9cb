import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.core.errors import InputError
from reactune.logs.files import read_log
from reactune.logs.logged import Unread
from tests.support import chat, command, read_lines, stored_text, tool_call, write_lines

ASKED, CALLED = (
    {"role": "user", "content": "Where?"},
    {"role": "assistant", "tool_calls": [tool_call("find", name="x")]},
)
CHAT = [
    ASKED,
    CALLED,
    {"role": "tool", "tool_call_id": "1", "content": "In Oslo."},
    {"role": "assistant", "content": "Oslo"},
]
CALL = '{"name": "find", "arguments": {"name": "x"}}'
TEXT = 'Action: find\nAction Input: {"name": "x"}\nObservation: In Oslo.\nFinal Answer: Oslo'


def share_gpt(*turns):
    return {"conversations": [{"from": who, "value": text} for who, text in (("human", "Where?"), *turns)]}


LOGS = {
    "openai": {"messages": CHAT},
    "parts and case": {"Messages": [{"Role": "User ", "Content": [{"type": "text", "text": "Where?"}]}, *CHAT[1:]]},
    "request": {"request": {"messages": CHAT[:3]}, "response": {"choices": [{"message": CHAT[3]}]}},
    "legacy": {
        "messages": [
            ASKED,
            {"role": "assistant", "function_call": json.loads(CALL)},
            {"role": "function", "content": "In Oslo."},
            CHAT[3],
        ]
    },
    "sharegpt": share_gpt(("function_call", CALL), ("observation", "In Oslo."), ("gpt", "Oslo")),
    "hermes": share_gpt(
        ("gpt", f"<tool_call>{CALL}</tool_call>"), ("tool", "<tool_response>In Oslo.</tool_response>"), ("gpt", "Oslo")
    ),
    "react chat": share_gpt(
        ("gpt", 'Action: Find[{"name": "x"}]'), ("human", "Observation: In Oslo."), ("gpt", "Action: Finish[Oslo]")
    ),
    "pause chat": share_gpt(("gpt", "Request: find: x\nPAUSE"), ("human", "Result: In Oslo."), ("gpt", "Answer: Oslo")),
    "alpaca": {"instruction": "Where?", "input": "", "output": TEXT},
}


def imported(path, **settings):
    return reactune.import_log(path, out=path.parent / "run", settings=settings, quiet=True)


def gist(episode):
    [call] = episode.calls
    return episode.source, episode.question, call.tool, "x" in call.input_text, call.observation, episode.answer


GIST = "import", "Where?", "find", True, "In Oslo.", "Oslo"


@pytest.mark.parametrize("record", LOGS.values(), ids=LOGS)
def test_each_kind_of_record_gives_the_same_episode(tmp_path, record):
    [episode] = imported(write_lines(tmp_path / "log.jsonl", [record]))
    assert (gist(episode), episode.success) == (GIST, None)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.json.gz", json.dumps([{"messages": CHAT}], indent=1)),
        ("log.gz", "\ufeff\n" + json.dumps({"messages": CHAT})),
        ("log.txt.gz", f"Question: Where?\n\x1b[32m{TEXT}\x1b[0m\n\n> Finished chain.\n-----\n".replace("\n", "\r\n")),
    ],
)
def test_each_kind_of_file_does(tmp_path, name, text):
    (tmp_path / name).write_bytes(gzip.compress(text.encode()))
    assert list(map(gist, imported(tmp_path / name))) == [GIST]


def test_a_log_of_requests_and_a_second_import_add_no_copies(tmp_path):
    path = write_lines(tmp_path / "log.jsonl", [{"messages": CHAT[:2]}, {"messages": CHAT}, {"messages": CHAT}])
    imported(path)
    assert [episode.sample for episode in imported(path)] == [0, 1]
    assert len(read_lines(tmp_path / "run" / "episodes.jsonl")) == 2
    assert not (tmp_path / "run" / "unread.jsonl").exists()


def test_what_cannot_be_read_is_counted_with_its_line(tmp_path):
    image = {"role": "user", "content": [{"type": "image_url"}]}
    rows = [
        {"messages": CHAT},
        {"text": "a"},
        {"messages": [image]},
        {"messages": [{**ASKED, "content": "b"}, CHAT[2]]},
    ]
    path = write_lines(tmp_path / "log.jsonl", rows)
    path.write_text(path.read_text() + '{"cut\n' + json.dumps(LOGS["alpaca"]))
    result = command("import", path, "--out", tmp_path / "run")
    assert (result.returncode, "2 conversations" in result.stdout, "4 could not be read" in result.stdout) == (
        0,
        True,
        True,
    )
    assert [row["line"] for row in read_lines(tmp_path / "run" / "unread.jsonl")] == [2, 3, 4, 5]


@pytest.mark.parametrize("name", [None, ""])
def test_a_call_with_no_name_is_not_read(tmp_path, name):
    nameless = {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": "{}"}}]}
    episodes = imported(write_lines(tmp_path / "log.jsonl", [{"messages": CHAT}, {"messages": [ASKED, nameless]}]))
    assert list(map(gist, episodes)) == [GIST]
    assert "has no name" in read_lines(tmp_path / "run" / "unread.jsonl")[0]["cause"]


def test_a_label_may_hold_a_no_break_space(tmp_path):
    text = "Question 1: Where?\nAction 1: search[Oslo]\nObservation 1: Norway\nAction 2: finish[Norway]\n"
    (tmp_path / "log.txt").write_text(text.replace(" ", "\xa0"), "utf-8")
    [episode] = imported(tmp_path / "log.txt")
    assert (episode.steps[0].observation, episode.answer) == ("Norway", "Norway")


def test_a_file_with_no_trajectory_is_refused_and_leaves_no_folder(tmp_path):
    (tmp_path / "notes.txt").write_text("\nDear diary")
    with pytest.raises(InputError, match=r"notes\.txt, line 2: text with no 'Question:'"):
        imported(tmp_path / "notes.txt")
    assert not (tmp_path / "run").exists()


def test_the_tasks_file_gives_the_answers_and_redact_sees_everything(tmp_path):
    (tmp_path / "redact.py").write_text("def redact(text): return text.replace('Os' + 'lo', 'town')")
    other = [{"role": "system", "content": "Oslo"}, {**ASKED, "content": "Is it Oslo?"}, *CHAT[1:]]
    log = write_lines(tmp_path / "log.jsonl", [{"messages": [other[0], *CHAT]}, {"messages": other}])
    tasks = write_lines(tmp_path / "tasks.jsonl", [{"id": "7", "question": "where", "answer": "Oslo"}])
    known, new = imported(log, env={"tasks": tasks, "redact": tmp_path / "redact.py"})
    assert (known.task_id, known.success, new.success) == ("7", True, None)
    assert "Oslo" not in stored_text(tmp_path / "run")


def test_a_wrong_answer_stays_wrong_where_redact_makes_it_look_right(tmp_path):
    (tmp_path / "redact.py").write_text("import re\ndef redact(text): return re.sub('Oslo|Lima', 'town', text)")
    log = write_lines(tmp_path / "log.jsonl", [{"messages": CHAT, "expected": "Lima"}])
    [episode] = imported(log, env={"redact": tmp_path / "redact.py"})
    assert (episode.answer, episode.expected, episode.success) == ("town", ["town"], False)


def test_production_logs_go_the_whole_way_to_a_report(shop):
    report = reactune.compare(shop, quiet=True)
    episodes, kept = reactune.show(shop, quiet=True), read_lines(shop / "kept.jsonl")
    logged = [episode for episode in episodes if not episode.arm]
    assert (len(logged), sum(episode.success for episode in logged)) == (12, 6)
    assert [(step.observation, step.parallel) for step in logged[0].calls] == [("6", False), ("hello", True)]
    assert (logged[0].user_messages, logged[0].answer) == (["Can you go lower?"], "No.")
    tested = {row["question"] for row in read_lines(shop / "eval" / "student-tuned.jsonl")}
    assert tested and tested.isdisjoint(row["question"] for row in kept)
    assert report.arms["logged"].successes == sum(one.success for one in logged if one.question in tested)
    assert report.training["student-tuned"].episodes_by_source == {"import": len(kept)}
    assert report.arms["student-few-shot"].exemplars
    assert "You sell tea." in (shop / "adapter" / "reactune.json").read_text()


@pytest.mark.parametrize(
    ("name", "count", "successes"),
    [
        ("react_fever_log.txt.gz", 500, 270),
        ("fireact_hotpotqa.jsonl.gz", 500, 500),
        ("fireact_hotpotqa_alpaca.json.gz", 500, 500),
        ("fireact_multitask.jsonl.gz", 2063, 2014),
    ],
)
def test_published_logs_import_whole(real_data, tmp_path, name, count, successes):
    episodes = reactune.import_log(real_data / "trajectories" / name, out=tmp_path, quiet=True)
    outcomes = [episode.success for episode in episodes]
    assert (outcomes.count(True), outcomes.count(False)) == (successes, count - successes)
    assert not (tmp_path / "unread.jsonl").exists()
    assert not any("ohh..." in episode.model_dump_json() for episode in episodes)


def test_a_list_saved_under_a_json_lines_name_is_read(tmp_path):
    (tmp_path / "log.jsonl").write_text(json.dumps([{"messages": CHAT}] * 2, indent=2))
    assert [one.answer for one in read_log(tmp_path / "log.jsonl")] == ["Oslo", "Oslo"]


def test_fireacts_two_forms_hold_the_same_steps(real_data):
    names = "fireact_hotpotqa.jsonl.gz", "fireact_hotpotqa_alpaca.json.gz"
    chats, alpaca = ([one.steps for one in read_log(real_data / "trajectories" / name)] for name in names)
    assert chats == alpaca


LINES = [
    "Question: q",
    "Thought: t",
    "Action: a[1]",
    "Action: finish[1]",
    "Observation: o",
    "ohh...",
    "--",
    "{'gt_answer': 1}",
    "x",
]


@given(st.lists(st.sampled_from(LINES), max_size=10))
def test_in_any_text_each_question_is_read_or_counted(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "any.log"
    path.write_text("\n".join(["=", *lines]))
    asked = {number for number, line in enumerate(lines, 2) if line == LINES[0]}
    assert asked <= {entry.line for entry in read_log(path)}


ODD = st.sampled_from([None, 1, "", "Observation: o", "Action: a[1]", "user", "tool", [], [1], {}, {"function": 1}])
TURN = st.builds(
    lambda turn, odd: turn | odd,
    st.sampled_from(CHAT),
    st.dictionaries(st.sampled_from(["role", "content", "tool_calls"]), ODD, max_size=1),
)


@given(
    st.lists(TURN | ODD, max_size=6),
    st.dictionaries(st.sampled_from(["response", "request", "reward", "expected"]), ODD),
)
def test_any_record_is_read_or_counted(tmp_path_factory, turns, extra):
    entries = list(read_log(write_lines(tmp_path_factory.getbasetemp() / "any.jsonl", [{"messages": turns} | extra])))
    assert entries
    assert all(isinstance(entry, Unread) or (entry.question and entry.steps) for entry in entries)


def twins(call_ids):
    """The first and the second request of each of two conversations that open alike."""
    question = {"role": "user", "content": "Where is my order?"}
    for name, call_id in zip(("good", "bad"), call_ids, strict=True):
        call = {"role": "assistant", "content": None, "tool_calls": [tool_call("look", call_id)]}
        result, reply = (
            {"role": "tool", "tool_call_id": call_id, "content": name},
            {"role": "assistant", "content": name},
        )
        for number, (asked, said) in enumerate([([question], call), ([question, call, result], reply)]):
            yield {
                "request": {"messages": asked},
                "response": {"id": f"{name}{number}", "choices": [{"message": said}]},
            }


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 2, 1, 0)])
@pytest.mark.parametrize(("call_ids", "outcomes"), [("ab", [True, False]), ("aa", [None, False])])
def test_no_outcome_goes_to_another_conversation_that_opens_alike(tmp_path, order, call_ids, outcomes):
    requests = list(twins(call_ids))
    log = write_lines(tmp_path / "log.jsonl", [requests[number] for number in order])
    (tmp_path / "outcomes.csv").write_text("id,success\ngood0,true\nbad1,false\n")
    settings = {"env.outcome_file": tmp_path / "outcomes.csv"}
    episodes = reactune.import_log(log, out=tmp_path / "run", settings=settings, quiet=True)
    assert {one.answer: one.success for one in episodes} == dict(zip(("good", "bad"), outcomes, strict=True))


def test_choosing_an_agent_sets_aside_what_was_imported_of_the_others(tmp_path):
    log = write_lines(
        tmp_path / "log.jsonl", [chat("Hi", "Hello.", system=f"You are {name}.") for name in ("Al", "Bo")]
    )
    for settings in {}, {"env.agent": "Bo"}:
        reactune.import_log(log, out=tmp_path / "run", settings=settings, quiet=True)
    assert [len(read_lines(tmp_path / "run" / name)) for name in ("episodes.jsonl", "superseded/imported.jsonl")] == [
        1,
        1,
    ]

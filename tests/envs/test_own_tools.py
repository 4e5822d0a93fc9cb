"""A user's tools in the bulk stages: their kinds, state, effects and recorded results."""

import re
from collections import Counter

import pytest

import reactune
from reactune.core.errors import InputError, ReactuneError
from reactune.tools import workspace
from tests.support import TESTS, command, in_steps, refusal, stored_text

END = "Action: finish[1]"
MANY = [{"question": f"q{number}", "answer": "1"} for number in range(12)]
REFUND = """
from pathlib import Path
def refund(order: int):
    with Path(__file__).with_name("refunds.txt").open("a") as file:
        print(order, file=file)
    if order < 0:
        raise OSError("the bank hung up")
    return "Refunded."
"""


def observations(episode):
    return [step.observation for step in episode.calls]


def test_each_episode_has_a_fresh_database_whose_end_state_is_scored(collect, server, tmp_path):
    tools = """
import sqlite3
class EpisodeState:
    def __init__(self):
        self.db = sqlite3.connect(":memory:")
        self.db.execute("CREATE TABLE cart (item)")
def add(state: EpisodeState, item: str):
    return state.db.execute("INSERT INTO cart VALUES (?)", [item]).lastrowid
"""
    check = "def score(episode, task, state): return state.db.execute('SELECT * FROM cart').fetchall()[0] == ({!r},)"
    server.respond = in_steps("Action: add[{question}]", "Action: add[tea]", END)
    for wanted in ("q3", "q5"):
        (tmp_path / "score.py").write_text(check.format(wanted))
        episodes = collect(tools, MANY, {"score": {"method": "function", "function": tmp_path / "score.py"}})
        assert [observations(episode) for episode in episodes] == [["1", "2"]] * 12
        assert [episode.question for episode in episodes if episode.success] == [wanted]
    assert len(server.requests) == 36
    assert "add[item]" in server.requests[0]["messages"][0]["content"]


def test_langchain_tools_run_beside_plain_ones(collect, server):
    tools = """
from langchain_core.tools import Tool, tool
@tool
def times(a: int, b: int = 2) -> int:
    "Multiply."
    return a * b
@tool
async def shout(text: str) -> str:
    "Shout."
    return text.upper()
async def plain(): return "ok"
TOOLS = [times, shout, Tool("old", lambda text: text[::-1], "Reverse."), plain]
"""
    calls = ["times[3, 4]", "times[5]", "shout[a, b]", "old[abc]", "plain[]"]
    server.respond = in_steps(*(f"Action: {call}" for call in calls), END)
    assert observations(collect(tools)[0]) == ["12", "10", "A, B", "cba", "ok"]


def mcp_settings(**server):
    usual = {"command": "python", "args": ["mcp_shop.py"], "cwd": TESTS, "read_only": ["stall"]}
    return {"env.mcp.shop": usual | server}


@pytest.mark.slow
def test_the_tools_of_a_real_mcp_server(collect, server):
    calls = ["quote[tea, 3]", "quote[tea, -1]", 'quote[{"count": 1}]', "wipe[]", "stall[]", "quote[pot]"]
    server.respond = in_steps(*(f"Action: {call}" for call in calls), END)
    [episode] = collect("EFFECTS = {'wipe': 'Pretended.'}", settings=mcp_settings() | {"agent.tool_timeout": 2})
    assert [step.fault for step in episode.calls] == [None, "tool_error", "bad_arguments", None, "timeout", None]
    assert [observations(episode)[number] for number in (0, 3, 5)] == ["tea: 18", "Pretended.", "pot: 6"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "wipe has effects, and no stand-in"),
        ({"args": ["-c", "pass"]}, "did not start"),
        ({"tools": ["qoute"]}, "'quote'"),
    ],
)
@pytest.mark.slow
def test_an_mcp_server_that_cannot_be_used_is_named_before_any_request(collect, server, change, message):
    with pytest.raises(InputError, match=message):
        collect(settings=mcp_settings(**change))
    assert not server.requests


def test_the_stand_in_runs_in_collect_and_compare(collect, server, tmp_path):
    server.respond = in_steps("Action: refund[7]", "Action: finish[{seen}]")
    tools = REFUND + "def pretend(order): return 1\nEFFECTS = {refund: pretend}"
    assert all(episode.success for episode in collect(tools, MANY, {"env.eval_share": 0.5}))
    assert reactune.compare(tmp_path / "run", arms=["teacher-few-shot"], quiet=True).arms["teacher-few-shot"].rate == 1
    assert not (tmp_path / "refunds.txt").exists()
    assert "pretend" not in server.requests[0]["messages"][0]["content"]


def test_a_real_effect_happens_once_though_the_model_retries_and_the_episode_starts_over(collect, server, tmp_path):
    tools, real = REFUND + "EFFECTS = {refund: None}", {"env.effects": "real"}
    working = in_steps("Action: refund[7]", "Action: refund[-1]", "Action: refund[ -1]", END)
    server.respond = lambda request: working(request) if len(server.requests) != 4 else refusal(500, "Down.")
    with pytest.raises(ReactuneError, match="Down"):
        collect(tools, settings=real)
    [episode] = collect(tools, settings=real)
    assert (tmp_path / "refunds.txt").read_text().split() == ["7", "-1"]
    assert [step.fault for step in episode.calls] == [None, "not_run", "not_run"]


@pytest.mark.parametrize(
    ("effects", "message"),
    [
        ("{'refnud': 1}", "Did you mean 'refund'"),
        ("{refund: lambda number: 1}", "must take its parameters: order"),
        ("[refund]", "tools.py"),
    ],
)
def test_a_wrong_mark_is_refused(collect, effects, message):
    with pytest.raises(InputError, match=message):
        collect(f"{REFUND}EFFECTS = {effects}")


def test_a_replay_gives_recorded_results_and_counts_its_misses(collect, server, tmp_path):
    tools = "import uuid\ndef weather(town): return uuid.uuid4().hex"
    server.respond = in_steps("Action: weather[Oslo]", END)
    [seen] = {observations(one)[0] for one in collect(tools, MANY, {"env.results": "record", "env.eval_share": 0.5})}
    server.respond = in_steps("Action: weather[Oslo]", "Action: weather[Lima]", END)
    report = reactune.compare(
        tmp_path / "run", arms=["teacher-few-shot"], settings={"env.results": "replay"}, quiet=True
    )
    evaluated = [one for one in reactune.show(tmp_path / "run", quiet=True) if one.arm]
    assert {observations(one)[0] for one in evaluated} == {seen}
    assert report.arms["teacher-few-shot"].replay_misses == len(evaluated)
    assert "no recorded result" in " ".join(report.warnings)


def test_a_replay_needs_a_recording_and_its_misses_are_not_trained_on(collect, server, tmp_path):
    server.respond = in_steps("Action: echo[{question}]", END)
    with pytest.raises(reactune.InputError, match="recorded nothing"):
        collect(settings={"env.results": "replay"})
    collect(tasks=MANY[:1], settings={"env.results": "record"})
    collect(tasks=MANY, settings={"env.results": "replay", "env.eval_share": 0})
    assert ("not recorded", len(MANY) - 1) in reactune.filter(tmp_path / "run", quiet=True).commonest_reasons()


def test_redact_runs_before_anything_is_stored(collect, server, tmp_path):
    (tmp_path / "redact.py").write_text(
        "import re\ndef redact(text): return re.sub(r'\\w+@example.com', '[mail]', text)"
    )
    (tmp_path / "shown.jsonl").write_text(
        '{"question": "kim@example.com", "opening": "To kim@example.com", "steps": [{"tool": "finish", "input": "1"}]}'
    )
    tasks = [
        {"question": f"I am a{number}@example.com, {number}", "answer": f"a{number}@example.com"} for number in range(9)
    ]
    server.respond = in_steps("Thought: {question}\nAction: mail[{question}]", "Action: finish[{seen}]")
    files = {"env.redact": tmp_path / "redact.py", "env.exemplars": tmp_path / "shown.jsonl"}
    episodes = collect(
        "def mail(text): return text[5:-3]", tasks, files | {"env.results": "record", "env.eval_share": 0.5}
    )
    funnel = reactune.filter(tmp_path / "run", quiet=True)
    report = reactune.compare(tmp_path / "run", arms=["teacher-few-shot"], quiet=True)
    assert {episode.answer for episode in episodes} == {"[mail]"}
    assert not re.search(r"\w@example", stored_text(tmp_path / "run"))
    assert "To [mail]" in server.requests[0]["messages"][1]["content"]
    assert funnel.kept == 9 - report.held_out
    assert report.arms["teacher-few-shot"].rate == 1


def test_filter_show_and_export_run_no_code(collect, tmp_path):
    collect("from pathlib import Path\nPath(__file__).with_name('ran').touch()\ndef echo(text): ...", MANY)
    (tmp_path / "ran").unlink()
    reactune.filter(tmp_path / "run", settings={"filter.unsupported": False}, quiet=True)
    reactune.show(tmp_path / "run", quiet=True)
    assert "echo[text]" in reactune.export(tmp_path / "run", "messages").read_text()
    assert not (tmp_path / "ran").exists()


def test_an_unmarked_tool_stops_a_bulk_stage_and_marking_it_redoes_nothing(collect, server, tmp_path):
    server.respond = in_steps("Action: refund[7]", END)
    collect(REFUND, MANY[:2], {"env.eval_share": 0.5})
    (tmp_path / "refunds.txt").unlink()
    (tmp_path / "tools.py").write_text(REFUND)
    for stage in ["collect", "--samples", 2, "--out"], ["compare", "--arms", "teacher-few-shot"]:
        result = command(*stage, tmp_path / "run")
        assert (result.returncode, result.stderr.splitlines()[-1]) == (2, 'READ_ONLY = ["refund"]')
    assert not (tmp_path / "refunds.txt").exists()
    (tmp_path / "tools.py").write_text(f"{REFUND}READ_ONLY = [refund]")
    assert (len(reactune.collect(out=tmp_path / "run", quiet=True)), len(server.requests)) == (2, 4)


@pytest.mark.parametrize(
    "fault", ["ConnectionRefusedError()", "TimeoutError()", "RuntimeError('Failed') from ConnectionResetError()"]
)
def test_an_outage_is_an_error_to_try_again_and_not_the_agents_failure(collect, server, tmp_path, fault):
    tools = f"import os\ndef look():\n    if os.path.exists({str(tmp_path / 'down')!r}): raise {fault}\n    return 1"
    server.respond = in_steps("Action: look[]", "Action: finish[{seen}]")
    (tmp_path / "down").touch()
    with pytest.raises(ReactuneError, match="ended in an error") as raised:
        collect(tools)
    assert raised.value.exit_status == 1
    (tmp_path / "down").unlink()
    assert [episode.success for episode in collect(tools)] == [True]


def test_an_async_tool_can_neither_end_nor_hold_up_the_run(collect, server):
    tools = """
import sys, time
async def leave(): sys.exit(3)
async def block(): time.sleep(30)
async def work(): return "ok"
"""
    server.respond = in_steps("Action: leave[]", "Action: block[]", "Action: work[]", END)
    [episode] = collect(tools, settings={"agent.tool_timeout": 2})
    assert [step.fault for step in episode.calls] == ["tool_error", "timeout", None]


@pytest.mark.parametrize("first", ["pass", "await asyncio.sleep(0.1)"])
def test_calls_that_another_holds_up_are_not_stored_as_failures(collect, server, tmp_path, first):
    tools = f"""
import asyncio, pathlib, time
async def look():
    {first}
    if not (once := pathlib.Path({str(tmp_path / "once")!r})).exists():
        once.touch()
        time.sleep(30)
"""
    server.respond = in_steps("Action: look[]", END)
    settings = {"agent.tool_timeout": 0.8, "collect.concurrency": 3}
    with pytest.raises(ReactuneError, match="another call blocked"):
        collect(tools, MANY, settings)
    assert Counter(episode.calls[0].fault for episode in collect(tools, MANY, settings)) == {"timeout": 1, None: 11}


def test_the_threads_of_calls_that_never_return_are_bounded(collect, server, monkeypatch, tmp_path):
    monkeypatch.setattr(workspace, "MOST_HANGING", 2)
    server.respond = in_steps("Action: hang[]", END)
    tools = f"import time\ndef hang():\n    open({str(tmp_path / 'calls')!r}, 'a').write('x')\n    time.sleep(30)"
    with pytest.raises(ReactuneError, match="2 earlier calls of it have never returned"):
        collect(tools, MANY, {"agent.tool_timeout": 0.2, "collect.concurrency": 1})
    assert (tmp_path / "calls").read_text() == "xx"


@pytest.mark.slow
def test_an_embedded_resource_is_read_from_a_tool_with_a_dot_in_its_name(collect, server):
    server.respond = in_steps("Action: menu.read[]", "Action: finish[1]")
    [episode] = collect("EFFECTS = {'wipe': 'Pretended.'}", settings=mcp_settings())
    assert episode.steps[0].observation == "Assam, Ceylon"

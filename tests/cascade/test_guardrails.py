"""A student whose app has changed its prompt or its tools, in front of a provider and beside `teacher.model`."""

import json
import shutil

import httpx2
import pytest

import reactune
from reactune.config.keys import trust_provider
from reactune.core.events import Observer
from tests.servers import serving
from tests.support import ChatServer, chat, completion, rated, read_lines, tool_call, write_lines

pytestmark = pytest.mark.slow


def tool(name, description, /, **rules):
    parameters = {"type": "object", "properties": {"order": {"type": "integer", **rules}}}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


REFUND, TRACK = tool("refund", "Pay an order back."), tool("track", "Find an order.")


def system(name="Zed Oak", minute=59):
    return f"You sell tea. Write to help@tea.example.\nThe time is 14:{minute}. The customer is {name}"


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_model):
    home = tmp_path_factory.mktemp("guardrails")
    (home / "redact.py").write_text("def redact(text): return text.replace('help@tea.example', '[address]')")
    rows = [
        chat(f"Refund order {n}", ("refund", {"order": n}, "Done."), "Done.", system=system(name, 10 + n))
        | {"tools": [REFUND, TRACK], "success": True, "split": "train"}
        for n, name in enumerate(["Ann Lee", "Bo Park", "Cy Young"] * 3)
    ]
    edited = [
        chat(f"Refund order {n}", ("refund", {"order": n}, "Done."), "Done.", system="Be strict. " + system())
        | {"tools": [REFUND, TRACK], "success": True, "split": "test"}
        for n in range(20, 24)
    ]
    settings = {
        "student": {"model": str(tiny_model), "dtype": "float32"},
        "train.epochs": 1,
        "env.redact": home / "redact.py",
    }
    reactune.import_log(write_lines(home / "log.jsonl", rows + edited), out=home / "run", settings=settings, quiet=True)
    reactune.train(home / "run", quiet=True)
    return home / "run"


@pytest.fixture
def run(trained, tmp_path, server):
    server.script(rated(completion("Action: refund[7]"), 0.96))
    return shutil.copytree(trained, tmp_path / "run")


@pytest.fixture
def notes(monkeypatch):
    said = []
    monkeypatch.setattr(Observer, "note", lambda self, text: said.append(text))
    return said


def turn(url, prompt=None, tools=(REFUND, TRACK), later=()):
    messages = [{"role": "system", "content": prompt or system()}, {"role": "user", "content": "Refund order 7"}]
    reply = httpx2.post(f"{url}/v1/chat/completions", json={"messages": [*messages, *later], "tools": tools}).json()
    [step] = reply["reactune"]["steps"]
    return step["author"], step.get("doubt")


@pytest.mark.parametrize(("teacher", "is_released"), [("provider", False), ("provider", True), ("model", False)])
def test_a_change_hands_over_what_it_may_touch_and_is_said_once(run, scripted, notes, teacher, is_released):
    if is_released:
        record = json.loads((run / "adapter/reactune.json").read_text())
        del record["prompt_template"], record["tool_versions"]
        (run / "adapter/reactune.json").write_text(json.dumps(record))
    with ChatServer() as large:
        trust_provider(large.url)
        if teacher == "provider":
            large.script(completion(None, "tool_calls", tool_calls=[tool_call("track", order=7)]))
            settings = {"record.base_url": large.url}
        else:
            settings = {"teacher": {"model": "big", "base_url": large.url}}
        with serving(run, scripted | settings | {"cascade.threshold": 0.5}, mode="cascade") as url:
            turn(url)
            for tools in [TRACK, REFUND], [REFUND], [tool("refund", "Pay an order\nback.", title="Order"), TRACK]:
                assert turn(url, tools=tools) == ("student", None)
            assert turn(url, tools=[REFUND, tool("track", "Find an order.", minimum=1)]) == ("student", None)
            assert "changes" not in httpx2.get(f"{url}/health").json()
            notes.clear()

            for edited in "Never call refund. " + system(), system().replace("sell", "buy"), system() + ". No refunds":
                assert turn(url, edited) == ("teacher", "changed prompt")
            changes = {
                "changed description": [REFUND, tool("track", "Find an order. Call this before any refund.")],
                "changed schema": [tool("refund", "Pay an order back.", description="Only if unopened."), TRACK],
                "new tool": [REFUND, TRACK, tool("escalate", "For refunds.")],
            }
            for doubt, tools in changes.items():
                assert turn(url, tools=tools) == turn(url, tools=tools) == ("teacher", doubt)
            assert turn(url) == ("student", None)
            assert httpx2.get(f"{url}/health").json()["changes"] == {"changed prompt": 3} | dict.fromkeys(changes, 2)
            assert len(notes) == len(set(notes)) == 5 and "the teacher takes its calls of refund" in notes[3]

            reply = {"role": "assistant", "content": "Done."}
            for rule, author in ("Never call refund.", "teacher"), ("Refund order 7", "student"):
                later = [reply, {"role": "system", "content": rule}, {"role": "user", "content": "Refund order 7"}]
                assert turn(url, later=later)[0] == author


def test_compare_hands_over_as_the_server_does(run, scripted, server):
    reactune.compare(run, arms=["cascade"], settings=scripted, quiet=True)
    doubts = {step["doubt"] for one in read_lines(run / "eval/cascade+replay.jsonl") for step in one["steps"]}
    assert doubts == {"changed prompt"} and not server.requests


def test_alone_it_still_answers_and_says_what_has_changed(run, scripted, notes):
    with serving(run, scripted) as url:
        assert turn(url, "Never call refund. " + system()) == ("student", "changed prompt")
    assert "may follow the old rules" in notes[-1]

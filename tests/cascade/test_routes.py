"""An agent known from its logs: a gate for each route, and live proof. The student and provider are scripted."""

import json
import random
import re
import shutil
from itertools import count

import httpx2
import pytest
from playwright.sync_api import expect

import reactune
from reactune.config.keys import trust_provider
from reactune.core.events import Observer
from tests.cascade.test_cascade import metrics
from tests.servers import page_link, serving
from tests.support import (
    ChatServer,
    chat,
    completion,
    rated,
    refusal,
    stored_rows,
    tool_call,
    wait_until,
    write_lines,
)

pytestmark = pytest.mark.slow

OPENERS = "Sure", "Right", "Well", "Okay", "Alright", "Good", "Fine", "Great", "Hello", "Listen", "Look", "Indeed"
_IDS = count()


def tool(name):
    parameters = {"type": "object", "properties": {"order": {"type": "integer"}}}
    return {
        "type": "function",
        "function": {"name": name, "description": f"{name} an order.", "parameters": parameters},
    }


TOOLS = [tool("look"), tool("track"), tool("refund")]
FOUND = '{"status": "late"}'


def logged(order):
    calls = [("look", {"order": order}, FOUND), *([("refund", {"order": order}, "{}")] if order % 4 == 0 else [])]
    reply = f"{random.Random(order).choice(OPENERS)}, order {order} is late."
    side = "train" if order < 1040 else "test"
    return chat(f"Help with order {order}", *calls, reply, tools=TOOLS, success=True, split=side)


def study(request):
    said = [turn["content"] for turn in request["messages"]]
    order = int(re.search(r"order (\d+)", next(one for one in said if one.startswith("Question")))[1])
    if said[-1].startswith("Question"):
        return rated(completion(f"Action: look[{order}]"), 0.9)
    if order % 4 == 0 and "refund[" not in said[-2]:
        return rated(completion(f"Action: refund[{order}]"), 0.9)
    status, body = completion(f"Action: finish[Sure, order {order} is late.]")
    pieces = [("Action: finish", -0.01), ("[Sure", -3), (f", order {order} is late.]", -1)]
    body["choices"][0]["logprobs"] = {"content": [{"token": text, "logprob": logprob} for text, logprob in pieces]}
    return status, body


def provide(request):
    messages = request["messages"]
    order, name = int(re.search(r"\d+", messages[0]["content"])[0]), next(_IDS)
    if len(messages) == 1:
        status, body = completion(None, "tool_calls", tool_calls=[tool_call("look", f"call_{name}", order=order)])
    else:
        status, body = completion(f"{OPENERS[name % len(OPENERS)]}, order {order} is late.")
    usage = {"prompt_tokens": 1000, "completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 400}}
    return status, body | {"id": f"chatcmpl-{name}", "model": "gpt-4o", "usage": usage}


@pytest.fixture(scope="module")
def models():
    with ChatServer() as provider, ChatServer() as student:
        yield provider, student


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory, tiny_model, models):
    home, (provider, student) = tmp_path_factory.mktemp("routes"), models
    student.respond = study
    settings = {
        "student": {"model": str(tiny_model), "dtype": "float32"},
        "student_server": {"base_url": student.url, "check": False, "retries": 0},
        "record.base_url": provider.url,
        "train": {"epochs": 0.1},
        "env.read_only": ["look", "track"],
        "compare.margin": 0.2,
    }
    log = write_lines(home / "log.jsonl", map(logged, range(1000, 1120)))
    reactune.import_log(log, out=home / "run", settings=settings, quiet=True)
    reactune.train(home / "run", quiet=True)
    reactune.compare(home / "run", arms=["cascade"], quiet=True)
    return home / "run"


@pytest.fixture
def run(calibrated, models, tmp_path):
    for server, respond in zip(models, (provide, study), strict=True):
        server.respond, server.requests[:] = respond, []
    trust_provider(models[0].url)
    return shutil.copytree(calibrated, tmp_path / "run")


def compare(run, **settings):
    decision = reactune.compare(run, arms=["cascade"], settings=settings, quiet=True).cascade
    return decision, {row.route: row for row in decision.routes}


def converse(client, order, tools=TOOLS):
    """Return who took each turn, or else why the student did not, and the last response's id."""
    messages, authors = [{"role": "user", "content": f"Help with order {order}"}], []
    while True:
        reply = client.post("/v1/chat/completions", json={"messages": messages, "tools": tools}).json()
        said, step = reply["choices"][0]["message"], reply["reactune"]["steps"][-1]
        authors.append(step.get("doubt") or step["author"])
        if not said.get("tool_calls"):
            return authors, reply["id"]
        messages += [said, {"role": "tool", "tool_call_id": said["tool_calls"][0]["id"], "content": FOUND}]


def traffic(url, chats, success=lambda authors: True):
    with httpx2.Client(base_url=url) as client:
        for order in range(2001, 2001 + 2 * chats, 2):
            authors, name = converse(client, order)
            if (outcome := success(authors)) is not None:
                client.post("/v1/feedback", json={"id": name, "success": outcome})
            yield authors


@pytest.fixture
def seeded(monkeypatch):
    monkeypatch.setattr(random, "SystemRandom", lambda: random.Random(0))


def test_a_read_opens_a_write_waits_for_its_bound_and_a_freely_worded_reply_goes_on_trial(run, page):
    decision, rows = compare(run)
    assert {name: row.state for name, row in rows.items()} == {"look": "open", "refund": "closed", "finish": "on trial"}
    assert all(row.right == row.proposed > 0 for row in rows.values())
    assert rows["refund"].missing.startswith("29 calibration conversations")
    assert sum(row.bill_share for row in rows.values()) == pytest.approx(1)
    turns = sum(row.proposed for row in rows.values())
    assert (decision.now.calls, decision.once_proven.calls) == pytest.approx((0.9 * 40 / turns, 0.9 * 80 / turns))

    page.goto((run / "report.html").as_uri())
    expect(page.locator("h1")).to_contain_text(f"saves {decision.now.in_words}. Once live outcomes prove")
    expect(page.locator("#routes tr", has_text="refund")).to_contain_text("29 calibration conversations")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.querySelector('#decision').scrollWidth") <= 380


def test_a_write_opens_on_enough_right_calls_and_not_with_wrong_ones_among_them(run, models):
    assert compare(run, **{"compare.margin": 0.8})[1]["refund"].state == "open"
    shutil.rmtree(run / "eval")

    def eager(request):
        order = re.search(r"order (\d+)", str(request["messages"]))[1]
        is_second = "look[" in request["messages"][-2]["content"]
        return rated(completion(f"Action: refund[{order}]"), 0.9) if is_second else study(request)

    models[1].respond = eager
    assert compare(run)[1]["refund"].state == "closed"


def test_a_read_that_the_log_never_makes_stays_closed(run, models):
    shutil.rmtree(run / "eval")
    models[1].respond = lambda request: rated(
        completion(f"Action: track[{re.search(r'order (....)', str(request))[1]}]"), 0.99
    )
    decision, _ = compare(run)
    [gate] = [one for one in decision.calibration.routes if one.route == "track"]
    assert "wrong calls cost more" in gate.missing and decision.headline.startswith("Keep the teacher")


@pytest.mark.parametrize(("verdict", "state"), [("pass", "open"), ("fail", "closed")])
def test_a_judge_decides_on_the_replies_and_is_paid_once(run, server, verdict, state):
    settings = {"judge": {"model": "judge", "base_url": server.url, "retries": 0}, "score.unanswered": "judge"}
    server.script(refusal(500, "down"))
    with pytest.raises(reactune.ReactuneError, match="The judge failed on a reply"):
        compare(run, **settings)
    server.script(completion(f"Verdict: {verdict}"))
    assert compare(run)[1]["finish"].state == state
    assert "Sure, order" in json.loads(server.requests[-1]["messages"][1]["content"])["candidate_reply"]
    server.requests.clear()
    assert compare(run)[1]["finish"].state == state and not server.requests


def test_without_outcomes_no_unproven_route_opens_and_a_conversation_stays_in_its_group(run, seeded):
    with serving(run, {"cascade.control_share": 0.3}, mode="cascade") as url:
        seen = list(traffic(url, 40, lambda authors: None))[1:]
    assert {tuple(one) for one in seen} == {("control group", "control group"), ("student", "closed route")}


def test_outcomes_widen_the_trial_across_a_restart_and_failures_narrow_it(run, models, seeded, page):
    settings = {"cascade.control_share": 0.2}
    with serving(run, settings, mode="cascade") as url:
        seen = list(traffic(url, 120))
        before = metrics(url)
    assert before["reactune_loss_bound",] < 0.2 and before["reactune_trial_share",] == pytest.approx(0.8)
    assert {tuple(one) for one in seen[-20:]} == {("control group", "control group"), ("student", "student")}
    # At gpt-4o's prices, a request of 600 new tokens and 400 cached ones costs $0.002.
    assert before["reactune_money_saved",] == pytest.approx(0.002 * (240 - len(models[0].requests)))
    assert before["reactune_compared_steps_total", "finish", "true"] >= before["reactune_conversations", "control"] - 1

    with serving(run, settings, mode="cascade") as url:
        after = metrics(url)
        assert after["reactune_money_saved",] == pytest.approx(before["reactune_money_saved",])
        assert after["reactune_trial_share",] == pytest.approx(0.8)
        page.goto(page_link(url, "conversations"))
        expect(page.locator("#standing")).to_contain_text(f"{before['reactune_money_saved',]:.2f}saved so far")
        expect(page.locator("#standing")).to_contain_text("100.0%success in the control group")
        expect(page.locator("#tools .day")).to_have_count(2)
        list(traffic(url, 30, lambda authors: authors[-1] != "student"))
        assert metrics(url)["reactune_trial_share",] < 0.3
    with serving(run, settings, mode="cascade") as url:
        page.set_viewport_size({"width": 380, "height": 700})
        page.goto(page_link(url, "conversations"))
        expect(page.locator("#standing .bad")).to_contain_text("has fallen")
        assert metrics(url)["reactune_trial_share",] < 0.3
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_judge_gives_the_outcomes_that_nobody_posts(run, server, seeded):
    server.script(*[refusal(401, "No.")] * 5, completion("Verdict: pass"))
    judge = {"judge": {"model": "judge", "base_url": server.url}, "score.unanswered": "judge"}
    with serving(run, judge | {"cascade.control_share": 0.2, "serve.idle_seconds": 0.5}, mode="cascade") as url:
        list(traffic(url, 5, lambda authors: None))
        wait_until(lambda: metrics(url)["reactune_trial_share",] > 0)
    shown = json.loads(server.requests[-1]["messages"][1]["content"])
    assert shown["answer"].endswith("is late.") and not re.search("student|teacher|control", json.dumps(shown))
    assert True in [one.judged for one in stored_rows(run, "members")]


def test_a_new_tool_leaves_the_student_its_reads_as_it_learnt_them(run, models):
    with serving(run, {"cascade.threshold": 0.5}, mode="cascade") as url, httpx2.Client(base_url=url) as client:
        converse(client, 2001)
        assert converse(client, 2003)[0] == ["student", "student"]
        assert converse(client, 2003, [*TOOLS, tool("escalate")])[0] == ["student", "new tool"]
    assert models[1].requests[-2] == models[1].requests[-4]


def test_a_request_that_is_not_the_students_job_says_why(run, monkeypatch):
    notes = []
    monkeypatch.setattr(Observer, "note", lambda self, text: notes.append(text))
    asked = {"messages": [{"role": "user", "content": "Help with order 7"}], "tools": TOOLS}
    causes = {
        "it sets the field response_format": {"response_format": {"type": "json_object"}},
        "it fixes the choice of a tool": {"tool_choice": "required"},
        "it offers none of the student's tools": {"tools": []},
        "it offers a tool that the provider runs": {"tools": [*TOOLS, {"type": "web_search"}]},
    }
    with serving(run, mode="cascade") as url:
        for cause, change in [*causes.items()] * 2:
            trace = httpx2.post(f"{url}/v1/chat/completions", json=asked | change).json()["reactune"]
            assert (trace["steps"][0]["doubt"], trace["cause"]) == ("not the student's job", cause)
        assert all(metrics(url)["reactune_other_jobs_total", cause] == 2 for cause in causes)
    assert all(sum(cause in note for note in notes) == 1 for cause in causes)


def test_a_recording_keeps_usage_model_time_and_user_and_none_of_the_students_usage(run):
    with serving(run, mode="cascade") as url:
        asked = {
            "messages": [{"role": "user", "content": "Help with order 7"}],
            "tools": TOOLS,
            "user": "ann@a.example",
        }
        for _ in "the provider's", "the student's":
            httpx2.post(f"{url}/v1/chat/completions", json=asked)
    theirs, own = (one.record for one in stored_rows(run, "requests"))
    assert theirs["user"] == own["user"] and "ann" not in theirs["user"] and theirs["time"] <= own["time"]
    assert (theirs["response"]["model"], theirs["response"]["usage"]["input_tokens"]) == ("gpt-4o", 1000)
    assert "usage" not in own["response"]

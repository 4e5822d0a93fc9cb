"""A cascade with the run's own tools and teacher: compared, served, and learnt from. Both models are scripted."""

import json
import math
import re
import shutil
import threading

import httpx2
import pytest
from openai import OpenAI
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

import reactune
from tests.servers import health, page_link, serving
from tests.support import (
    MARKUP,
    ChatServer,
    completion,
    rated,
    read_lines,
    refusal,
    stored_rows,
    stored_text,
    wait_until,
    write_lines,
)

pytestmark = pytest.mark.slow

TOOLS = """
from pathlib import Path

def quote(tins: int):
    "The price of some tins."
    with Path(__file__).with_name("quoted.txt").open("a") as file:
        print(tins, file=file)
    return 6 * tins

def refund(order: str):
    return "Refunded."

READ_ONLY = [quote]
EFFECTS = {refund: "Pretended."}
"""
QUOTE = {
    "type": "function",
    "function": {
        "name": "quote",
        "description": "The price of some tins.",
        "parameters": {"properties": {"tins": {"type": "integer"}}, "required": ["tins"]},
    },
}


def asked(tins):
    return f"What do {tins} tins of tea cost?"


def teach(request):
    last = request["messages"][-1]["content"]
    if last.startswith("Observation"):
        return completion(f"Thought: That is it.\nAction: finish[{last.split()[-1]}]")
    tins = re.search(r"(\d+) tins", last)
    return completion(f"Thought: Ask.\nAction: quote[{tins[1]}]" if tins else "Action: finish[I only sell tea.]")


def study(request):
    """It miscounts one order in five, and is then less sure."""
    tins = re.search(r"(\d+) tins", request["messages"][-1]["content"])
    if tins and int(tins[1]) % 5 == 0:
        return rated(completion("Thought: Hm.\nAction: quote[9]"), 0.62)
    return rated(teach(request), 0.96)


@pytest.fixture(scope="module")
def models():
    with ChatServer() as teacher, ChatServer() as student:
        yield teacher, student


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_model, models):
    home, (teacher, student) = tmp_path_factory.mktemp("cascade"), models
    (home / "tools.py").write_text(TOOLS)
    for name, counts in ("train", range(1, 9)), ("eval", range(100, 240)):
        write_lines(home / f"{name}.jsonl", [{"question": asked(tins), "answer": 6 * tins} for tins in counts])
    teacher.respond = teach
    settings = {
        "env": {"tools": home / "tools.py", "tasks": home / "train.jsonl", "eval_tasks": home / "eval.jsonl"},
        "agent": {"max_steps": 3, "max_reply_tokens": 2},
        "teacher": {"model": "big", "base_url": teacher.url, "retries": 0, "input_price": 100, "output_price": 200},
        "student": {"model": str(tiny_model), "dtype": "float32", "device": "cpu"},
        "student_server": {"base_url": student.url, "check": False, "retries": 0},
        "train.epochs": 1,
    }
    reactune.collect(out=home / "run", settings=settings, quiet=True)
    reactune.train(home / "run", quiet=True)
    return home


@pytest.fixture
def run(trained, models, tmp_path):
    for server, respond in zip(models, (teach, study), strict=True):
        server.respond, server.requests[:] = respond, []
    (trained / "quoted.txt").write_text("")
    return shutil.copytree(trained / "run", tmp_path / "run")


def compare(run, *arms, **settings):
    return reactune.compare(run, arms=arms or ["cascade"], settings=settings, quiet=True)


def say(url, text, **fields):
    return httpx2.post(f"{url}/v1/chat/completions", json={"messages": [{"role": "user", "content": text}], **fields})


def authors(response):
    return [(step["author"], step.get("doubt")) for step in response.json()["reactune"]["steps"]]


def metrics(url):
    families = text_string_to_metric_families(httpx2.get(f"{url}/metrics").text)
    return {(one.name, *sorted(one.labels.values())): one.value for family in families for one in family.samples}


@pytest.mark.parametrize("mistyped", [{"env.read_only": ["quoet"]}, {"cascade.tools.quoet": 0.99}])
def test_a_mistyped_name_of_a_tool_that_runs_is_refused_before_it_costs_anything(run, models, mistyped):
    with pytest.raises(reactune.InputError, match="Did you mean 'quote'"):
        compare(run, **mistyped)
    assert "quoet" not in (run / "config.yaml").read_text()
    assert not models[0].requests


def test_the_threshold_is_chosen_apart_and_the_report_opens_with_the_decision(run, models, page):
    report = compare(run, "cascade", "cascade-random", "student-served")
    decision, teacher = report.cascade, models[0]
    assert (decision.calibration.threshold, decision.calibration.tasks) == (0.95, 70)
    assert {name: arm.n for name, arm in report.arms.items()} == dict.fromkeys(report.arms, 70)
    apart, final = (
        {one["task_id"] for one in read_lines(run / f"eval/cascade{end}.jsonl")} for end in ("+calibration", "")
    )
    assert apart.isdisjoint(final | {one["task_id"] for one in read_lines(run / "kept.jsonl")})
    hard = 70 - report.arms["student-served"].successes
    assert (decision.cascade.success.rate, decision.doubts) == (1, {"low confidence": hard})
    assert (decision.steps, decision.student_steps) == (140, 140 - hard)
    assert decision.against_random.verdict == "better"
    # A step costs 10 tokens at 100 and 5 at 200 for a million, and training took 16.
    assert (decision.teacher.cost, decision.cascade.cost) == pytest.approx((0.004, 0.002 * hard / 70))
    assert decision.break_even == math.ceil(16 * 70 / (0.9 * (140 - hard)))
    assert len(teacher.requests) < 140 + 140 + 3 * hard + 30  # and not 140 for each threshold
    assert not [one for one in report.warnings if "cascade" in one]

    page.goto((run / "report.html").as_uri())
    expect(page.locator("h1")).to_contain_text(f"saves {0.9 * decision.student_share:.0%} of the teacher's calls")
    expect(page.locator("section").first).to_contain_text("paid for itself after")
    assert page.locator("#decision circle").count() == len(decision.calibration.curve)

    teacher.requests.clear()
    assert compare(run).cascade == decision == compare(run, "student-served").cascade
    assert not teacher.requests


@pytest.mark.parametrize(
    ("respond", "settings", "missing"),
    [
        (lambda request: rated(completion("Action: finish[7]"), 0.9999), {}, "loses 70 of 70 tasks"),
        (teach, {}, "must return logprobs"),
    ],
)
def test_without_a_bound_the_teacher_takes_every_step(run, models, respond, settings, missing):
    models[1].respond = respond
    report = compare(run, **settings)
    assert (report.cascade.calibration.threshold, report.cascade.student_share) == (None, 0)
    assert report.arms["cascade"].rate == 1 and missing in (run / "report.html").read_text()
    with serving(run, mode="cascade") as url:
        assert {author for author, _ in authors(say(url, asked(3)))} == {"teacher"}


def test_a_read_needs_no_bound(run):
    decision = compare(run, **{"cascade.calibration_share": 0.1}).cascade
    assert "needs 59 calibration tasks or more, and there are 14" in decision.grounds
    assert {row.route: row.state for row in decision.routes} == {"quote": "open", "finish": "closed"}
    with serving(run, mode="cascade") as url:
        assert authors(say(url, asked(3))) == [("student", None), ("teacher", "closed route")]


def test_a_conversation_stays_in_its_group_where_the_server_runs_the_tools(run):
    compare(run)
    with serving(run, {"cascade.control_share": 0.5}, mode="cascade") as url:
        groups = set()
        for tins in range(1, 100, 5):
            first = say(url, asked(tins))
            earlier = [{"role": "user", "content": asked(tins)}, first.json()["choices"][0]["message"]]
            second = say(url, "", messages=[*earlier, {"role": "user", "content": asked(2)}])
            groups.add(frozenset(authors(first) + authors(second)))
    assert groups == {frozenset([("student", None)]), frozenset([("teacher", "control group")])}


def test_a_calibration_that_an_outage_stops_goes_on_and_chooses_nothing_meanwhile(run, models):
    models[1].respond = lambda request: refusal(500, "down") if "13" in str(request["messages"]) else study(request)
    with pytest.raises(reactune.ReactuneError, match="ended in an error"):
        compare(run)
    assert not (run / "cascade.json").exists()
    models[1].respond = study
    assert compare(run).cascade.calibration.threshold == 0.95


def test_an_unsure_step_is_neither_run_nor_streamed(run, trained, models):
    with serving(run, mode="cascade") as url:
        assert authors(say(url, asked(3))) == [("teacher", "closed route")] * 2  # it has no threshold yet
    compare(run)
    (trained / "quoted.txt").write_text("")
    with serving(run, mode="cascade") as url:
        assert authors(say(url, asked(3))) == [("student", None)] * 2
        streamed = say(url, asked(5), stream=True).text
        steps = json.loads(streamed.split("data: ")[-2])["reactune"]["steps"]
        assert [(step["author"], step["confidence"]) for step in steps] == [("teacher", 0.62), ("student", 0.96)]
        assert "quote[9]" not in streamed and (trained / "quoted.txt").read_text() == "3\n5\n"

        call = say(url, asked(10), tools=[QUOTE]).json()
        assert call["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"] == '{"tins": 10}'
        assert (call["reactune"]["author"], call["reactune"]["confidence"]) == ("teacher", 0.62)
        answer = OpenAI(base_url=f"{url}/v1", api_key="none").responses.create(model="any", input=asked(15))
        assert (answer.output_text, answer.reactune["steps"][0]["author"]) == ("90", "teacher")

        assert authors(say(url, "Write me a sonnet about autumn")) == [("teacher", "unfamiliar request")]
        for written, doubt in [("refund[AB123X]", "unseen value"), ("quote[a, b]", "invalid step")]:
            models[1].script(rated(completion(f"Action: {written}"), 0.99))
            assert authors(say(url, asked(4)))[0] == ("teacher", doubt)
        models[1].script(rated(completion("Action: quote[4]"), 0.99))
        assert authors(say(url, asked(4))) == [("student", None), ("teacher", "repeated call")]
        models[1].script(refusal(500, "down"))
        assert authors(say(url, asked(4))) == [("teacher", "the student failed")] * 2
        counts = metrics(url)
    assert counts["reactune_handovers_total", "low confidence"] == 3
    assert (counts["reactune_steps_total", "quote", "student"], counts["reactune_requests_total", "200"]) == (2, 9)


def test_edited_instructions_hand_over_every_step(run, tmp_path):
    (tmp_path / "rules.txt").write_text("Never call quote.")
    edited = {"env.instructions": tmp_path / "rules.txt", "cascade.threshold": 0.5}
    with serving(run, edited, mode="cascade") as url:
        assert authors(say(url, asked(3))) == [("teacher", "changed prompt")] * 2


def test_a_tool_with_effects_can_need_more(run, models):
    models[1].script(rated(completion("Action: refund[4]"), 0.9))
    with serving(run, {"cascade.threshold": 0.5}, mode="cascade") as url:
        assert authors(say(url, asked(4)))[0] == ("student", None)
    with serving(run, {"cascade": {"threshold": 0.5, "effects": 0.95}}, mode="cascade") as url:
        assert authors(say(url, asked(4)))[0] == ("teacher", "low confidence")


def test_alone_it_says_how_sure_it_was_and_records_nothing(run):
    with serving(run) as url:
        sure, lost = (say(url, text).json()["reactune"] for text in (asked(3), "Zxq blorp frang?"))
        assert httpx2.post(f"{url}/v1/feedback", json={"id": "a", "success": True}).status_code == 400
    assert [(one["author"], one["confidence"]) for one in (sure, lost)] == [("student", 0.96), ("student", 0)]
    assert not (run / "traffic.db").exists()


def test_a_shadow_holds_up_nothing_and_runs_no_tool_and_a_person_judges_on_the_page(run, trained, models, page):
    go_on = threading.Event()
    models[1].respond = lambda request: go_on.wait(60) and study(request)
    with serving(run, mode="shadow") as url:
        replies = [say(url, asked(3)), say(url, asked(5) + MARKUP)]
        assert [authors(one) for one in replies] == [[("teacher", None)] * 2] * 2
        go_on.set()
        wait_until(lambda: len(stored_rows(run, "proposals")) == 4)
        assert (trained / "quoted.txt").read_text() == "3\n5\n"
        assert metrics(url)["reactune_compared_steps_total", "false", "quote"] == 1

        page.goto(page_link(url, "conversations"))
        expect(page.locator("#tools td")).to_have_text(["(reply)", "2 of 2", "", "", "quote", "1 of 2", "", ""])
        expect(page.locator("#conversations-list .entry")).to_have_count(2)
        page.get_by_label("Conversations to show").select_option("disagreements")
        expect(page.locator("#conversations-list .question")).to_have_text([asked(5) + MARKUP])
        page.locator("#conversations-list summary").click()
        expect(page.locator(".proposed code")).to_have_text("quote[9]")
        httpx2.post(f"{url}/v1/feedback", json={"id": replies[1].json()["id"], "success": False})
        page.get_by_role("button", name="Mark right").click()
        expect(page.locator("#conversations-list .fate")).to_have_text("right")
        page.reload()
        expect(page.locator("#conversations-list .fate")).to_have_text(["right", "unjudged"])
        assert page.locator("img").count() == 0
    imported = [one for one in reactune.collect(out=run, quiet=True) if one.source == "import"]
    assert [(one.answer, one.success) for one in imported] == [("18", True), ("30", True)]


def test_the_next_student_learns_its_own_steps_only_from_a_success_and_must_be_no_worse(run, monkeypatch, tmp_path):
    def student():
        return json.loads((run / "adapter" / "reactune.json").read_text())

    compare(run)
    (tmp_path / "redact.py").write_text("def redact(text): return text.replace('[9]', '[n]')")
    first = student()
    with serving(run, {"env.redact": tmp_path / "redact.py"}, mode="cascade") as url:
        ids = [say(url, asked(tins)).json()["id"] for tins in (32, 31, 35, 40, 45)]
        httpx2.post(f"{url}/v1/feedback", json={"id": ids[0], "success": True})
        httpx2.post(f"{url}/v1/feedback", json={"id": ids[-1], "success": False})
    assert "quote[9]" not in stored_text(run).replace((run / "report.html").read_text(), "")

    # Neither tiny student solves a task, so a tie would always promote the new one.
    with monkeypatch.context() as patch:
        patch.setattr("reactune.stages.train.promotion.solved", lambda one: one.arm == "student-tuned+validation")
        reactune.train(run, quiet=True)
    learnt = [one for one in read_lines(run / "kept.jsonl") if one["source"] == "import"]
    assert sorted((one["answer"], [step["trained"] for step in one["steps"]]) for one in learnt) == [
        ("192", [True, True]),
        ("210", [True, False]),
        ("240", [True, False]),
    ]
    assert student() == first and compare(run).cascade.calibration.threshold == 0.95

    reactune.train(run, quiet=True)
    assert student()["training"]["episodes_by_source"] == {"teacher": 8, "import": 3}
    with serving(run, mode="cascade") as url:
        assert health(url)["version"] == 1  # the new student has no gates yet
        reactune.compare(run, arms=["cascade"], settings={"compare.margin": 0.1}, quiet=True)
        wait_until(lambda: health(url)["version"] == 2)
    chosen_on, bound_on = (
        {one["task_id"] for one in read_lines(run / "eval" / f"{arm}.jsonl")}
        for arm in ("student-tuned+validation", "cascade+calibration")
    )
    assert chosen_on and bound_on and chosen_on.isdisjoint(bound_on)

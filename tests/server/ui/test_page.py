"""The server's pages in a real browser."""

import json
import shutil

import pytest
from playwright.sync_api import expect

import reactune
from tests.servers import page_link, serving
from tests.support import MARKUP, completion, in_steps, read_lines

expect.set_options(timeout=120_000)


@pytest.fixture
def faults(page):
    """Errors in the page's scripts, and requests that leave the server."""
    found = []
    page.on("pageerror", lambda error: found.append(error))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1") or found.append(request.url))
    return found


def ask(page, question):
    page.get_by_label("Question").fill(question)
    page.get_by_role("button", name="Ask").click()


def test_a_real_student_runs_on_from_an_edited_thought_which_is_saved_for_training(page, faults, finished, tmp_path):
    folder = shutil.copytree(finished[1], tmp_path / "run")
    with serving(folder) as url:
        page.goto(page_link(url))
        ask(page, "What is 512 plus 34?")
        expect(page.locator("#tuned .answer")).to_have_text("546")
        expect(page.locator("#few-shot .step").first).to_be_visible()
        page.locator("#tuned textarea").first.fill("I need to calculate 512 - 34.")
        page.get_by_role("button", name="Run on from here").click()
        expect(page.locator("#tuned .answer")).to_have_text("478")
        page.locator("#tuned").get_by_role("button", name="Save for training").click()
        expect(page.locator("#tuned .saved")).to_contain_text("corrections.jsonl")
    reactune.filter(folder, quiet=True)
    [kept] = [one for one in read_lines(folder / "kept.jsonl") if one["source"] == "student"]
    assert (kept["steps"][0]["thought"], kept["steps"][0]["edited"]) == ("I need to calculate 512 - 34.", True)
    assert not faults


def test_markup_stays_text_and_effects_are_stood_in_for(
    page, faults, shop, trained_shop, scripted, server, monkeypatch
):
    monkeypatch.setenv("REACTUNE_API_KEY", "made-up-key")
    server.respond = in_steps(
        "Action: refund[1]", "Thought: {question}\nAction: echo[{question}]", "Action: finish[{seen}]"
    )
    with serving(shop, scripted | {"serve.allow": ["refund"]}) as url:
        page.goto(url)
        ask(page, MARKUP)
        page.get_by_label("API key").fill("made-up-key")
        ask(page, MARKUP)
        expect(page.locator("#tuned .answer")).to_have_text(MARKUP)
        expect(page.locator("#tuned .observation")).to_have_text(["Pretended.", MARKUP])
        page.locator("#tuned").get_by_role("button", name="Save for training").click()
        expect(page.locator("#tuned .saved")).to_be_visible()

        page.get_by_role("link", name="Episodes").click()
        expect(page.locator(".entry .question").first).to_have_text(MARKUP)
        page.get_by_label("Show", exact=True).select_option("dropped")
        page.get_by_label("Search").fill("wrong")
        expect(page.locator(".entry .why")).to_have_text(["wrong answer or end state"] * 6)
        assert (page.title(), page.locator("img").count()) == ("reactune", 0)
        page.set_viewport_size({"width": 400, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 400

        page.get_by_role("link", name="API").click()
        expect(page.locator("h2", has_text="POST /v1/chat/completions")).to_be_visible()
        expect(page.locator("summary", has_text="ChatRequest")).to_be_visible()
        expect(page.locator("#example")).to_contain_text(f"curl {url}/v1/chat/completions")
        assert "422" not in page.request.get(f"{url}/openapi.json").text()

        page.get_by_role("link", name="Ask").click()
        expect(page.locator("#tuned .answer")).to_have_text(MARKUP)
        page.get_by_role("link", name="Episodes").click()
        page.get_by_label("Show", exact=True).select_option("saved")
        expect(page.locator(".entry .question")).to_have_text([MARKUP])
        stored = page.evaluate("({...sessionStorage, ...localStorage})")
        assert "made-up-key" not in str(stored)
        assert page.request.get(f"{url}/v1/models", headers={"x-reactune-key": stored["token"]}).status == 401
    assert not (trained_shop / "refunds.txt").exists()
    assert not faults


def test_what_is_saved_is_what_the_screen_shows_and_can_be_removed(page, faults, shop, scripted, server):
    def saved():
        page.locator("#tuned").get_by_role("button", name="Save for training").click()
        expect(page.locator("#tuned .saved")).to_be_visible()
        return [[step["thought"] for step in one["steps"]] for one in read_lines(shop / "corrections.jsonl")]

    server.respond = in_steps("Thought: a\nAction: echo[x]", "Thought: b\nAction: finish[x]")
    with serving(shop, scripted) as url:
        page.goto(page_link(url))
        ask(page, "q")
        expect(page.locator("#tuned .answer")).to_be_visible()
        thoughts = page.locator("#tuned textarea")
        thoughts.first.fill("First.")
        assert saved() == [["First.", "b"]]
        server.script(completion(" finish[y]"))  # it goes on from "Action:"
        thoughts.last.fill("Second.")
        page.get_by_role("button", name="Run on from here").last.click()
        expect(page.locator("#tuned .answer")).to_have_text("y")
        assert saved() == [["First.", "Second."]]
        page.get_by_role("button", name="Remove this save").click()
        expect(page.locator("#tuned .saved")).to_have_count(0)
    assert (read_lines(shop / "corrections.jsonl"), faults) == ([], [])


def test_a_correction_keeps_its_task_and_a_wrong_answer_is_not_saved(
    page, faults, shop, collect, scripted, server, tmp_path
):
    server.script(completion("Thought: t\nAction: finish[2]"))
    collect(tasks=[{"id": "T1", "question": "q", "answer": "1"}], settings={"env.eval_share": 0})
    run = tmp_path / "run"
    shutil.copytree(shop / "adapter", run / "adapter")
    with serving(run, scripted) as url:
        page.goto(page_link(url, "episodes"))
        page.locator(".entry summary").click()
        page.get_by_role("button", name="Correct it").click()
        page.get_by_role("button", name="Save for training").click()
        expect(page.locator("#tuned .bad")).to_contain_text("Expected answer: 1")
        server.script(completion("Action: finish[1]"))
        page.locator("#tuned textarea").fill("It is 1.")
        page.get_by_role("button", name="Run on from here").click()
        expect(page.locator("#tuned .answer")).to_have_text("1")
        page.get_by_role("button", name="Save for training").click()
        expect(page.locator("#tuned .saved")).to_be_visible()
    funnel = reactune.filter(run, quiet=True)
    [kept] = read_lines(run / "kept.jsonl")
    assert (kept["task_id"], kept["expected"], kept["source"]) == ("T1", ["1"], "student")
    assert (funnel.commonest_reasons(), faults) == ([("replaced by its correction", 1)], [])


def test_a_benchmarks_task_is_corrected_and_back_finds_the_place(page, faults, guided_run, scripted, server):
    reactune.train(guided_run, quiet=True)
    [episode, *_] = [one for one in read_lines(guided_run / "kept.jsonl") if one["kind"] == "seat"]
    booking, reply = episode["steps"]
    server.script(
        completion(f" {booking['tool']}[{json.dumps(booking['input'])}]"),
        completion(f"Action: finish[{reply['input']}]"),
    )
    with serving(guided_run, scripted | {"agent.max_reply_tokens": 99}) as url:
        page.set_viewport_size({"width": 800, "height": 200})
        page.goto(page_link(url, "episodes"))
        entry = page.locator(".entry", has_text=episode["question"])
        entry.locator("summary").click()
        entry.get_by_role("button", name="Correct it").scroll_into_view_if_needed()
        place = page.evaluate("scrollY")
        entry.get_by_role("button", name="Correct it").click()
        page.locator("#tuned textarea").first.fill("I book it.")
        page.get_by_role("button", name="Run on from here").click()
        expect(page.locator("#tuned .observation")).to_have_text([booking["observation"]])
        page.get_by_role("button", name="Save for training").click()
        expect(page.locator("#tuned .saved")).to_contain_text("for the next training")

        page.go_back()
        expect(page.locator("#count")).to_have_text("13 of 13")
        assert (page.locator(".entry[open]").count(), page.evaluate("scrollY")) == (1, pytest.approx(place, abs=60))
        page.get_by_label("Search").fill(episode["task_id"])
        expect(page.locator(".entry .question")).to_have_text([episode["question"]] * 2)
    assert place > 100 and not faults


def test_the_page_says_what_went_wrong_until_it_is_mended(page, faults, guided_run, scripted, server):
    reactune.train(guided_run, quiet=True)
    reactune.compare(guided_run, arms=["student-tuned"], quiet=True)
    [episode] = [one for one in read_lines(guided_run / "eval" / "student-tuned.jsonl") if one["kind"] == "fact"]
    server.respond = in_steps(f"Action: finish[{episode['expected'][0]}]")
    with serving(guided_run, scripted | {"agent.max_reply_tokens": 99}) as url:
        page.goto(page_link(url))
        ask(page, " ")
        expect(page.locator("#tuned .bad")).to_have_text("Type a question first.")
        ask(page, episode["question"])
        page.route("**/corrections", lambda route: route.abort(), times=1)
        save = page.locator("#tuned").get_by_role("button", name="Save for training")
        save.click()
        expect(page.locator("#tuned .bad")).to_contain_text("The server does not answer")
        save.click()
        expect(page.locator("#tuned .saved")).to_contain_text("will not be trained on: held out for evaluation")
        expect(page.locator("#tuned .bad")).to_have_count(1)
    assert not faults

"""What a person types and saves on the page is never lost, and what the page says of it stays true."""

import shutil
import threading
from contextlib import suppress

import httpx2
import pytest
from playwright.sync_api import expect

import reactune
from reactune.core.records import Episode
from reactune.server.ui.corrections import Corrections
from reactune.store.folder import RunFolder
from tests.server.ui.test_page import ask
from tests.servers import AS_THE_PAGE, page_link, serving
from tests.support import completion, in_steps, read_lines, refusal, write_lines

TASK = {"id": "T1", "question": "q", "answer": "1"}
STEPS = "Thought: a\nAction: echo[x]", "Thought: b\nAction: echo[1]", "Thought: c\nAction: finish[1]"


@pytest.fixture
def run_of(collect, shop, server, tmp_path):
    """Makes a filtered run of one task, which the teacher took these steps on."""

    def make(task=TASK, steps=STEPS, **settings):
        server.respond = in_steps(*steps)
        collect(tasks=[task], settings={"env.eval_share": 0, "collect.samples": 1, **settings})
        shutil.copytree(shop / "adapter", tmp_path / "run" / "adapter")
        with suppress(reactune.ReactuneError):  # it may keep nothing
            reactune.filter(tmp_path / "run", quiet=True)
        return tmp_path / "run"

    return make


@pytest.fixture
def tuned(page):
    """The student's column, on a page whose scripts raise no error."""
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    yield page.locator("#tuned")
    assert not faults


def press(place, name):
    place.get_by_role("button", name=name).click()


def expect_thoughts(column, *thoughts):
    expect(column.locator("textarea")).to_have_count(len(thoughts))
    for place, thought in enumerate(thoughts):
        expect(column.locator("textarea").nth(place)).to_have_value(thought)


def correct(page, fate):
    page.get_by_role("link", name="Episodes").click()
    expect(page.get_by_label("Show", exact=True)).to_be_visible()
    # The count is cleared in the same moment, so that only the new list can fill it.
    page.get_by_label("Show", exact=True).evaluate(
        """(select, fate) => {
            document.getElementById("count").textContent = "";
            Object.assign(select, { value: fate }).dispatchEvent(new Event("input", { bubbles: true }));
        }""",
        fate,
    )
    expect(page.locator("#count")).to_have_text("1 of 1")
    page.locator(".entry").evaluate("entry => entry.open = true")
    press(page, "Correct it")


def save(column, thought):
    column.locator("textarea").first.fill(thought)
    press(column, "Save for training")
    expect(column.locator(".saved")).to_contain_text("for the next training")


def first_thoughts(path):
    return [one["steps"][0]["thought"] for one in read_lines(path)]


def test_running_on_loses_nothing_when_it_fails_is_left_or_goes_worse(page, tuned, run_of, scripted, server):
    with serving(run_of(), scripted) as url:
        page.goto(page_link(url))
        ask(page, "q")
        expect(tuned.locator(".answer")).to_have_text("1")
        tuned.locator("textarea").nth(1).fill("Mine.")

        server.script(completion(" echo[y]"), refusal(500, "It broke."))  # after a first new step
        press(tuned, "Run on from here")
        expect(tuned.locator(".step .bad")).to_contain_text("It could not run on")
        expect_thoughts(tuned, "a", "Mine.", "c")
        expect(tuned.locator(".observation")).to_have_text(["x", "1"])

        go_on = threading.Event()
        server.respond = lambda request: go_on.wait(60) and completion(" finish[2]")
        press(tuned, "Run on from here")
        expect(tuned.locator("textarea")).to_be_disabled()
        page.reload()
        expect_thoughts(tuned, "a", "Mine.", "c")

        go_on.set()
        press(tuned, "Run on from here")
        expect(tuned.locator(".answer")).to_have_text("2")
        press(tuned, "Back to the earlier steps")
        expect_thoughts(tuned, "a", "Mine.", "c")
        expect(tuned.locator(".answer")).to_have_text("1")


def test_a_column_says_saved_only_while_its_own_save_stands(page, tuned, run_of, scripted):
    run, few_shot = run_of(), page.locator("#few-shot")
    with serving(run, scripted) as url:
        page.goto(page_link(url))
        ask(page, "q")
        expect(tuned.locator(".answer")).to_be_visible()
        # The same draft stands in the other column, where a model of random weights would give no answer.
        page.add_init_script("sessionStorage.setItem('few-shot', sessionStorage.getItem('tuned'))")
        page.reload()
        save(tuned, "Left.")
        [first] = httpx2.get(f"{url}/api/corrections", headers=AS_THE_PAGE).json()
        save(few_shot, "Right.")
        expect(tuned.locator(".notice")).to_contain_text("no longer saved")
        expect(tuned.get_by_role("button", name="Remove this save")).to_have_count(0)
        # As from a tab that has not heard of it.
        assert httpx2.post(f"{url}/api/corrections/remove", json={"key": first["key"]}, headers=AS_THE_PAGE).is_success
        assert first_thoughts(run / "corrections.jsonl") == ["Right."]

        page.get_by_role("link", name="Episodes").click()
        page.locator(".entry summary").first.click()
        press(page, "Remove this save")
        expect(page.locator("#count")).to_have_text("1 of 1")
        page.get_by_role("link", name="Ask").click()
        expect(few_shot.locator(".notice")).to_contain_text("no longer saved")


def test_the_latest_save_of_a_task_is_trained_on_however_it_was_made(page, tuned, run_of, scripted):
    run = run_of()
    with serving(run, scripted) as url:
        page.goto(page_link(url))
        ask(page, "q")
        expect(tuned.locator(".answer")).to_be_visible()
        save(tuned, "Asked.")
        correct(page, "dropped")
        save(tuned, "Corrected later.")
        assert first_thoughts(run / "corrections.jsonl") == ["Corrected later."]
        correct(page, "saved")
        save(tuned, "Corrected again.")
        save(tuned, "And once again.")
        ask(page, "q")
        expect_thoughts(tuned, "a", "b", "c")
        expect(tuned.locator(".answer")).to_be_visible()
        save(tuned, "Asked, and the last of all.")
    funnel = reactune.filter(run, quiet=True)
    assert first_thoughts(run / "corrections.jsonl") == first_thoughts(run / "kept.jsonl")
    assert first_thoughts(run / "kept.jsonl") == ["Asked, and the last of all."]
    assert funnel.commonest_reasons() == [("replaced by its correction", 1)]


def test_a_replaced_save_does_not_live_on_as_an_edit_of_kept(run_of, scripted):
    def post(thought):
        steps = [{"thought": thought, "tool": "finish", "input": "1", "edited": True}]
        draft = {"question": "q", "steps": steps, "corrects": ["T1", "teacher", 0, 0]}
        assert httpx2.post(f"{url}/api/corrections", json=draft, headers=AS_THE_PAGE).is_success
        reactune.filter(run, quiet=True)

    run = run_of()
    with serving(run, scripted) as url:
        post("Older.")
        (run / "kept.jsonl").write_text((run / "kept.jsonl").read_text().replace("Older.", "By hand."))
        reactune.filter(run, quiet=True)
        post("The newer one.")
    assert first_thoughts(run / "kept.jsonl") == ["The newer one."]
    assert {(folder / "corrections.jsonl").stat().st_mode & 0o777 for folder in (run, run / "superseded")} == {0o600}


def test_unsaved_edits_are_replaced_only_with_consent(page, tuned, run_of, scripted):
    asked, answers = [], ["dismiss", "dismiss", "accept"]
    page.on("dialog", lambda dialog: asked.append(dialog.message) or getattr(dialog, answers.pop(0))())
    with serving(run_of(), scripted) as url:
        page.goto(page_link(url))
        correct(page, "kept")
        tuned.locator("textarea").first.fill("Mine.")
        page.reload()
        ask(page, "Another?")
        correct(page, "kept")
        page.get_by_role("link", name="Ask").click()
        expect_thoughts(tuned, "Mine.", "b", "c")
        correct(page, "kept")
        expect_thoughts(tuned, "a", "b", "c")
        save(tuned, "Saved.")
        correct(page, "saved")
    assert asked == ["Your edits of “q” are not saved. Discard them?"] * 3


def test_episodes_gives_the_reasons_that_hold_now(page, tuned, run_of, scripted):
    def expect_reasons(*reasons):
        page.goto(page_link(url, "episodes"))
        expect(page.locator(".entry .why")).to_have_text(list(reasons))

    run = run_of()
    with serving(run, scripted) as url:
        expect_reasons("passed every filter")
        correct(page, "kept")
        save(tuned, "Mine.")
        expect_reasons("passed every filter", "replaced by its correction")
        reactune.filter(run, quiet=True)
        page.locator(".entry summary").first.click()
        press(page, "Remove this save")
        expect(page.locator(".entry .why")).to_have_text(["passed every filter"])

        # Another command changes the run's settings while the server has the old ones.
        with pytest.raises(reactune.ReactuneError, match="0 of 1"):
            reactune.filter(
                run, settings={"env.eval_tasks": write_lines(run.parent / "eval.jsonl", [TASK])}, quiet=True
            )
        correct(page, "dropped")
        press(tuned, "Save for training")
        expect(tuned.locator(".saved")).to_contain_text("held out for evaluation")
        expect_reasons("held out for evaluation", "replaced by its correction")


def test_a_refused_correction_says_what_the_scorer_wanted(page, tuned, run_of, scripted):
    run = run_of(TASK | {"required": ["echo[x]"]}, ["Action: finish[2]"])
    with serving(run, scripted) as url:
        page.goto(page_link(url))
        correct(page, "dropped")
        press(tuned, "Save for training")
        for said in "never called echo[x]", "Expected answer: 1", "Required calls: echo[x]", "Scored by: exact match":
            expect(tuned.locator(".bad")).to_contain_text(said)
    assert not (run / "corrections.jsonl").exists()


def test_a_score_function_that_gives_no_reason_is_explained_by_its_task(run_of, scripted, tmp_path):
    (tmp_path / "score.py").write_text(
        "def score(episode, task, state): return episode.answer == task.metadata['city']"
    )
    run = run_of({"question": "q", "city": "Oslo"}, score={"method": "function", "function": tmp_path / "score.py"})
    with serving(run, scripted) as url:
        draft = {"question": "q", "steps": [{"tool": "finish", "input": "Rome"}]}
        refused = httpx2.post(f"{url}/api/corrections", json=draft, headers=AS_THE_PAGE).json()["error"]["message"]
    assert refused.splitlines()[1:] == [
        'The task\'s data: {"city": "Oslo"}',
        "Scored by: the function score in score.py",
    ]


def test_a_typed_question_and_the_logged_one_in_its_words_are_one_save(tmp_path):
    def save(task_id, **fields):
        corrections.save(Episode(task_id=task_id, source="student", question="Where is it?", **fields))
        return [one["task_id"] for one in read_lines(tmp_path / "corrections.jsonl")]

    corrections = Corrections(RunFolder(tmp_path))
    assert save("typed") == ["typed"]
    assert save("ann", world="Ann's", corrects=("ann", "import", 0, 0)) == ["ann"]
    assert save("bo", world="Bo's", corrects=("bo", "import", 0, 0)) == ["ann", "bo"]

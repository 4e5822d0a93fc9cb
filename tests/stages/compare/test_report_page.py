"""report.html in a real browser."""

import re

import pytest

import reactune
from tests.support import MARKUP, read_lines, write_lines

A4_WITHIN_MARGINS = 718


def right_edge(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"]


@pytest.fixture
def report(guided_run):
    """Of 204 tasks. The tuned student is given the facts, and answers them in markup."""
    settings = {"env.eval_tasks": 204, "agent.max_steps": 1, "agent.max_reply_tokens": 1}
    reactune.train(guided_run, quiet=True)
    reactune.compare(guided_run, settings=settings, quiet=True)
    path = guided_run / "eval" / "student-tuned.jsonl"
    solved = {"success": True, "steps": [{"thought": MARKUP, "tool": "finish", "input": MARKUP, "observation": MARKUP}]}
    write_lines(path, [one | solved if one["kind"] == "fact" else one for one in read_lines(path)])
    path = guided_run / "eval" / "student-few-shot.jsonl"
    seen = {"question": "First line.\nשנת שמש.", "opening": "You are in a room.", "votes": ["a", "b", "b", None]}
    write_lines(path, [one | seen for one in read_lines(path)])
    reactune.compare(guided_run, quiet=True)
    return (guided_run / "report.html").as_uri()


def test_the_page_stands_alone_and_shows_text_as_text(page, report):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(report)

    assert "solves 16.7%" in page.inner_text("h1")
    assert "0 teacher and 12 guide episodes" in page.inner_text("header")
    assert "The tuned student is better" in page.inner_text("#comparisons")
    # A browser repeats only a table's head on each printed page.
    assert page.locator("table > thead th:first-child").count() == page.locator("table").count()
    bar, track = (page.locator(f"#arms rect.{name}").first.bounding_box()["width"] for name in ("strong", "track"))
    assert bar / track == pytest.approx(1 / 6, abs=0.01)
    assert page.locator("#training polyline").is_visible()
    assert "duplicates" in page.inner_text("#funnel")
    assert re.search(r"· run · \d{4}-\d\d-\d\d", page.inner_text("header"))
    assert "an invalid action in place of" in page.inner_text("#advice")

    tasks = page.locator(".task:visible")
    assert (tasks.count(), tasks.first.locator(".about .bad").inner_text()) == (204, "invalid action")
    assert tasks.first.locator(".question").inner_text() == "First line.\nשנת שמש."
    page.select_option("[name=arm]", "student-tuned")
    assert tasks.count() == 170
    page.select_option("[name=kind]", "seat")
    assert tasks.count() == 34
    page.reload()
    page.check("#show-gained")
    assert tasks.count() == 34
    page.locator(".task:visible summary").first.click()
    columns = page.locator("article:visible").all()
    assert (len(columns), len({column.bounding_box()["y"] for column in columns})) == (3, 1)
    assert columns[-1].inner_text().count(MARKUP) == 3
    assert all(
        words in tasks.first.inner_text() for words in ("You are in a room.", "Votes: b (2), a (1), no answer (1).")
    )
    assert page.locator("img, script").count() == 0

    page.emulate_media(media="print")
    page.set_viewport_size({"width": A4_WITHIN_MARGINS, "height": 800})
    assert max(map(right_edge, page.locator("table").all())) <= A4_WITHIN_MARGINS

    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 390, "height": 800})
    tasks.first.locator(".about").evaluate("kind => kind.append('a_long_name_with_no_gap_in_it'.repeat(3))")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    for part in "#arms .bar", "#comparisons small", ".verdict", "#kinds .bar", "#advice table":
        assert right_edge(page.locator(part).first) <= 390, part
    assert tasks.first.locator(".question").bounding_box()["width"] > 130
    assert set(fetched) == {report}

    cells = page.locator("#kinds :is(th, td)")
    cells.evaluate_all("cells => cells.forEach(cell => cell.append('teacher-few-shot+a_long_name_with_no_gap_in_it'))")
    assert set(cells.evaluate_all("cells => cells.map(cell => cell.scrollWidth > cell.clientWidth)")) == {False}

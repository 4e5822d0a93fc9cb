"""report.html in a real browser."""

import pytest
from support import MARKUP, read_lines, write_lines

import reactune


@pytest.fixture
def report(guided_run):
    """Of 204 tasks. The tuned student is given the facts, and answers them in markup."""
    settings = {"env.eval_tasks": 204, "agent.max_steps": 1, "agent.max_reply_tokens": 1}
    reactune.train(guided_run, quiet=True)
    reactune.compare(guided_run, settings=settings, quiet=True)
    path = guided_run / "eval" / "student-tuned.jsonl"
    solved = {"success": True, "steps": [{"thought": MARKUP, "tool": "finish", "input": MARKUP, "observation": MARKUP}]}
    write_lines(path, [one | solved if one["kind"] == "fact" else one for one in read_lines(path)])
    reactune.compare(guided_run, quiet=True)
    return (guided_run / "report.html").as_uri()


def test_the_page_stands_alone_and_shows_text_as_text(page, report):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(report)

    assert "solves 16.7%" in page.inner_text("h1")
    assert "0 teacher and 12 guide episodes" in page.inner_text("header")
    assert "better" in page.inner_text("#comparisons")
    bar, track = (page.locator(f"#arms rect.{name}").first.bounding_box()["width"] for name in ("strong", "track"))
    assert bar / track == pytest.approx(1 / 6, abs=0.01)
    assert page.locator("#training polyline").is_visible()
    assert "duplicates" in page.inner_text("#funnel")

    assert page.locator(".task").count() == 200
    page.check("#show-gained")
    assert 30 <= page.locator(".task:visible").count() <= 34
    page.locator(".task:visible summary").first.click()
    columns = page.locator("article:visible").all()
    assert (len(columns), len({column.bounding_box()["y"] for column in columns})) == (3, 1)
    assert columns[-1].inner_text().count(MARKUP) == 3
    assert page.locator("img, script").count() == 0

    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    for section in ("#arms", "#comparisons"):
        box = page.locator(f"{section} .bar").first.bounding_box()
        assert box["x"] + box["width"] <= 400
    assert fetched == [report]

    cells = page.locator("#kinds :is(th, td)")
    cells.evaluate_all("cells => cells.forEach(cell => cell.append('teacher-few-shot+a_long_name_with_no_gap_in_it'))")
    assert set(cells.evaluate_all("cells => cells.map(cell => cell.scrollWidth > cell.clientWidth)")) == {False}

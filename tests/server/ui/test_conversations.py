"""The recorded conversations, in a browser."""

from functools import partial

import httpx2
import pytest
from playwright.sync_api import expect

from reactune.logs.recorded import Proposal
from reactune.traffic.exchanges import add_proposal
from tests.cascade.test_routes import TOOLS, calibrated, converse, models, run  # noqa: F401
from tests.servers import page_link, serving
from tests.traffic.app import app_of


@pytest.fixture
def shown(shop, scripted, page):
    """The app, and a way to open the page on what it has sent."""
    with app_of(shop) as app, serving(shop, scripted) as url:
        yield app, partial(page.goto, page_link(url, "conversations"))


def test_paging_holds_under_live_traffic_and_a_row_is_found_by_its_words_or_its_id(shown, page):
    app, open_page = shown
    for number in range(60):
        app.chat().ask(f"Question {number}.", "Yes.", when=1_700_000_000)
    open_page()
    questions = page.locator("#conversations-list .question")
    expect(questions).to_have_count(50)
    for number in range(60, 63):
        app.chat().ask(f"Question {number}.", "Yes.")
    page.get_by_role("button", name="Show more").click()
    expect(questions).to_have_text([f"Question {number}." for number in reversed(range(63))])
    expect(page.locator("#conversations-list time").last).to_have_attribute("datetime", "2023-11-14T22:13:20.000Z")

    name = page.locator(".facts code").nth(5).inner_text()
    for text, found in ("17. question", "Question 17."), (name, "Question 57."):
        page.get_by_label("Find conversations").fill(text)
        expect(questions).to_have_text([found])


def test_a_long_message_is_shortened_and_a_mark_can_be_cleared(shown, page):
    app, open_page = shown
    app.judge(app.chat().ask(long := "Dear shop,\nmy order\n\nis late. " + "Really. " * 500, "Sorry."), False)
    open_page()
    question, fate = page.locator("#conversations-list .question"), page.locator("#conversations-list .fate")
    assert question.inner_text().startswith("Dear shop,\nmy order\n") and question.inner_text().endswith("…")
    question.click()
    expect(page.locator("#conversations-list .asked")).to_have_text(long)
    for button, outcome in ("Mark right", "right"), ("Clear the mark", "wrong"):
        page.get_by_role("button", name=button).click()
        expect(fate).to_have_text(outcome)
    expect(page.get_by_role("button", name="Clear the mark")).to_be_hidden()


LEFT_EDGES = """([node, words]) => words.map((word) => {
  const texts = document.createTreeWalker(node, NodeFilter.SHOW_TEXT);
  while (texts.nextNode() && !texts.currentNode.data.includes(word));
  const range = new Range(), start = texts.currentNode.data.indexOf(word);
  range.setStart(texts.currentNode, start);
  range.setEnd(texts.currentNode, start + word.length);
  return range.getBoundingClientRect().left;
})"""


def test_arabic_reads_in_order_beside_a_code_and_a_proposal_stands_at_its_step(shown, page):
    def from_left_to_right(selector, *words):
        edges = page.evaluate(LEFT_EDGES, [page.locator(selector).first.element_handle(), words])
        return edges == sorted(set(edges))

    app, open_page = shown
    chat = app.chat()
    chat.ask(
        "AB-12 رقم طلبي 2026-03 وبريدي ann@a.example وهو في 9 Baker Street, London عنواني الجديد", "XY-7 وصل اليوم"
    )
    name = chat.ask("شكرا", "Welcome.")
    chat.ask("Bye.", "Bye!")
    with app.database.writing() as connection:
        add_proposal(
            connection, Proposal(request=name, mode="shadow", author="teacher", doubt="", proposed="finish[No.]")
        )
    open_page()
    assert from_left_to_right(".question", "ann@", "وبريدي", "2026", "03", "طلبي", "رقم", "AB", "12")
    assert from_left_to_right(".question", "عنواني", "Baker", "London", "وهو")
    page.locator("#conversations-list summary").click()
    expect(page.locator("#conversations-list .step")).to_have_count(3)
    assert from_left_to_right("#conversations-list .action", "finish", "اليوم", "وصل", "XY", "]")
    lines = page.locator("#conversations-list .step").nth(1).inner_text().split("\n")
    assert list(filter(None, lines)) == [
        "finish[Welcome.]",
        "By the teacher.",
        "The student would have written: finish[No.]",
        "User: Bye.",
    ]


def test_every_hand_over_is_listed_with_its_cause(run, page):
    with serving(run, mode="cascade") as url, httpx2.Client(base_url=url) as client:
        converse(client, 2001)
        asked = {"messages": [{"role": "user", "content": "Help with order 7"}], "tools": TOOLS}
        client.post("/v1/chat/completions", json=asked | {"tool_choice": "required"})
        page.goto(page_link(url, "conversations"))
        page.get_by_label("Conversations to show").select_option("handovers")
        expect(page.locator("#conversations-list .why")).to_contain_text(["1 handed over", "2 handed over"])
        for summary in page.locator("#conversations-list summary").all():
            summary.click()
        causes = ["not the student's job, as it fixes the choice of a tool", "unconfirmed key", "closed route"]
        expect(page.locator(".proposal .author")).to_contain_text(causes)

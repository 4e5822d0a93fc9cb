"""The page's routes hold recorded conversations, so they need the token of the link that `serve` prints."""

import re

import httpx2
import pytest
from playwright.sync_api import expect

from reactune.config.keys import trust_provider
from tests.servers import AS_THE_PAGE, PAGE_TOKEN, listening, page_link, serving
from tests.support import stored_text

expect.set_options(timeout=120_000)

CHAT = {"model": "big", "messages": [{"role": "user", "content": "q"}]}
READS = ["conversations", "corrections", "episodes", "pass"]
WRITES = ["ask", "corrections", "corrections/remove", "conversations/verdict"]


@pytest.fixture
def in_front(server, scripted):
    """The settings that make `server` the app's provider too."""
    trust_provider(server.url)
    return scripted | {"record.base_url": server.url}


def statuses(url, headers):
    reads = {httpx2.get(f"{url}/api/{path}", headers=headers).status_code for path in READS}
    return reads, {httpx2.post(f"{url}/api/{path}", json={}, headers=headers).status_code for path in WRITES}


@pytest.mark.parametrize("mode", ["alone", "shadow"])
def test_the_pages_routes_need_the_token_and_an_apps_do_not(shop, in_front, mode):
    with serving(shop, in_front, mode=mode) as url:
        for headers in {}, {"x-reactune-key": ""}, {"x-reactune-key": PAGE_TOKEN[:-1]}:
            assert statuses(url, headers) == ({401}, {401})
        assert statuses(url, AS_THE_PAGE) == ({200}, {400})
        for spelling in "episodes%0A", "episodes/", "%65pisodes":
            assert httpx2.get(f"{url}/api/{spelling}", follow_redirects=True).status_code != 200

        assert {httpx2.get(url + path).status_code for path in ("/", "/docs", "/health", "/metrics")} == {200}
        assert httpx2.post(f"{url}/v1/chat/completions", json=CHAT).status_code == 200
        feedback = httpx2.post(f"{url}/v1/feedback", json={"id": "a", "success": True})
        assert feedback.status_code == (404 if mode == "shadow" else 400)


def test_a_providers_routes_under_api_take_the_key_and_not_the_token(shop, in_front, monkeypatch):
    def status(url, headers):
        return httpx2.post(f"{url}/api/v1/chat/completions", json=CHAT, headers=headers).status_code

    with serving(shop, in_front, mode="shadow") as url:
        assert status(url, {}) == 200
    monkeypatch.setenv("REACTUNE_API_KEY", "made-up-key")
    with serving(shop, in_front, mode="shadow") as url:
        assert (status(url, AS_THE_PAGE), status(url, {"x-reactune-key": "made-up-key"})) == (401, 200)


def test_the_printed_token_works_and_reaches_neither_the_provider_nor_a_file(shop, server):
    student = [f"--set=student_server.{one}" for one in (f"base_url={server.url}", "check=false")]
    printed = []
    with listening(
        "serve", shop, "--mode=shadow", "--base-url", server.url, "--port=0", *student, rest=printed
    ) as start:
        link, url, token = re.search(r"((http://[\d.:]+)/\?token=([\w-]{32,})) ", start).groups()
        assert httpx2.get(link).status_code == 200
        headers = {"x-reactune-key": token, "referer": link}
        assert httpx2.get(f"{url}/api/conversations", headers=headers).status_code == 200
        httpx2.post(f"{url}/v1/chat/completions?a=1&token={token}&token=other", json=CHAT, headers=headers)
    assert "/v1/chat/completions?a=1&token=other" in [path for path, _ in server.envelopes]
    assert "Recorded 1 request." in printed[0]
    sent = "".join(f"{path}{headers}" for path, headers in server.envelopes)
    assert token not in sent + stored_text(shop) + printed[0]


def test_the_page_asks_for_the_token_and_takes_it_out_of_the_address(page, shop, scripted):
    sent = []
    page.on("request", lambda request: sent.append(f"{request.url} {request.headers.get('referer')}"))
    with serving(shop, scripted) as url:
        page.goto(f"{url}/#episodes")
        expect(page.locator("#count")).to_contain_text("Open the link that `reactune serve` printed")
        page.get_by_label("Token").fill(f" {PAGE_TOKEN} ")
        page.keyboard.press("Enter")
        expect(page.locator(".entry")).to_have_count(12)

        page.evaluate("localStorage.clear()")
        page.goto(page_link(url, "episodes"))
        expect(page).to_have_url(f"{url}/#episodes")
        page.reload()
        expect(page.locator(".entry")).to_have_count(12)
    assert sum(PAGE_TOKEN in one for one in sent) == 1

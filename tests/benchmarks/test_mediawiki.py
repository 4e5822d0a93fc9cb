"""Live Wikipedia, against a server that answers as the Action API's documentation says."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from reactune.benchmarks.hotpotqa import mediawiki
from reactune.benchmarks.hotpotqa.mediawiki import MediaWiki
from reactune.benchmarks.hotpotqa.reader import Reader
from reactune.config.loading import load_config
from reactune.core.errors import InputError, ReactuneError

PAGES = {
    "Lima": {"extract": "Lima is in Peru. Dr. J. Smith lived there.\n\n\n== History ==\nIt was founded in 1535."},
    "Mercury": {"extract": "Mercury may refer to:", "pageprops": {"disambiguation": ""}},
    "Mercury (planet)": {"extract": "Mercury is a planet."},
}
REDIRECTS = {"City of Kings": "Lima"}


def query(asked):
    if asked.get("list") == "search":
        return {"search": [{"ns": 0, "title": title} for title in PAGES if asked["srsearch"] in title.lower()]}
    titles = [title[0].upper() + title[1:] for title in asked["titles"].split("|")]
    titles = [REDIRECTS.get(title, title) for title in titles] if "redirects" in asked else titles
    return {"pages": [{"ns": 0, "title": title, **PAGES.get(title, {"missing": True})} for title in titles]}


class Api(BaseHTTPRequestHandler):
    def do_GET(self):
        server, asked = self.server, dict(parse_qsl(urlsplit(self.path).query))
        server.requests.append((time.monotonic(), self.headers["User-Agent"]))
        server.busy.append(self)
        time.sleep(0.02)
        server.most_at_once = max(server.most_at_once, len(server.busy))
        server.busy.remove(self)
        assert (asked["action"], asked["format"], asked["formatversion"]) == ("query", "json", "2")
        status, body, wait = server.refusals.pop(0) if server.refusals else (200, {"query": query(asked)}, 0)
        self.send_response(status)
        self.send_header("Retry-After", str(wait))
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def api(tmp_path, monkeypatch):
    monkeypatch.setenv("REACTUNE_CACHE", str(tmp_path))
    monkeypatch.setattr(mediawiki, "_REQUESTS_PER_MINUTE", 60_000)
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        server.requests, server.refusals, server.busy, server.most_at_once = [], [], [], 0
        server.client = lambda: MediaWiki(f"http://127.0.0.1:{server.server_port}/w/api.php", "me@example.com")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_redirect_is_followed_and_the_page_is_then_read_from_disk(api):
    for _ in range(2):
        reader = Reader(api.client(), open_best=False)
        assert reader.search("city of Kings").endswith("lived there. It was founded in 1535.")
        assert reader.lookup("smith") == "(Result 1 / 1) Dr. J. Smith lived there."
    [(_, agent)] = api.requests
    assert agent.startswith("reactune/") and agent.endswith("(me@example.com)")


def test_a_disambiguation_page_leads_to_its_meanings(api):
    assert Reader(api.client(), open_best=False).search("Mercury").endswith("Similar: Mercury (planet)")
    assert Reader(api.client(), open_best=True).search("mercury") == "(Mercury (planet)) Mercury is a planet."


@pytest.mark.parametrize("title", ["Oslo|Lima", "Oslo", "", "x" * 999])
def test_a_models_text_is_one_title_at_most(api, title):
    assert Reader(api.client(), open_best=False).search(title) == "No page has that title."


def test_it_waits_as_long_as_it_is_told_and_keeps_to_three_requests(api):
    api.refusals = [(429, "Too many requests", 1), (200, {"error": {"code": "maxlag"}}, 0)]
    wiki = api.client()
    assert wiki.page("Lima").title == "Lima"
    assert api.requests[1][0] - api.requests[0][0] >= 1
    with ThreadPoolExecutor(12) as threads:
        assert not any(threads.map(wiki.page, map(str, range(12))))
    assert 1 < api.most_at_once <= 3


def test_requests_are_spaced_out_to_the_rate(api, monkeypatch):
    monkeypatch.setattr(mediawiki, "_REQUESTS_PER_MINUTE", 600)
    wiki, began = api.client(), time.monotonic()
    with ThreadPoolExecutor(4) as threads:
        assert not any(threads.map(wiki.page, "abcd"))
    assert api.requests[-1][0] - began >= 0.3


@pytest.mark.parametrize("refusals", [[(403, "Forbidden", 0)], [(200, {"hello": 1}, 0)], [(503, "Down", 0)] * 6])
def test_an_outage_stops_the_run_and_is_not_cached(api, refusals):
    api.refusals = list(refusals)
    with pytest.raises(ReactuneError, match=f"HTTP {refusals[0][0]}"):
        api.client().page("Lima")
    assert api.client().page("Lima")


def test_a_damaged_reply_on_disk_is_fetched_again(api, tmp_path):
    page = api.client().page("Lima")
    next(tmp_path.rglob("*.json")).write_text('{"pa')
    assert api.client().page("Lima") == page


def test_live_pages_need_a_contact():
    with pytest.raises(InputError, match=r"env\.contact"):
        load_config(None, {"env": {"name": "wiki", "api_url": "http://127.0.0.1:1/w/api.php"}})

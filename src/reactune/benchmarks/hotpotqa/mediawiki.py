"""Live pages through the MediaWiki API, under Wikimedia's rules for clients, with every reply kept on disk."""

import json
import re
import threading
import time
from importlib.metadata import version
from typing import Any

import httpx2

from reactune.benchmarks.index import Page, plain_query
from reactune.core.errors import ReactuneError
from reactune.core.files import read_text, write_text
from reactune.core.text import digest, from_json
from reactune.store.cache import cache_folder

# Wikimedia's limits for a client that names itself, and does not log in.
_IN_FLIGHT, _REQUESTS_PER_MINUTE = 3, 200
_TRIES = 6
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 120.0
_MAX_TITLE_BYTES, _MAX_QUERY_WORDS = 255, 24
_BUSY = ("maxlag", "ratelimited", "cirrussearch-too-busy-error")
# No title holds one of these, and the API reads | and the unit separator as a list of titles.
_NOT_IN_A_TITLE = re.compile(r"[|#<>\[\]{}\x00-\x1f]")
_HEADING = re.compile(r"^==.*==$", re.M)
# After a full stop, unless that ends an initial or a short title such as Dr.
_SENTENCE_END = re.compile(r"\n+|(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[A-Z][a-z]\.) +(?=[A-Z\"(])")


class MediaWiki:
    def __init__(self, url: str, contact: str) -> None:
        self._url, self._cache = url, cache_folder() / f"mediawiki-{digest(url)}"
        agent = f"reactune/{version('reactune')} ({contact})"
        self._client = httpx2.Client(headers={"User-Agent": agent}, timeout=20, follow_redirects=True)
        self._slots, self._writing = threading.Semaphore(_IN_FLIGHT), threading.Lock()
        self._pacing, self._next_start, self._quiet_until = threading.Lock(), 0.0, 0.0

    def page(self, title: str) -> Page | None:
        """A redirect is followed. A disambiguation page counts as none, so that the reader suggests titles."""
        title = title.strip()
        if not title or _NOT_IN_A_TITLE.search(title) or len(title.encode()) > _MAX_TITLE_BYTES:
            return None
        found = self._query(
            titles=title, redirects=1, prop="extracts|pageprops", explaintext=1, ppprop="disambiguation"
        )
        for page in found.get("pages", ()):
            if page.get("extract") and "disambiguation" not in page.get("pageprops", {}):
                sentences = _SENTENCE_END.split(_HEADING.sub("", page["extract"]))
                return Page(page["title"], [text.strip() for text in sentences if text.strip()])
        return None

    def similar_titles(self, text: str, count: int) -> list[str]:
        if not (query := plain_query(text, _MAX_QUERY_WORDS)[:_MAX_TITLE_BYTES]):
            return []
        hits = self._query(list="search", srsearch=query, srlimit=count + 2, srprop="").get("search", ())
        titles = (hit["title"] for hit in hits)
        return [one for one in titles if one != text.strip() and not one.endswith("(disambiguation)")][:count]

    def _query(self, **asked: str | int) -> dict[str, Any]:
        path = self._cache / f"{digest(asked)}.json"
        if path.exists() and isinstance(kept := from_json(read_text(path)), dict):
            return kept
        with self._slots:
            found = self._fetch({"action": "query", "format": "json", "formatversion": 2, "maxlag": 5, **asked})
        with self._writing:
            write_text(path, json.dumps(found))
        return found

    def _fetch(self, asked: dict[str, str | int]) -> dict[str, Any]:
        """An outage stops the run, which can resume. As an observation it would count against the model."""
        for tries in range(_TRIES):
            with self._pacing:
                while (left := max(self._quiet_until, self._next_start) - time.monotonic()) > 0:
                    time.sleep(left)
                self._next_start = time.monotonic() + 60 / _REQUESTS_PER_MINUTE
            pause = _FIRST_PAUSE * 2**tries
            try:
                response = self._client.get(self._url, params=asked)
            except httpx2.HTTPError as error:
                cause = str(error) or type(error).__name__
            else:
                body = from_json(response.text)
                code = (
                    body["error"].get("code")
                    if isinstance(body, dict) and isinstance(body.get("error"), dict)
                    else None
                )
                if response.is_success and isinstance(body, dict) and isinstance(body.get("query"), dict):
                    return dict(body["query"])
                odd = ", but not from a MediaWiki API" if response.is_success else ""
                cause = str(code or f"HTTP {response.status_code}{odd}")
                if not (code in _BUSY or response.status_code == 429 or response.is_server_error):
                    break
                if (wait := response.headers.get("Retry-After", "")).isdecimal():
                    pause = int(wait)
            # The server's limit is on this client, so every request waits.
            self._quiet_until = max(self._quiet_until, time.monotonic() + min(pause, _LONGEST_PAUSE))
        raise ReactuneError(f"{self._url} (env.api_url) failed: {cause}. Finished episodes are kept.")

    def close(self) -> None:
        self._client.close()

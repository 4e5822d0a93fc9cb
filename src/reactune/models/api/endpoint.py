"""JSON over HTTP to one server. The `openai` client spends too much CPU on a request to keep hundreds in flight."""

import asyncio
import json
import re
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2

from reactune.core.text import from_json
from reactune.providers.apis import error_within

_SECONDS_TO_CONNECT = 5.0
# Under the 5 seconds after which llama.cpp and vLLM close an idle connection.
_SECONDS_KEPT_ALIVE = 4.0


class Refusal(Exception):
    """An error status, with what the server said of it in OpenAI's shape or any other."""

    def __init__(self, status: int, text: str, retry_after: str, *, billed: bool = False) -> None:
        body = from_json(text)
        body = body[0] if isinstance(body, list) and len(body) == 1 and isinstance(body[0], dict) else body  # Google's
        error = body.get("error", body) if isinstance(body, dict) else text
        fields = error if isinstance(error, dict) else {}
        self.status, self.text, self.billed = status, text, billed
        self.message = str(fields.get("message", error) or "")
        self.code, self.param = fields.get("code"), str(fields.get("param"))
        self.pause = float(retry_after) if re.fullmatch(r"\d+\.?\d*", retry_after) else 0.0


def open_session(url: str, timeout: float | None, *, direct: bool = False, **options: Any) -> aiohttp.ClientSession:
    address = urlsplit(url)
    # aiohttp's own `trust_env` looks the proxy up in a thread at every request.
    proxies = {} if direct or proxy_bypass(address.netloc) else getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    to_connect = min(_SECONDS_TO_CONNECT, timeout / 2) if timeout else _SECONDS_TO_CONNECT
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_SECONDS_KEPT_ALIVE, ssl=httpx2.create_ssl_context()),
        proxy=proxy and (proxy if "://" in proxy else f"http://{proxy}"),
        timeout=aiohttp.ClientTimeout(timeout, sock_connect=to_connect),
        **options,
    )


class Endpoint:
    def __init__(self, base_url: str, headers: dict[str, str], timeout: float, *, is_ours: bool = False) -> None:
        """A server that `is_ours` runs on this machine, so no proxy is asked for it."""
        self._base_url, self._headers, self._timeout, self._is_ours = base_url, headers, timeout, is_ours
        self._turnstile = asyncio.Lock()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """Made at first use, as it belongs to the running event loop."""
        return open_session(self._base_url, self._timeout, direct=self._is_ours, headers=self._headers)

    async def post(self, route: str, body: dict[str, Any], *, beside: str = "") -> Any:
        """The reply's JSON, or else its text. Raises `Refusal`, `TimeoutError` or `aiohttp.ClientError`.

        The route goes before the base URL's query, and in place of its ending `beside`.
        """
        address = urlsplit(self._base_url)
        url = address._replace(path=address.path.rstrip("/").removesuffix(beside) + route).geturl()
        # On a redirect to another host, aiohttp drops only the one header.
        may_follow = set(self._headers) <= {"Authorization"}
        async with self._session.post(url, json=body, allow_redirects=may_follow) as response:
            text = await response.text("utf-8", "replace")
        # One reply goes on per turn of the loop. A burst would otherwise leave as a burst, each waiting for all.
        async with self._turnstile:
            await asyncio.sleep(0)
        if response.status >= 300:
            raise Refusal(response.status, text, response.headers.get("Retry-After", ""))
        if error := error_within(body := from_json(text)):
            status = error.get("code") if isinstance(error, dict) else None
            is_status = isinstance(status, int) and 400 <= status < 600
            raise Refusal(int(str(status)) if is_status else 502, json.dumps({"error": error}), "", billed=True)
        return body

    async def aclose(self) -> None:
        if session := vars(self).pop("_session", None):
            await session.close()

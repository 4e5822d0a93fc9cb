"""What every request passes before a route sees it: who may ask, how much, and for how long."""

import asyncio
import hmac
from collections.abc import Callable, Container
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import cache
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reactune.config.schema import Config
from reactune.server.open_files import fit_to_open_files

_SECONDS_TO_SEND_A_BODY = 30
_KEY_HEADER = "x-reactune-key"
_PAGE_ROUTES, _TOKEN_ROUTE = "/api/", "/api/pass"


class Refusal(Exception):
    """An error in OpenAI's shape."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def response(self) -> JSONResponse:
        if self.status in (429, 503):  # the server is full, so it does not keep the connection either
            return JSONResponse(self.body, self.status, {"retry-after": "1", "connection": "close"})
        # After a failure, a client's own retry could cause an effect a second time.
        return JSONResponse(self.body, self.status, {"x-should-retry": "false"})


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def _is_secret(given: str, secret: str) -> bool:
    return bool(secret) and hmac.compare_digest(given.encode(), secret.encode())


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        config: Config,
        *,
        key: str,
        token: str = "",
        page_paths: Container[str] = (),
        on_loopback: bool,
        is_proxy: bool,
        open_paths: Container[str],
        note: Callable[[str], None],
    ) -> None:
        """A proxy takes far more at once than a student does, and the usual header of its callers is the provider's.

        `token` opens `page_paths` and nothing else. It ends with the server, so a browser may store it.
        """
        self._is_proxy, self._open_paths, self._section = is_proxy, open_paths, "record" if is_proxy else "serve"
        settings = config.serve.model_copy(update=config.record.model_dump(exclude={"base_url"}) if is_proxy else {})
        self._app, self._settings, self._key, self._on_loopback = app, settings, key, on_loopback
        self._token, self._page_paths, self._note = token, page_paths, cache(note)
        self._concurrency, self._queue = fit_to_open_files(settings.concurrency, settings.queue)
        self._is_short_of_files = (self._concurrency, self._queue) != (settings.concurrency, settings.queue)
        self._turns, self._admitted = asyncio.Semaphore(self._concurrency), 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        try:
            self._check_origin(headers := Headers(scope=scope))
            self._check_key(headers, scope["path"])
            scope = self._without_token(scope)
            if self._token and scope["path"] == _TOKEN_ROUTE:
                await JSONResponse(self._token, headers={"cache-control": "no-store"})(scope, receive, send)
            elif scope["method"] in ("GET", "HEAD"):  # so that /health and /metrics answer while the queue is full
                await self._answer(scope, receive, send, nullcontext())
            else:
                await self._admit(scope, receive, send)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)

    def _check_origin(self, headers: Headers) -> None:
        # A page elsewhere can reach loopback through the browser, under its own origin or a name that it rebinds.
        host = headers.get("host", "").lower()
        name = host if host.endswith("]") else host.rpartition(":")[0] or host
        if self._on_loopback and not is_loopback(name) and name not in map(str.lower, self._settings.hosts):
            raise Refusal(403, "unknown_host", "This server answers only to localhost and the names in serve.hosts.")
        if "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, "foreign_origin", "Pages from another origin may not call this server.")

    def _check_key(self, headers: Headers, path: str) -> None:
        bearer = "" if self._is_proxy else headers.get("authorization", "").partition(" ")[2].strip()
        given = headers.get(_KEY_HEADER, bearer)
        if _is_secret(given, self._key):
            return
        if self._is_page_route(path):
            if not _is_secret(given, self._token):
                advice = "Open the link that `reactune serve` printed, or paste its token at the top of the page."
                raise Refusal(401, "invalid_token", f"The page's token is missing or out of date. {advice}")
        elif self._key and path not in self._open_paths:
            where = " It goes in the header X-Reactune-Key." if self._is_proxy else ""
            raise Refusal(401, "invalid_api_key", f"The API key is missing or wrong.{where}")

    def _is_page_route(self, path: str) -> bool:
        if self._is_proxy:  # a provider may have routes under /api/ too, as OpenRouter and Ollama do
            return path in self._page_paths or (bool(self._token) and path == _TOKEN_ROUTE)
        return path.startswith(_PAGE_ROUTES)

    def _without_token(self, scope: Scope) -> Scope:
        """A mistyped link, or a browser's Referer, would otherwise carry it to the provider."""
        if not (token := self._token.encode()):
            return scope
        query = b"&".join(part for part in scope["query_string"].split(b"&") if token not in part)
        headers = [(name, value) for name, value in scope["headers"] if token not in value]
        return {**scope, "query_string": query, "headers": headers}

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._is_short_of_files and self._admitted >= self._concurrency:
            self._note(
                f"The limit on open files lets {self._concurrency:,} requests run at once, so others are waiting. "
                "Raise it with `ulimit -n`."
            )
        if self._admitted >= self._concurrency + self._queue:
            limit = "ulimit -n" if self._is_short_of_files else "serve.queue"
            raise Refusal(429, "queue_full", f"{self._queue} requests are waiting already ({limit}).")
        self._admitted += 1
        try:
            await self._answer(scope, receive, send, self._turns)
        finally:
            self._admitted -= 1

    async def _answer(
        self, scope: Scope, receive: Receive, send: Send, turn: AbstractAsyncContextManager[None]
    ) -> None:
        async def in_turn(body: bytes) -> None:
            messages: asyncio.Queue[Message] = asyncio.Queue()
            messages.put_nowait({"type": "http.request", "body": body})
            async with turn:
                await self._app(scope, messages.get, send)

        if (body := await self._read_body(scope, receive)) is None:
            return
        work = asyncio.create_task(in_turn(body))
        # With the body read, the next message is that the client has left, or has its whole answer.
        leaving = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            leaving.cancel()
            work.cancel()
            with suppress(asyncio.CancelledError):
                await work

    async def _read_body(self, scope: Scope, receive: Receive) -> bytes | None:
        limit, body = self._settings.max_body_bytes, bytearray()
        stated, more = int(Headers(scope=scope).get("content-length", 0)), True
        try:
            async with asyncio.timeout(_SECONDS_TO_SEND_A_BODY):
                while more and max(stated, len(body)) <= limit:
                    message = await receive()
                    if message["type"] == "http.disconnect":
                        return None
                    body += message.get("body", b"")
                    more = message.get("more_body", False)
        except TimeoutError:
            raise Refusal(408, "slow_request", "The request's body did not arrive in time.") from None
        if max(stated, len(body)) > limit:
            raise Refusal(
                413, "request_too_large", f"The body is over {limit:,} bytes ({self._section}.max_body_bytes)."
            )
        return bytes(body)

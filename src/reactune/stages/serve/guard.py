"""What every request passes before a route sees it: who may ask, how much, and for how long."""

import asyncio
import hmac
import secrets
from collections.abc import Container
from contextlib import suppress
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reactune.config.schema import Config

_SECONDS_TO_SEND_A_BODY = 30
_KEY_HEADER = "x-reactune-key"
_PAGE_ROUTES, _PASS_ROUTE = "/api/", "/api/pass"


class Refusal(Exception):
    """An error in OpenAI's shape."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def response(self) -> JSONResponse:
        # After a failure, a client's own retry could cause an effect a second time.
        advice = {"retry-after": "1"} if self.status == 429 else {"x-should-retry": "false"}
        return JSONResponse(self.body, self.status, advice)


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        config: Config,
        *,
        key: str,
        token: str = "",
        on_loopback: bool,
        is_proxy: bool,
        open_paths: Container[str],
    ) -> None:
        """A proxy takes far more at once than a student does, and the usual header of its callers is the provider's."""
        self._is_proxy, self._open_paths, self._section = is_proxy, open_paths, "record" if is_proxy else "serve"
        settings = config.serve.model_copy(update=config.record.model_dump(exclude={"base_url"}) if is_proxy else {})
        self._app, self._settings, self._key, self._on_loopback = app, settings, key, on_loopback
        self._turns, self._admitted = asyncio.Semaphore(settings.concurrency), 0
        # A browser writes what a page stores to disk. So the page keeps this, which ends with the server, and no key.
        self._pass = token or secrets.token_urlsafe()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        try:
            self._check_caller(Headers(scope=scope), scope["path"])
            if scope["path"] == _PASS_ROUTE:
                await JSONResponse(self._pass, headers={"cache-control": "no-store"})(scope, receive, send)
            else:
                await (self._admit if scope["method"] == "POST" else self._app)(scope, receive, send)
        except Refusal as refusal:
            await refusal.response()(scope, receive, send)

    def _check_caller(self, headers: Headers, path: str) -> None:
        # A page elsewhere can reach loopback through the browser, under its own origin or a name that it rebinds.
        host = headers.get("host", "").lower()
        name = host if host.endswith("]") else host.rpartition(":")[0] or host
        if self._on_loopback and not is_loopback(name) and name not in map(str.lower, self._settings.hosts):
            raise Refusal(403, "unknown_host", "This server answers only to localhost and the names in serve.hosts.")
        if "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}"):
            raise Refusal(403, "foreign_origin", "Pages from another origin may not call this server.")
        bearer = "" if self._is_proxy else headers.get("authorization", "").partition(" ")[2].strip()
        given, accepted = headers.get(_KEY_HEADER, bearer), [self._key, *[self._pass] * path.startswith(_PAGE_ROUTES)]
        is_known = any(hmac.compare_digest(given.encode(), one.encode()) for one in accepted)
        if self._key and path not in self._open_paths and not is_known:
            where = " It goes in the header X-Reactune-Key." * self._is_proxy
            raise Refusal(401, "invalid_api_key", f"The API key is missing or wrong.{where}")

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._admitted >= self._settings.concurrency + self._settings.queue:
            raise Refusal(429, "queue_full", f"{self._settings.queue} requests are waiting already (serve.queue).")
        self._admitted += 1
        try:
            if (body := await self._read_body(scope, receive)) is None:
                return
            work = asyncio.create_task(self._in_turn(scope, body, send))
            # With the body read, the next message is that the client has left, or has its whole answer.
            leaving = asyncio.ensure_future(receive())
            try:
                await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
            finally:
                leaving.cancel()
                work.cancel()
                with suppress(asyncio.CancelledError):
                    await work
        finally:
            self._admitted -= 1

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

    async def _in_turn(self, scope: Scope, body: bytes, send: Send) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})
        async with self._turns:
            await self._app(scope, messages.get, send)

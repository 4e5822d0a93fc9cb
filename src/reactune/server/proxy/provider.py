"""Passing an app's requests on to its provider, and the replies back as they arrive."""

import errno
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import aiohttp
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import Scope, Send
from yarl import URL

from reactune.models.api.endpoint import open_session
from reactune.providers.raw_chat import Json
from reactune.server.guard import Refusal

_CHAT_ROUTE = re.compile(
    r"(?:/chat/completions|/responses|/messages|/interactions|:generateContent|:streamGenerateContent)/?$"
)
_VERSION = re.compile(r"^/v1(?:beta|alpha)?(?=/)")
_LAST_EVENT = re.compile(
    rb'data: ?\[DONE\]|"type": ?"(?:message_stop|response\.(?:completed|incomplete))"|"finishReason"'
    rb'|"event_type": ?"interaction\.completed"'
)
_LONGEST_MARK = 40
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_OBJECT = re.compile(rb"\{(?!\s*\})")
# These are of one connection, or of an encoding that ends here.
_NOT_PASSED_ON = frozenset(
    b"host connection keep-alive te trailer transfer-encoding upgrade expect proxy-authorization content-length "
    b"accept-encoding".split()
)

Keep = Callable[[bytes], Awaitable[None]]


def is_chat(request: Request) -> bool:
    return request.method == "POST" and bool(_CHAT_ROUTE.search(request.scope["path"]))


class Provider:
    def __init__(self, base_url: str, session: aiohttp.ClientSession) -> None:
        self._base, self._session = urlsplit(base_url), session

    @classmethod
    @asynccontextmanager
    async def open(cls, base_url: str) -> AsyncIterator["Provider"]:
        # No cookie of one caller's may go out with another's request.
        jar, unasked = aiohttp.DummyCookieJar(), ["User-Agent", "Content-Type"]
        async with open_session(base_url, None, cookie_jar=jar, skip_auto_headers=unasked) as session:
            yield cls(base_url, session)

    async def pass_on(
        self,
        request: Request,
        body: bytes,
        send: Send,
        keep: Keep | None = None,
        trace: Callable[[], Json] | None = None,
    ) -> None:
        """`keep` is given a chat's reply before the app can know that it is whole. `trace` is added to it."""
        if request.method not in _METHODS:
            raise Refusal(405, "invalid_request", f"Only {', '.join(_METHODS)} are passed on.")
        headers = [
            (name.decode("latin-1"), value.decode("latin-1"))
            for name, value in request.headers.raw
            if name not in _NOT_PASSED_ON and not name.startswith(b"x-reactune-")
        ]
        try:
            upstream = await self._session.request(
                request.method, self._url(request.scope), data=body or None, headers=headers, allow_redirects=False
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
                cause = "reactune has too many files open to call the provider. Raise its limit with `ulimit -n`."
                raise Refusal(503, "too_many_open_files", cause) from None
            # Without advice against it, so that the app retries as it would have.
            refusal = Refusal(502, "no_provider", f"The provider at {self._base.netloc} cannot be reached.")
            await JSONResponse(refusal.body, 502)(request.scope, request.receive, send)
            return
        async with upstream:
            is_reply = upstream.status == 200 and is_chat(request)
            await _relay(upstream, send, *((keep, trace) if is_reply else (None, None)))

    def _url(self, scope: Scope) -> URL:
        """A base URL with a path has its own version, as in `/v1` or `/openai/v1`."""
        path, own = scope["raw_path"].decode("latin-1"), self._base.path.rstrip("/")
        query = "&".join(filter(None, [self._base.query, scope["query_string"].decode("latin-1")]))
        whole = own + "/" + (_VERSION.sub("", path) if own else path).removeprefix("/")
        return URL(self._base._replace(path=whole, query=query).geturl(), encoded=True)


async def _relay(
    upstream: aiohttp.ClientResponse, send: Send, keep: Keep | None, trace: Callable[[], Json] | None
) -> None:
    dropped = {*_NOT_PASSED_ON, b"content-encoding"}
    if upstream.method == "HEAD" and "content-encoding" not in upstream.headers:
        dropped.remove(b"content-length")  # it is what the app asks for
    passed = [one for one in upstream.raw_headers if one[0].lower() not in dropped]
    await send({"type": "http.response.start", "status": upstream.status, "headers": passed})
    seen, is_ending = bytearray(), False
    try:
        async for chunk in upstream.content.iter_any():
            if keep:
                seen += chunk
                is_ending = is_ending or bool(_LAST_EVENT.search(seen, max(0, len(seen) - len(chunk) - _LONGEST_MARK)))
                if is_ending and seen.endswith((b"\n\n", b"\r\n\r\n")):
                    await keep(bytes(seen))
                    keep = None
            # As a field of the body, or of a stream's first event. Nothing is parsed or held back for it.
            if trace and (start := _OBJECT.search(chunk)):
                field = b'"reactune":%s,' % json.dumps(trace()).encode()
                chunk, trace = chunk[: start.end()] + field + chunk[start.end() :], None
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    except (aiohttp.ClientError, TimeoutError):
        return  # the app's connection then breaks, as the provider's did
    if keep:
        await keep(bytes(seen))
    await send({"type": "http.response.body"})

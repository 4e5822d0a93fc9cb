"""Whose key a request carries, and whether the provider accepts it. Only digests are held, and only in memory."""

import hashlib
import json
import re
import time

from starlette.requests import Request

# A gateway may name its own header, and a key's rights may depend on the project that it is used for.
_CREDENTIAL = re.compile(r"auth|key|token|secret|organization|project")
_SECONDS_TRUSTED = 600


def caller_of(request: Request) -> str:
    given = [*request.headers.items(), *request.query_params.multi_items()]
    credentials = [(name, value) for name, value in given if _CREDENTIAL.search(name) and "idempotency" not in name]
    return hashlib.sha256(json.dumps(sorted(credentials)).encode()).hexdigest()


class AcceptedCallers:
    """Those whom the provider has answered lately. Only it can tell a good key, and it may revoke one at any time."""

    def __init__(self) -> None:
        self._expiries: dict[str, float] = {}
        """The soonest first."""

    def __contains__(self, caller: str) -> bool:
        return time.monotonic() < self._expiries.get(caller, 0)

    def add(self, caller: str) -> None:
        self._expiries.pop(caller, None)
        self._expiries[caller] = time.monotonic() + _SECONDS_TRUSTED
        while (oldest := next(iter(self._expiries))) != caller and oldest not in self:
            del self._expiries[oldest]

    def note_status(self, caller: str, status: int) -> None:
        """Providers refuse a key with 400, 401, 402 or 403. A rate limit says nothing against it."""
        if 400 <= status < 500 and status != 429:
            self._expiries.pop(caller, None)

"""Telling a service that is down from a call that was wrong. Clients are known by name, so that none is imported."""

import re

_KIND = re.compile(
    r"Connect(?:ion)?\w*Error|Timeout|TimedOut|NetworkError|RemoteProtocol|Unavailable|RateLimit|gaierror"
)
# Database drivers and MCP have one exception for everything. Another's message may only quote the model's input.
_VAGUE = {"OperationalError", "InterfaceError", "MCPError", "McpError", "ToolFailed"}
_CAUSE = re.compile(r"connection (?:refused|reset|closed|failed)|(?:could not|can't|cannot) connect|timed out", re.I)
_STATUSES = (408, 429, 502, 503, 504)
_DEEPEST = 8


def is_outage(error: BaseException | None) -> bool:
    for _ in range(_DEEPEST):
        if error is None:
            break
        kinds = [kind.__name__ for kind in type(error).__mro__]
        holders = error, getattr(error, "response", None)
        statuses = [getattr(holder, name, None) for holder in holders for name in ("status", "status_code")]
        if any(map(_KIND.search, kinds)) or any(status in _STATUSES for status in statuses):
            return True
        if _VAGUE.intersection(kinds) and _CAUSE.search(str(error)):
            return True
        error = error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__ or error.__context__
    return False

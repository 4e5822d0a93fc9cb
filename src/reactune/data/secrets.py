"""The teacher's key comes from the environment, and never reaches a file or a message."""

import os

KEY_VARIABLE = "OPENAI_API_KEY"
# Local servers are often given a stand-in such as "none" or "EMPTY", which is also an everyday word.
_SHORTEST_KEY = 8


def api_key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def without_keys(text: str) -> str:
    """Servers and tools echo keys in their error messages."""
    key = api_key()
    return text.replace(key, "[key]") if len(key) >= _SHORTEST_KEY else text

"""Whether a request is like those that a student learnt from."""

import re
from collections.abc import Iterable

from reactune.core.text import words

_PIECE = 4
_LEAST_SHARE = 0.5
_USERS_LINE = re.compile(r"^\W{0,8}(?:user|human)\W{0,3}:", re.IGNORECASE | re.MULTILINE)
_AGENTS_LINE = re.compile(r"^\W{0,8}(?:assistant|ai|response)\W{0,3}:", re.IGNORECASE | re.MULTILINE)


def _pieces(text: str) -> set[str]:
    """Parts of words, so that "booked" is like "book". Numbers and codes are new each time, and say nothing."""
    spelt = (f" {word} " for word in words(text).split() if not any(map(str.isdigit, word)))
    pieces = {word[start : start + _PIECE] for word in spelt for start in range(max(1, len(word) - _PIECE + 1))}
    return pieces or {""}  # a request with no word is only like another such


def _quotes_a_chat(text: str) -> bool:
    return bool(_USERS_LINE.search(text) and _AGENTS_LINE.search(text))


def _lines(text: str) -> set[int]:
    """Without their numbers, as a reminder may hold the time."""
    return {hash(re.sub(r"\d+", "", words(line))) for line in text.splitlines() if line.strip()}


class Familiarity:
    def __init__(self, requests: Iterable[str]) -> None:
        self._known: set[str] = set()
        self._lines: set[int] = set()
        self._has_read_chats = False
        for request in requests:
            self._known |= _pieces(request)
            self._lines |= _lines(request)
            self._has_read_chats = self._has_read_chats or _quotes_a_chat(request)

    def has_read(self, text: str) -> bool:
        return _lines(text) <= self._lines

    def is_about_a_chat(self, request: str) -> bool:
        """A chat front asks for a title or tags by quoting the chat, and the student would do again what it reads."""
        return not self._has_read_chats and _quotes_a_chat(request)

    def knows(self, request: str) -> bool:
        pieces = _pieces(request)
        return len(pieces & self._known) >= _LEAST_SHARE * len(pieces) and not self.is_about_a_chat(request)

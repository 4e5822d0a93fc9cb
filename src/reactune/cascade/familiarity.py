"""Whether a request is like those that a student learnt from."""

from collections.abc import Iterable

from reactune.core.text import words

_PIECE = 4
_LEAST_SHARE = 0.5


def _pieces(text: str) -> set[str]:
    """Parts of words, so that "booked" is like "book". Numbers and codes are new each time, and say nothing."""
    spelt = (f" {word} " for word in words(text).split() if not any(map(str.isdigit, word)))
    pieces = {word[start : start + _PIECE] for word in spelt for start in range(max(1, len(word) - _PIECE + 1))}
    return pieces or {""}  # a request with no word is only like another such


class Familiarity:
    def __init__(self, requests: Iterable[str]) -> None:
        self._known = {piece for request in requests for piece in _pieces(request)}

    def knows(self, request: str) -> bool:
        pieces = _pieces(request)
        return len(pieces & self._known) >= _LEAST_SHARE * len(pieces)

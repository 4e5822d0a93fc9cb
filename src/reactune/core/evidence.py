"""What an episode observed, and whether its answer can be found there."""

from reactune.core.records import FINISH, Episode
from reactune.core.text import YES_OR_NO, mentions, signed_words, words

_YES_OR_NO = YES_OR_NO | set(
    map(
        words,
        ["true", "false", "はい", "いいえ", "是", "否", "不是", "네", "예", "아니요", "아니오", "हाँ", "हां", "नहीं"],
    )
)


def observed(episode: Episode) -> list[str]:
    # An error message that quotes the model's own input is no evidence.
    seen = [episode.opening, *(step.observation for step in episode.steps if not step.fault and step.tool != FINISH)]
    return [text for text in seen if text]


def can_be_copied(answer: str | None) -> bool:
    return bool(answer) and words(answer or "") not in _YES_OR_NO


def shows(texts: list[str], answers: list[str]) -> bool:
    return any(mentions(text, answer) or _same_number(text, answer) for text in texts for answer in answers)


def is_supported(episode: Episode) -> bool:
    return shows(observed(episode), [episode.answer or "", *(episode.expected if episode.success else ())])


def _same_number(text: str, answer: str) -> bool:
    """So that 1,250.00 in an observation supports the answer 1250."""

    def plain(word: str) -> str:
        word = word.replace(",", "")
        return word.rstrip("0").removesuffix(".") if "." in word else word

    wanted = plain(signed_words(answer))
    return wanted.removeprefix("-")[:1].isdigit() and wanted in map(plain, signed_words(text).split())

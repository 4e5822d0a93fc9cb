"""What an episode observed, and whether its answer can be found there."""

from reactune.core.records import FINISH, Episode
from reactune.core.text import words
from reactune.scoring.answers import shows

_IN_SEVERAL_LANGUAGES = "yes no noanswer true false はい いいえ 是 否 不是 네 예 아니요 아니오 हाँ हां नहीं"
_YES_OR_NO = set(map(words, _IN_SEVERAL_LANGUAGES.split()))


def observed(episode: Episode) -> list[str]:
    # An error message that quotes the model's own input is no evidence.
    seen = [episode.opening, *(step.observation for step in episode.steps if not step.fault and step.tool != FINISH)]
    return [text for text in seen if text]


def can_be_copied(answer: str | None) -> bool:
    return bool(answer) and words(answer or "") not in _YES_OR_NO


def is_supported(episode: Episode) -> bool:
    return shows(observed(episode), [episode.answer or "", *(episode.expected if episode.success else ())])

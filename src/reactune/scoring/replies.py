"""Whether two replies say the same, where their words are a free choice."""

from collections.abc import Sequence

from reactune.core.records import FINISH, Episode, Step
from reactune.core.text import folded, from_literal, leaves
from reactune.scoring.calls import same_turn
from reactune.scoring.copying import MOST_WORDS_IN_A_VALUE
from reactune.scoring.seen import NUMBER, by_value, pieces


def turns_agree(own: Sequence[Step], theirs: Sequence[Step], before: Episode, *, free_replies: bool) -> bool:
    """`before` is the conversation up to this turn."""
    if free_replies and own[0].tool == theirs[0].tool == FINISH:
        return same_facts(own[0].input_text, theirs[0].input_text, before)
    return same_turn(own, theirs)


def same_facts(first: str, second: str, before: Episode) -> bool:
    """The same new numbers, and mostly the same of the tools' other values. It cannot tell a yes from a no."""
    said = "\n".join([before.question, *before.user_messages])
    if _numbers(first) - _numbers(said) != _numbers(second) - _numbers(said):
        return False
    results = (value for step in before.calls for _, value in leaves(from_literal(step.observation or "")))
    values = {_phrase(one) for one in results if isinstance(one, str) and 0 < len(pieces(one)) <= MOST_WORDS_IN_A_VALUE}
    ours, theirs, asked = map(_phrase, (first, second, said))
    news = [value for value in values if value not in asked and (value in ours or value in theirs)]
    in_both = sum(value in ours and value in theirs for value in news)
    return 2 * in_both >= max(sum(value in text for value in news) for text in (ours, theirs))


def _numbers(text: str) -> set[str]:
    return set(map(by_value, NUMBER.findall(folded(text))))


def _phrase(text: str) -> str:
    return f" {' '.join(pieces(text))} "

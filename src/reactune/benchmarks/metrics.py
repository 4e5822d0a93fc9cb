"""HotpotQA's published metrics, which the other benchmarks borrow. Changing them would change published scores."""

import re
import string

from reactune.scoring.answers import overlap_f1

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
YES_OR_NO = frozenset({"yes", "no", "noanswer"})


def normalise(text: str) -> str:
    return " ".join(_ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def token_f1(answer: str, expected: str) -> float:
    ours, theirs = normalise(answer), normalise(expected)
    if ours != theirs and {ours, theirs} & YES_OR_NO:
        return 0.0
    return overlap_f1(ours.split(), theirs.split())

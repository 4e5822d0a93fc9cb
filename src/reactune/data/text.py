"""Comparing texts as HotpotQA's official scorer does, and naming values by their content."""

import hashlib
import json
import re
import string
from collections import Counter

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_WORD = re.compile(r"\d+(?:[.,:]\d+)*(?!\w)|\w+")
YES_OR_NO = frozenset({"yes", "no", "noanswer"})


def normalise(text: str) -> str:
    return " ".join(_ARTICLES.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split())


def token_f1(answer: str, expected: str) -> float:
    ours, theirs = normalise(answer), normalise(expected)
    if ours != theirs and {ours, theirs} & YES_OR_NO:
        return 0.0
    shared = (Counter(ours.split()) & Counter(theirs.split())).total()
    return 2 * shared / (len(ours.split()) + len(theirs.split())) if shared else 0.0


def words(text: str) -> str:
    """The text without case, punctuation or spacing. A number such as 3.5 or 08:15 stays whole."""
    return " ".join(_WORD.findall(text.casefold()))


def mentions(text: str, phrase: str) -> bool:
    """Whether `phrase` stands in `text` as whole words: 42 is not in 420."""
    wanted = words(phrase)
    return f" {wanted} " in f" {words(text)} " if wanted else bool(phrase.strip()) and phrase in text


def well_formed(text: str) -> str:
    """Replace lone surrogates, which JSON and Python allow but UTF-8 files and tokenizers do not."""
    return text.encode(errors="replace").decode()


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:16]

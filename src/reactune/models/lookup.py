"""Guessing a reply's next tokens from its context, from which an agent copies much: labels, titles, answers."""

# Longer guesses save more passes, but on a CPU the wrong ones cost more than that.
_ENDING = 2
_GUESSED = 2


def as_text(tokens: list[int]) -> str:
    """A character for each token, so that `str` does the searching."""
    return "".join(map(chr, tokens))


def guess(context: str) -> list[int]:
    """What followed when the context's ending last occurred."""
    place = context.rfind(context[-_ENDING:], 0, -1)
    return list(map(ord, context[place + _ENDING :][:_GUESSED])) if place >= 0 else []

"""Guessing a reply's next tokens from its context, from which an agent copies much: labels, titles, answers."""

_ENDINGS = (8, 3, 1)
MOST_GUESSED = 7
_TOKENS_REMEMBERED = 4096


def as_text(tokens: list[int]) -> str:
    """A character for each token, so that `str` does the searching."""
    return "".join(map(chr, tokens))


def remember(recent: str, prompt: list[int], output: list[int]) -> str:
    """With the end of the prompt, by which the reply's start is found again."""
    return (recent + as_text(prompt[-max(_ENDINGS) :] + output))[-_TOKENS_REMEMBERED:]


def guess(context: str) -> list[int]:
    """What followed when the context's ending last occurred. A longer ending goes first."""
    for ending in (context[-length:] for length in _ENDINGS):
        if (place := context.rfind(ending, 0, -1)) >= 0:
            return list(map(ord, context[place + len(ending) :][:MOST_GUESSED]))
    return []

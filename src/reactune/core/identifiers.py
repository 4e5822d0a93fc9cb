"""Values that an agent can only have copied, such as a booking code, and whether it had seen them."""

import json
import re
from collections.abc import Iterator, Sequence

from reactune.core.records import Episode, Step
from reactune.core.text import folded, leaves

_TOKEN = re.compile(r"[a-z0-9]++(?:[_.+@-][a-z0-9]++)*+")
_EMAIL = re.compile(r".+@.+\.[a-z]{2,}")
# What a model may rightly spell anew: "24-hour", "100kg", "30am", and the parts of a timestamp.
_QUANTITY = re.compile(r"\d[\d.]*+(?:[a-z]{1,3}|(?:-[a-z]++)++)|[\d-]++t[\d.+-]*+z?|[a-z-]+-\d{1,2}")
ID_NAME = re.compile(r"(?:^|[_-])(?i:ids?|ref|reference|sku|code)$|[a-z]I[Dd]s?$")
_SHORTEST_CODE = 5


def identifiers(step: Step) -> Iterator[str]:
    """Those in a call or a reply, in lower case."""
    for name, value in leaves(step.input):
        text = folded(str(value))
        if ID_NAME.search(name) and any(map(str.isdigit, text)) and len(text.split()) == 1:
            yield text
        else:
            yield from filter(_is_identifier, _TOKEN.findall(text))


def _is_identifier(token: str) -> bool:
    is_code = len(token) >= _SHORTEST_CODE and re.search(r"\d", token) and re.search("[a-z]", token)
    return bool((is_code and not _QUANTITY.fullmatch(token)) or ("@" in token and _EMAIL.fullmatch(token)))


class Seen:
    """What the user and the tools have said so far. The agent's own words are no evidence."""

    def __init__(self, episode: Episode, instructions: str) -> None:
        self._texts: list[str] = []
        self._tokens: set[str] = set()
        schemas = json.dumps(episode.tools, ensure_ascii=False)
        earlier = (turn.content for turn in episode.history)
        for text in instructions, episode.system, schemas, *earlier, episode.question, episode.opening:
            self.add(text)

    def add(self, text: str | None) -> None:
        self._texts.append(plain := folded(text or ""))
        self._tokens.update(_TOKEN.findall(plain))

    def add_results(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if not (step.fault or step.refused):  # an error often quotes the call
                self.add(step.observation)

    def lacks(self, steps: Sequence[Step]) -> str | None:
        """The first identifier of a turn that stands nowhere before it."""
        return next((one for step in steps for one in identifiers(step) if not self._has(one)), None)

    def _has(self, value: str) -> bool:
        if value in self._tokens:
            return True
        whole = re.compile(rf"(?<![0-9]){re.escape(value)}(?![0-9])")
        return any(value in text and whole.search(text) for text in self._texts)

"""The values that look like ids, to which a copy may give other digits."""

import re
from collections.abc import Iterator

from reactune.core.records import Step
from reactune.core.text import folded, leaves
from reactune.scoring.copying import is_code
from reactune.scoring.seen import ADDRESS

_TOKEN = re.compile(r"[a-z0-9]++(?:[_.+@-][a-z0-9]++)*+")
ID_NAME = re.compile(r"(?:^|[_-])(?i:ids?|ref|reference|sku|code)$|[a-z]I[Dd]s?$")


def identifiers(step: Step) -> Iterator[str]:
    """Those in a call or a reply, in lower case."""
    for name, value in leaves(step.input):
        text = folded(str(value))
        if ID_NAME.search(name) and any(map(str.isdigit, text)) and len(text.split()) == 1:
            yield text
        else:
            yield from (token for token in _TOKEN.findall(text) if is_code(token) or ADDRESS.fullmatch(token))

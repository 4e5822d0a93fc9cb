"""Indexing a dump of Wikipedia, one page at a time: HotpotQA's abstracts, or FEVER's pages."""

import html
import re
import unicodedata
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from pydantic import BaseModel, model_validator

from reactune.benchmarks.files import detokenised, unpacked
from reactune.benchmarks.index import Index, Page
from reactune.core.errors import InputError
from reactune.core.files import file_digest, read_records
from reactune.core.text import digest

_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}", "-COLON-": ":"}
_ESCAPE = re.compile("|".join(_ESCAPES))
_NUMBERED_LINE = re.compile(r"^(\d{1,6})\t([^\t\n]+)", re.M)


def _unescaped(text: str) -> str:
    return unicodedata.normalize("NFC", _ESCAPE.sub(lambda found: _ESCAPES[found[0]], text))


def fever_title(name: str) -> str:
    return _unescaped(name).replace("_", " ")


class _Entry(BaseModel):
    id: str | int = ""
    title: str | None = None
    text: list[str] | str = ""
    lines: str | None = None

    @model_validator(mode="after")
    def _is_of_either_dump(self) -> "_Entry":
        if self.lines is None and (self.title is None or isinstance(self.text, str)):
            raise ValueError("expected a title with a list of sentences in text, or an id with numbered lines")
        return self

    def page(self) -> Page:
        """FEVER's evidence is given by sentence number, so those go in `extra`."""
        if self.lines is None:
            return Page(html.unescape(self.title or ""), [text.strip() for text in self.text if text.strip()])
        numbered = {int(number): detokenised(_unescaped(text)) for number, text in _NUMBERED_LINE.findall(self.lines)}
        return Page(fever_title(str(self.id)), list(numbered.values()), list(numbered))


def index_dump(path: Path) -> tuple[str, Index]:
    """From a JSON Lines file, a folder of them, or an archive of that folder. Also returns a name for its content."""
    name = digest([file_digest(file) for file in _files(path)])
    return name, Index(name, lambda: _pages(unpacked(path)))


def _files(path: Path) -> list[Path]:
    files = sorted(file for file in path.rglob("wiki[-_]*") if file.is_file()) if path.is_dir() else [path]
    if not files:
        raise InputError(f"{path} holds no file named like wiki_00.bz2 or wiki-001.jsonl")
    return files


def _pages(path: Path) -> Iterator[Page]:
    pages = (entry.page() for file in _files(path) for entry in read_records(file, _Entry))
    written = (page for page in pages if page.title and page.sentences)
    if not (first := next(written, None)):
        raise InputError(f"{path} holds no page")
    return chain([first], written)

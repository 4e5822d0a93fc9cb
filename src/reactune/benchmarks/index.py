"""Pages in a tantivy index, built once and kept in the user's cache folder."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import tantivy

from reactune.store.cache import built_once

_LAYOUT = 2
_TITLE_BOOST = 3.0
_MAX_QUERY_WORDS = 64


@dataclass(frozen=True)
class Page:
    title: str
    sentences: list[str]
    extra: Any = None
    """Stored as JSON, and not searched."""


class Pages(Protocol):
    def page(self, title: str) -> Page | None: ...

    def similar_titles(self, text: str, count: int) -> list[str]: ...


class Index:
    def __init__(self, name: str, pages: Callable[[], Iterable[Page]]) -> None:
        """Open the index cached under `name`. `pages` is called only if it has to be built."""
        folder = built_once(f"index-{_LAYOUT}-{name}", lambda empty: _build(empty, pages()))
        self._index = tantivy.Index.open(str(folder))
        self._searcher = self._index.searcher()

    def page(self, title: str) -> Page | None:
        """The page of this title, in any letter case. Where two differ in case alone, the exact one."""
        found = self._search(tantivy.Query.term_query(self._index.schema, "key", _key(title)), 8)
        return min(found, key=lambda page: page.title != title.strip(), default=None)

    def similar(self, text: str, count: int) -> list[Page]:
        if not (words := plain_query(text, _MAX_QUERY_WORDS)):
            return []
        query = self._index.parse_query(words, ["title", "text"], field_boosts={"title": _TITLE_BOOST})
        return self._search(query, count)

    def similar_titles(self, text: str, count: int) -> list[str]:
        return [page.title for page in self.similar(text, count)]

    def _search(self, query: tantivy.Query, count: int) -> list[Page]:
        documents = (self._searcher.doc(address) for _, address in self._searcher.search(query, count).hits)
        return [Page(*json.loads(document["page"][0])) for document in documents]


def plain_query(text: str, most_words: int) -> str:
    """Lower-case words alone: nothing that a model writes is read as query syntax."""
    return " ".join(re.findall(r"[^\W_]+", text.lower())[:most_words])


def _key(title: str) -> str:
    return " ".join(title.casefold().split())


def _build(folder: Path, pages: Iterable[Page]) -> None:
    schema = tantivy.SchemaBuilder()
    schema.add_text_field("key", tokenizer_name="raw")
    schema.add_text_field("title", index_option="freq")
    schema.add_text_field("text", index_option="freq")
    schema.add_bytes_field("page", stored=True)
    # One thread keeps the order of pages, and so of equal scores, the same in every build.
    writer = tantivy.Index(schema.build(), path=str(folder)).writer(heap_size=256_000_000, num_threads=1)
    for page in pages:
        document = tantivy.Document(key=_key(page.title), title=page.title, text=" ".join(page.sentences))
        document.add_bytes("page", json.dumps([page.title, page.sentences, page.extra]).encode())
        writer.add_document(document)
    writer.commit()
    writer.wait_merging_threads()

"""The two tools of the ReAct paper, and the page that one episode has open."""

from reactune.benchmarks.index import Page, Pages

SUMMARY_SENTENCES = 5
SUGGESTIONS = 5
NOTHING_FOUND = ("No page", "No more results")


def summary(page: Page) -> str:
    return " ".join(page.sentences[:SUMMARY_SENTENCES])


def matches(page: Page, text: str) -> list[str]:
    return [sentence for sentence in page.sentences if text.casefold() in sentence.casefold()]


class Reader:
    def __init__(self, index: Pages, *, open_best: bool) -> None:
        self._index = index
        self._open_best = open_best
        self._page: Page | None = None
        self._looked_up = ("", 0)

    def search(self, title: str) -> str:
        """Open the Wikipedia page of one person, place, work or thing, and read its start."""
        if page := self._index.page(title):
            return self._open(page)
        similar = self._index.similar_titles(title, SUGGESTIONS)
        if self._open_best and (best := next(filter(None, map(self._index.page, similar)), None)):
            return f"({best.title}) {self._open(best)}"
        # The query is not echoed: a guess would then look as if a page had shown it.
        return f"No page has that title. Similar: {'; '.join(similar)}" if similar else "No page has that title."

    def lookup(self, word: str) -> str:
        """Read the next sentence of the open page that holds this word."""
        if self._page is None:
            return "No page is open. Search first."
        word = word.strip().casefold()
        number = self._looked_up[1] + 1 if self._looked_up[0] == word else 1
        self._looked_up = (word, number)
        found = matches(self._page, word)
        if number > len(found):
            return "No more results."
        return f"(Result {number} / {len(found)}) {found[number - 1]}"

    def _open(self, page: Page) -> str:
        self._page, self._looked_up = page, ("", 0)
        return summary(page)

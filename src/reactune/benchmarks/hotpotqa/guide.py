"""A scripted reader for HotpotQA.

It knows a training question's supporting titles and answer, but searches only under names that the
question or an observation has shown. A student that copies it is never taught to recall a title.
"""

import re
from collections.abc import Sequence

from reactune.benchmarks.hotpotqa.reader import matches, summary
from reactune.benchmarks.index import Page, Pages
from reactune.core.records import FINISH, Step, Task
from reactune.core.text import words
from reactune.scoring.answers import mentions

_PAGE_START_CHARS = 60
_SHORTEST_KEYWORD = 4


def next_step(index: Pages, task: Task, opening: str | None, steps: Sequence[Step]) -> Step:
    answer = task.answers[0]
    observations = [step.observation or "" for step in steps]
    pages = [page for title in task.metadata["supporting_titles"] if (page := index.page(title))]
    read = [page for page in pages if any(shows(observation, page) for observation in observations)]
    answer_seen = any(mentions(observation, answer) for observation in observations)

    if task.extractive and not answer_seen and steps:
        for page in read:
            if shows(observations[-1], page) and (keyword := keyword_for(page, task.question, answer)):
                return look_up(keyword)

    tried = {words(str(step.input)) for step in steps if step.tool == "search"}
    unread = [page for page in pages if page not in read]
    # A suggestion is followed at once. Otherwise names are taken in the order in which they were shown.
    shown = [text for text in observations[-1:] if not any(shows(text, page) for page in read)]
    for text in (*shown, task.question, *observations):
        names = [name for page in unread if (name := name_in(text, page.title)) and words(name) not in tried]
        if names:
            name = min(names, key=lambda name: words(text).find(words(name)))
            return search_for(name)

    enough = len(read) == len(task.metadata["supporting_titles"]) or (read and task.kind == "bridge")
    if enough and (answer_seen or not task.extractive):
        # A small model answers better with the question just before the answer.
        return Step(thought=f"Now I can answer: {task.question}", tool=FINISH, input=answer)
    return Step(thought="I cannot find the answer.", tool=FINISH, input="")


def search_for(name: str) -> Step:
    return Step(thought=f"I need to read about {name}.", tool="search", input=name)


def look_up(word: str) -> Step:
    return Step(thought=f"I need more about {word}.", tool="lookup", input=word)


def shows(observation: str, page: Page) -> bool:
    return summary(page)[:_PAGE_START_CHARS] in observation


def name_in(text: str, title: str) -> str | None:
    """The fullest form of a title that the text shows: "Paris, Texas (film)", "Paris, Texas" or "Paris"."""
    plain = re.sub(r" \([^()]*\)$", "", title)
    return next((name for name in (title, plain, plain.partition(",")[0]) if mentions(text, name)), None)


def keyword_for(page: Page, question: str, answer: str) -> str | None:
    """A word of the question whose first match on the page holds the answer."""
    for word in sorted(words(question).split(), key=len, reverse=True):
        found = matches(page, word)
        if len(word) >= _SHORTEST_KEYWORD and found and mentions(found[0], answer):
            return word
    return None

"""A scripted fact checker. Its first two calls and its thoughts do not depend on the label.

It looks up the claim's last word, and notes any denial. A tiny student can follow those cues, shallow as they are,
where it learns nothing from a page and a verdict alone.
"""

import re
from collections.abc import Sequence
from itertools import dropwhile

from reactune.benchmarks.hotpotqa.guide import keyword_for, look_up, name_in, search_for, shows
from reactune.benchmarks.hotpotqa.reader import NOTHING_FOUND
from reactune.benchmarks.index import Index, Page
from reactune.core.records import FINISH, Step, Task
from reactune.core.text import words

_CANDIDATES = 20
_SENTENCE_START_CHARS = 120
_CAPITALISED_RUN = re.compile(r"[A-Z][\w'-]*(?: [A-Z][\w'-]*)*")
_DENIAL = re.compile(r"\b(?:not|never|no|zero|only|solely|exclusively|incapable|unable|refused|failed|yet)\b|n't\b")

Evidence = list[tuple[Page, str]]


def page_named_in(index: Index, claim: str) -> str | None:
    """The first name in the claim that a page has, at its longest."""
    names = [name for title in index.similar_titles(claim, _CANDIDATES) if (name := name_in(claim, title))]
    return min(names, key=lambda name: (words(claim).find(words(name)), -len(name)), default=None)


def unseen_evidence(index: Index, task: Task, observations: Sequence[str]) -> list[Evidence]:
    """What is still to be read of each evidence set that the index holds whole, the least first."""
    left = []
    for wanted in task.metadata.get("evidence", ()):
        pages = [(index.page(title), number) for title, number in wanted]
        held = [
            (page, page.sentences[page.extra.index(number)]) for page, number in pages if page and number in page.extra
        ]
        if len(held) == len(wanted):
            left.append(
                [one for one in held if not any(one[1][:_SENTENCE_START_CHARS] in text for text in observations)]
            )
    return sorted(left, key=len)


def next_step(index: Index, task: Task, opening: str | None, steps: Sequence[Step]) -> Step:
    # It starts over if another agent's steps opened no page.
    steps = list(dropwhile(lambda step: step.tool != "search", (step for step in steps if not step.fault)))
    claim, observations = task.question, [step.observation or "" for step in steps]
    if not steps:
        return search_for(page_named_in(index, claim) or max(_CAPITALISED_RUN.findall(claim), key=len, default=claim))
    last_word = words(claim).rpartition(" ")[2]
    if len(steps) == 1:
        return Step(thought=f"The claim ends in {last_word}. Does the page have it?", tool="lookup", input=last_word)
    left = unseen_evidence(index, task, observations)
    if not task.metadata["evidence"] or [] in left:
        found = f"The page {'lacks' if observations[1].startswith(NOTHING_FOUND) else 'has'} {last_word}."
        denied = f"denies, with {denial[0]}" if (denial := _DENIAL.search(claim)) else "denies nothing"
        return Step(thought=f"{found} The claim {denied}.", tool=FINISH, input=task.answers[0])

    tried = {(step.tool, words(step.input_text)) for step in steps}
    last_opened = next(step.observation or "" for step in reversed(steps) if step.tool == "search")
    for page, sentence in (one for evidence in left for one in evidence):
        if shows(last_opened, page):
            if (word := keyword_for(page, claim, sentence)) and ("lookup", word) not in tried:
                return look_up(word)
            continue
        for text in (*reversed(observations), claim):
            if (name := name_in(text, page.title)) and ("search", words(name)) not in tried:
                return search_for(name)
    return Step(thought="I cannot find the evidence.", tool=FINISH, input="")

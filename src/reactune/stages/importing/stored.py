"""Finding the stored episodes that a log holds again: corrected, or grown longer."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from reactune.core.records import Episode
from reactune.core.redaction import Redact
from reactune.core.text import digest
from reactune.logs.logged import Logged
from reactune.migrations import name_of_turn, names_of_turns

_BULK = {"steps": [], "system": "", "tools": []}


class StoredImports:
    """Each is claimed once, so that a log that holds one conversation twice keeps both."""

    def __init__(self, episodes: Iterable[Episode], redact: Redact) -> None:
        self._redact = redact
        self._left: defaultdict[str | None, list[Episode]] = defaultdict(list)
        outlines = (one.model_copy(update=_BULK) for one in episodes if one.source == "import" and not one.recorded)
        for episode in sorted(outlines, key=lambda one: one.key):
            self._left[name_of_turn(episode) if episode.format_version == 1 else episode.fingerprint].append(episode)

    def claim(self, conversations: Mapping[int, Logged]) -> dict[int, list[Episode]]:
        """What each replaces: its copy and its requests, or one that it began with, or one with its id and question.

        Those episodes come without their steps, system prompts and tools.
        """
        found: dict[int, list[Episode]] = {number: [] for number in conversations}

        def for_the_rest(take: Callable[[Logged], list[Episode]]) -> None:
            for number in [number for number, same in found.items() if not same] if any(self._left.values()) else []:
                found[number] = take(conversations[number])

        for_the_rest(lambda one: self._take([one.name], one))
        for number in found if any(self._left.values()) else ():
            one = conversations[number]
            found[number] += [old for name in reversed(one.absorbed) for old in self._take([name], one)]
        for_the_rest(lambda one: self._take(reversed(one.beginnings()), one) or self._take_turns(one))
        left = (one for stored in self._left.values() for one in stored if one.conversation_id)
        by_id = {(one.conversation_id, one.question): [one] for one in left}
        for_the_rest(lambda one: by_id.pop((digest(one.labels.conversation_id), self._redact(one.question)), []))
        return found

    def _take(self, names: Iterable[str], logged: Logged) -> list[Episode]:
        own = logged.labels.conversation_id and digest(logged.labels.conversation_id)
        for stored in (self._left.get(name, []) for name in names):
            fitting = [one for one in stored if not own or one.conversation_id in ("", own)]
            if best := min(fitting, key=lambda one: one.task_id != logged.labels.task_id, default=None):
                stored.remove(best)
                return [best]
        return []

    def _take_turns(self, logged: Logged) -> list[Episode]:
        names = names_of_turns(logged.question, logged.steps, self._redact)
        return [self._left[name].pop(0) for name in names if self._left.get(name)]

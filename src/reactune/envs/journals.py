"""What a run remembers of its tool calls: results to replay, and effects that must not happen again."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path

from pydantic import BaseModel

from reactune.core.files import append_record, read_mended
from reactune.core.redaction import Redact
from reactune.core.secrets import storable
from reactune.core.text import digest
from reactune.envs.base import NotRun
from reactune.tools.tool import Arguments, Tool, as_json

Call = Callable[[], Awaitable[str]]


class Entry(BaseModel):
    episode: str = ""
    tool: str
    arguments: str
    """A digest, so that nothing in them needs redacting."""
    result: str | None = None
    redacted: bool = False

    def hidden(self, redact: Redact) -> "Entry":
        result = self.result and redact(self.result)
        return self if result == self.result else self.model_copy(update={"result": result, "redacted": True})


def _entry(tool: Tool, arguments: Arguments, episode: str = "") -> Entry:
    return Entry(episode=episode, tool=tool.name, arguments=digest(as_json(arguments)))


class Recording:
    """Gives every arm the first result that a call ever had."""

    def __init__(self, path: Path, redact: Redact | None, *, may_call: bool) -> None:
        self._path, self._redact, self._may_call = path, redact or str, may_call
        self._stored = {(entry.tool, entry.arguments): entry for entry in read_mended(path, Entry)}
        # An agent cannot pass on a placeholder, so the tool is asked again where it may be.
        self._results = {key: one.result or "" for key, one in self._stored.items() if not (one.redacted and may_call)}

    async def result(self, tool: Tool, arguments: Arguments, call: Call) -> str:
        entry = _entry(tool, arguments)
        key = entry.tool, entry.arguments
        if key not in self._results:
            if not self._may_call:
                raise NotRun(f"{tool.name} has no result for this input.", "not_recorded")
            entry.result = storable(await call())
            self._results.setdefault(key, entry.result)  # another episode may have made the same call meanwhile
            if key not in self._stored:
                self._stored[key] = entry
                append_record(self._path, entry.hidden(self._redact))
        return self._results[key]


class EffectLog:
    """Real effects, written down before they happen. An episode that starts over does not cause them again."""

    def __init__(self, path: Path, redact: Redact | None) -> None:
        self._path, self._redact = path, redact or str
        self._earlier: defaultdict[tuple[str, str], dict[str, str | None]] = defaultdict(dict)
        for entry in read_mended(path, Entry):
            self._earlier[entry.episode, entry.tool][entry.arguments] = entry.result

    async def result(self, episode: str, tool: Tool, arguments: Arguments, call: Call) -> str:
        entry, earlier = _entry(tool, arguments, episode), self._earlier[episode, tool.name]
        if (result := earlier.get(entry.arguments)) is not None:
            del earlier[entry.arguments]
            return result
        # A model that starts over may word the same email differently.
        if earlier:
            raise NotRun(f"{tool.name} was not run: an earlier try at this task may have done so already.")
        append_record(self._path, entry)
        result = await call()
        append_record(self._path, entry.model_copy(update={"result": storable(result)}).hidden(self._redact))
        return result

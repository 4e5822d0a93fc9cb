"""What a run folder of an earlier format lacks. Its episodes and students are read as they are.

A config file may stand alone, so `config/loading.py` upgrades that as it reads it. `traffic/moving.py` takes in format
2's journals.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce

from reactune.config.schema import Config
from reactune.core.errors import ReactuneError
from reactune.core.files import read_records
from reactune.core.funnel import Dropped
from reactune.core.records import FINISH, Episode, Step, exchanges, final_answer
from reactune.core.redaction import Redact
from reactune.core.text import digest
from reactune.envs.copies import copied_digests
from reactune.models.downloads import local_models
from reactune.staleness import FILTER, REDACT, redactor_digest
from reactune.store.edits import mark_as_written, unfiltered, unfiltered_digest
from reactune.store.folder import CONTENTS, RunFolder
from reactune.store.imported import imported_tasks
from reactune.store.stage_records import StageRecord
from reactune.traffic.database import Database
from reactune.traffic.reading import conversations_of


def upgrade_from_format_1(config: Config, folder: RunFolder) -> None:
    """A folder that is busy or read-only is upgraded in memory alone, which is enough for reading it."""
    if CONTENTS in folder.stages():
        return
    # It hashed neither weights nor the tools' modules. What is there now counts only once it changes.
    for name, _ in local_models(config):
        folder.contents.of_weights(name)
    folder.contents.at_upgrade = [*folder.contents.weights.values(), *copied_digests(config, folder)]
    with suppress(OSError, ReactuneError), folder.locked():
        _record_what_the_filters_kept(folder)
        if REDACT not in folder.stages() and redactor_digest(config):
            # It redacted episodes and nothing else, and kept no record of that.
            is_redacted = all(one.redacted_from for one in folder.read(folder.episodes))
            folder.record_stage(REDACT, StageRecord(settings={"episodes": is_redacted}))
        folder.record_stage(CONTENTS, StageRecord(settings=folder.contents.model_dump()))


def _record_what_the_filters_kept(folder: RunFolder) -> None:
    """So that any edit of `kept.jsonl` can be told."""
    if not folder.kept.exists():
        return
    record = folder.stage(FILTER)
    record.settings.pop("before practice", None)
    folder.record_stage(FILTER, record)
    if record.settings.get("episodes") == unfiltered_digest(folder) and not folder.kept_as_written.exists():
        dropped = {one.key for one in read_records(folder.dropped, Dropped, appended=True)}
        mark_as_written(folder, (one for one in unfiltered(folder) if one.key not in dropped), is_in_file=False)


def link_format_2_episodes(folder: RunFolder, database: Database) -> int:
    """Give each episode that came from the journals the number of its conversation. Return the highest of those."""
    names = [one.fingerprint for one in folder.read(folder.episodes) if one.source == "import" and not one.recorded]
    if not (found := conversations_of(database, list(filter(None, names)))):
        return 0
    numbers: defaultdict[str, dict[int, None]] = defaultdict(dict)

    def linked(episode: Episode) -> Episode:
        if row := found.get(episode.fingerprint or ""):
            episode.recorded, episode.user, episode.time = row.number, row.user or "", row.last_seen
        return episode

    for episode in map(linked, folder.read(folder.episodes)):
        numbers[episode.task_id][episode.recorded] = None
    tasks = imported_tasks(folder)
    folder.write(
        folder.imported_tasks, (one.model_copy(update={"recorded": n}) for one in tasks for n in numbers[one.id])
    )
    folder.write(folder.episodes, map(linked, folder.read(folder.episodes)))
    return max(int(row.number) for row in found.values())


def name_of_turn(episode: Episode) -> str:
    """Format 1 imported an episode for each message of the user's. A new import of the log replaces those."""
    asked = [*(turn.content for turn in episode.history if turn.role == "user"), episode.question]
    return digest(reduce(digest, asked, ""), episode.answer or None)


def names_of_turns(question: str, steps: Sequence[Step], redact: Redact) -> Iterator[str]:
    """Those that format 1's episodes of this conversation would have."""
    asked, name = question, ""
    for exchange in (steps[one] for one in exchanges(steps)):
        name = digest(name, redact(asked))
        reply = redact(final_answer(exchange[-1])) if exchange and exchange[-1].tool == FINISH else None
        yield digest(name, reply or None)
        asked = (exchange[-1].user_message if exchange else None) or ""

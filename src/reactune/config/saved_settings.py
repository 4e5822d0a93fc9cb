"""What was set on a run stays set, when a command names the config that the run began from.

It is a three-way merge of the file, the run's saved config, and a record of how the two stood at the last such command.
"""

from collections.abc import Callable, Mapping
from typing import Any

from reactune.config.schema import AUTO, Config
from reactune.config.yaml_text import Place
from reactune.core.text import digest

Entries = dict[Place, Any]
FileRecord = dict[str, list[str | None]]
"""By setting: a digest of what the file said, and one of what was saved, if that came from the file."""


def entries(tree: Mapping[str, Any]) -> Entries:
    """A section's keys one by one. What lies deeper goes together."""
    found: Entries = {}
    for name, section in tree.items():
        inner = section.items() if isinstance(section, dict) else [(None, section)]
        found |= {(name,) if key is None else (name, key): value for key, value in inner}
    return found


def remembered(file: Entries, saved: Entries, record: FileRecord) -> Entries:
    """The saved settings that did not come from the file, and that the file has not changed since."""
    # A record without this key is older than derived settings, which took the place of these lines in the recipes.
    from_recipes = [] if AUTO in record else [*Config.derived_places(), ("student", "instructions")]

    def stays(place: Place) -> bool:
        if place in from_recipes and place not in file:
            return True
        said, taken = record.get(_name(place), (None, None))
        return taken != digest(saved[place]) and (place not in file or said == digest(file[place]))

    return {place: saved[place] for place in saved if stays(place) and place != ("format_version",)}


def record_of(file: Entries, resolved: Entries, is_from_file: Callable[[Place], bool]) -> FileRecord:
    return {AUTO: []} | {
        _name(place): [digest(value), digest(resolved.get(place)) if is_from_file(place) else None]
        for place, value in file.items()
    }


def _name(place: Place) -> str:
    return ".".join(map(str, place))

"""From a preset or a YAML file, and overrides, to a checked Config."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError

from reactune.config import yaml_text
from reactune.config.keys import grant
from reactune.config.plugins import TOOLS, UnknownEnv, anchored
from reactune.config.saved_settings import FileRecord, entries, record_of, remembered
from reactune.config.schema import AUTO, ApiConfig, Config, McpServer, Section, StudentServerConfig, env_settings
from reactune.config.yaml_text import Place
from reactune.core.errors import InputError, did_you_mean
from reactune.core.files import read_text
from reactune.core.records import FORMAT_VERSION
from reactune.core.secrets import OPENAI_KEY

PRESETS = {path.stem: path for path in sorted((Path(__file__).parents[1] / "presets").glob("*.yaml"))}

Settings = Mapping[str, Any]
"""Overrides by dotted name: {"train.epochs": 3}."""


def find_config(source: str | Path) -> Path:
    if isinstance(source, str) and source in PRESETS:
        return PRESETS[source]
    if not Path(source).exists():
        raise InputError(f"{source} is neither a file nor a preset. {did_you_mean(str(source), PRESETS)}")
    return saved if (saved := Path(source) / "config.yaml").is_file() else Path(source)


def parse_settings(pairs: Iterable[str]) -> dict[str, Any]:
    """Read `--set key=value` flags. A value is text, unless it is a YAML list, mapping, truth value or null."""
    settings = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (equals and key.strip()):
            raise InputError(f"--set {pair}: expected key=value, such as train.epochs=3")
        is_yaml = text.startswith(("[", "{", "'", '"')) or text.lower() in ("", "null", "true", "false", "off", "on")
        typed = yaml_text.UNTYPED in key.strip().split(".")
        settings[key.strip()] = yaml_text.parse(text, f"--set {key}", typed=typed)[0] if is_yaml or typed else text
    return settings


@dataclass(frozen=True)
class Loaded:
    config: Config
    record: FileRecord | None
    """For the next command that names the file. None where the file is the run's own."""
    remembered: list[str]
    """The settings that an earlier command made."""
    is_format_1: bool


def load_config(path: Path | None, settings: Settings, *, run_code: bool = True) -> Config:
    return load(path, settings, run_code=run_code).config


def load(
    path: Path | None,
    settings: Settings,
    *,
    saved: Path | None = None,
    record: FileRecord | None = None,
    run_code: bool = True,
) -> Loaded:
    """The user's file over the run's `saved` config, and `settings` over both.

    A file's paths are relative to that file; those in `settings`, to the working folder.
    """
    (tree, lines), (saved_tree, saved_lines) = _read(path), _read(saved)
    settings = _cleared_to_auto(settings, ())
    in_file, before = deepcopy(entries(tree)), entries(saved_tree)
    kept = remembered(in_file, before, record or {}) if path else before
    flags: dict[str, Any] = {}
    flagged = [place for key, value in settings.items() for place in _put(flags, tuple(key.split(".")), value)]

    def origin_of(*place: str) -> Path | None:
        is_flagged = any(place[: len(one)] == one[: len(place)] for one in flagged)
        return None if is_flagged else saved if place[:2] in kept else path or saved

    def base_of(*place: str) -> Path:
        return origin.parent if (origin := origin_of(*place)) else Path.cwd()

    name = ("env", "name")
    env = anchored(str((in_file | kept | entries(flags)).get(name) or TOOLS), base_of(*name))
    if path and env != before.get(name, TOOLS):
        kept = {place: value for place, value in kept.items() if place[0] not in ("env", "score")}
    for place, value in kept.items():
        _section(tree, place[:-1])[place[-1]] = value
    for key, value in settings.items():
        _put(tree, tuple(key.split(".")), value)
    tree = _without_empty_sections(tree)
    if isinstance(tree.get("env"), dict):
        tree["env"]["name"] = env
    try:
        config = Config.model_validate(tree, context={"run_code": run_code})
    except ValidationError as error:
        place, cause = _explain(error, env)
        file = origin_of(*place)
        numbers = lines if file == path else saved_lines
        line = next((numbers[place[:end]] for end in range(len(place), 0, -1) if place[:end] in numbers), 1)
        raise InputError((f"{file}, line {line}: " if file else "") + f"{'.'.join(place)}: {cause}") from error

    def is_own(*place: str) -> bool:
        return place in entries(flags) or (place in in_file and place not in kept)

    for place, section in _sections(config, ()):
        _anchor_paths(section, partial(base_of, *place))
        if isinstance(section, ApiConfig):
            grant(section, partial(is_own, *place))
    is_format_1 = saved_tree.get("format_version") == "1"
    if not path:
        return Loaded(config, None, [], is_format_1)
    unusual = entries(config.model_dump(exclude_defaults=True, exclude={"provenance"}))
    return Loaded(
        config,
        record_of(
            in_file, entries(yaml_text.parse(dump_config(config), "")[0]), lambda place: origin_of(*place) == path
        ),
        [".".join(place) for place in kept if place in unusual and origin_of(*place)],
        is_format_1,
    )


def _cleared_to_auto(settings: Settings, section: Place) -> dict[str, Any]:
    """To clear a derived setting is to have it derived again."""
    cleared = dict(settings)
    for key, value in settings.items():
        place = (*section, *str(key).split("."))
        if isinstance(value, Mapping):
            cleared[key] = _cleared_to_auto(value, place)
        elif value is None and place in Config.derived_places():
            cleared[key] = AUTO
    return cleared


def _read(path: Path | None) -> tuple[dict[str, Any], dict[Place, int]]:
    tree, lines = yaml_text.parse(read_text(path), str(path)) if path else ({}, {})
    if not isinstance(tree, dict | None):
        raise InputError(f"{path}: expected settings, such as 'teacher: {{model: NAME}}'")
    tree = _without_empty_sections(tree or {})
    if tree.get("format_version") == "1":
        _upgrade_format_1(tree)
    return tree, lines


def _upgrade_format_1(tree: dict[str, Any]) -> None:
    for section in tree.values():
        if isinstance(section, dict) and section.get("key_variable") == OPENAI_KEY:
            del section["key_variable"]  # format 1 saved its default, which nobody chose
    if isinstance(tree.get("train"), dict):
        tree["train"].setdefault("reply_weight", "1")  # it had no such setting, so none is derived


def _without_empty_sections(tree: dict[str, Any]) -> dict[str, Any]:
    """A section with every line commented out reads as null."""
    return {key: value for key, value in tree.items() if value is not None or key not in Config.model_fields}


def _anchor_paths(section: BaseModel, base_of: Callable[[str], Path]) -> None:
    for name, value in section:
        base = base_of(name)
        if isinstance(value, Path):
            setattr(section, name, (base / value.expanduser()).resolve())
        elif isinstance(value, list) and value and isinstance(value[0], Path):
            setattr(section, name, [(base / one.expanduser()).resolve() for one in value])
        elif _is_model_folder(section, name, base):
            setattr(section, name, str((base / value).resolve()))


def with_settings(path: Path, settings: Settings) -> str:
    """The text of a config file with these changes. Its comments survive only if there are none."""
    load_config(path, settings)
    tree = yaml_text.parse(read_text(path), str(path))[0]
    for key, value in settings.items():
        _put(tree, tuple(key.split(".")), str(value) if isinstance(value, Path) else value)
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True) if settings else read_text(path)


def dump_config(config: Config) -> str:
    tree = config.model_dump(mode="json")
    tree["format_version"] = FORMAT_VERSION
    for name, section in config:
        if isinstance(section, Section):
            tree[name] |= dict.fromkeys(section.auto, AUTO)
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True)


def _put(tree: dict[Any, Any], place: Place, value: Any) -> list[Place]:
    """Set a value, and return the places set. A mapping adds to its section, as its keys one by one would."""
    if not isinstance(value, Mapping):
        _section(tree, place[:-1])[place[-1]] = value
        return [place]
    _section(tree, place)
    return [inner for key, item in value.items() for inner in _put(tree, (*place, str(key)), item)]


def _section(tree: dict[Any, Any], place: Place) -> dict[Any, Any]:
    for part in place:
        if not isinstance(tree.get(part), dict):
            tree[part] = {}
        tree = tree[part]
    return tree


def _sections(value: object, place: Place) -> Iterator[tuple[Place, BaseModel]]:
    if isinstance(value, BaseModel):
        yield place, value
    if isinstance(value, BaseModel | dict):
        for name, child in dict(value).items():
            yield from _sections(child, (*place, name))


def _is_model_folder(section: BaseModel, name: str, base: Path) -> bool:
    value = getattr(section, name)
    is_remote = isinstance(section, StudentServerConfig) or getattr(section, "base_url", None)
    is_local = name == "model" and value and not is_remote
    return bool(is_local) and (base / value).is_dir()


def _explain(error: ValidationError, env: str) -> tuple[Place, str]:
    problem = error.errors()[0]
    place = tuple(str(part) for part in problem["loc"] if part != "[key]")
    if problem["type"] == "extra_forbidden":
        return place, f"no such setting. {_suggest(place, env)}"
    if isinstance(unknown := problem.get("ctx", {}).get("error"), UnknownEnv):
        return (*place, "name"), str(unknown)
    if problem["type"] in ("model_type", "model_attributes_type", "dict_type"):
        return place, "expected a section, such as {name: value}"
    if problem["type"] == "list_type":
        return place, "expected a list, such as [one, two]"
    if place == ("format_version",) and problem["type"] == "less_than_equal":
        return place, "written by a newer reactune; upgrade to read it"
    return place, problem["msg"].removeprefix("Value error, ")


def _suggest(path: Place, env: str) -> str:
    """A like-named key of the same section or, failing that, this very key in another."""
    sections: dict[Place, type[BaseModel]] = {(): Config}
    for name, field in Config.model_fields.items():
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Section):
                sections[(name, *path[1:2] * (name == "variants"))] = kind
    sections["env",] = env_settings(env, run_code=path[0] == "env")
    if path[1:2] == ("mcp",):
        return did_you_mean(path[-1], McpServer.model_fields)
    own = sections.pop(path[:-1], Config)
    advice = did_you_mean(path[-1], own.model_fields)
    homes = [place[0] for place, kind in sections.items() if place and path[-1] in kind.model_fields]
    if advice.startswith("Choose") and homes and homes[0] != path[0]:
        return f"Did you mean '{homes[0]}.{path[-1]}'?"
    return advice

"""A config as others may see it: what shaped the results, and nothing of the machine or its accounts."""

from pathlib import Path
from typing import Any, Literal, get_origin

import yaml

from reactune.config.schema import Config, ToolsConfig
from reactune.core.secrets import without_places

_PRIVATE = {"base_url", "more_urls", "key_variable", "headers", "extra_body", "hosts"}


def shareable_config(config: Config) -> str:
    tree = {
        name: {key: value for key, value in section.items() if key not in _PRIVATE}
        if isinstance(section, dict)
        else section
        for name, section in config.model_dump().items()
    }
    if isinstance(config.env, ToolsConfig):
        tree["env"]["mcp"] = list(config.env.mcp)
    else:  # a plug-in's text may be anything, unless it is one of a few choices
        choices = {name for name, one in type(config.env).model_fields.items() if get_origin(one.annotation) is Literal}
        tree["env"] = {
            name: value
            for name, value in tree["env"].items()
            if name in ("name", *choices) or isinstance(value, int | float | Path)
        }
    return yaml.safe_dump(_plain(tree), sort_keys=False, allow_unicode=True)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return value if isinstance(value, int | float | None) else without_places(str(value))

"""The worlds that an agent acts in."""

from collections.abc import Callable
from typing import Any

from reactune.config import Config
from reactune.envs.base import Env
from reactune.envs.desk.env import DeskEnv
from reactune.envs.user import UserEnv
from reactune.envs.wiki.env import WikiEnv

ENVS: dict[str, Callable[[Any, int], Env]] = {"tools": UserEnv, "desk": DeskEnv, "wiki": WikiEnv}


def open_env(config: Config) -> Env:
    return ENVS[config.env.name](config.env, config.seed)

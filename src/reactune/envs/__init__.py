"""The worlds that an agent acts in."""

from reactune.config import Config, DeskConfig, WikiConfig
from reactune.data.folder import RunFolder
from reactune.envs.base import Env
from reactune.envs.desk.env import DeskEnv
from reactune.envs.user import UserEnv
from reactune.envs.wiki.env import WikiEnv


def open_env(config: Config, folder: RunFolder) -> Env:
    match config.env:
        case DeskConfig():
            return DeskEnv(config.env, config.seed)
        case WikiConfig():
            return WikiEnv(config.env, config.seed)
    return UserEnv(config, folder)

"""The worlds that an agent acts in."""

from reactune.config import AlfworldConfig, Config, DeskConfig, FeverConfig, MultiwozConfig, WebshopConfig, WikiConfig
from reactune.data.folder import RunFolder
from reactune.envs.alfworld.env import AlfworldEnv
from reactune.envs.base import Env
from reactune.envs.desk.env import DeskEnv
from reactune.envs.fever.env import FeverEnv
from reactune.envs.multiwoz.env import MultiwozEnv
from reactune.envs.user import UserEnv
from reactune.envs.webshop.env import WebshopEnv
from reactune.envs.wiki.env import WikiEnv


def open_env(config: Config, folder: RunFolder) -> Env:
    match config.env:
        case DeskConfig():
            return DeskEnv(config.env, config.seed)
        case WikiConfig():
            return WikiEnv(config.env, config.seed)
        case FeverConfig():
            return FeverEnv(config.env, config.seed)
        case AlfworldConfig():
            return AlfworldEnv(config.env, config.seed)
        case WebshopConfig():
            return WebshopEnv(config.env, config.seed)
        case MultiwozConfig():
            return MultiwozEnv(config.env, config.seed)
    return UserEnv(config, folder)

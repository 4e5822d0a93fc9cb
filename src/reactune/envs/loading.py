"""Opening the environment that a config names."""

from reactune.config.plugins import env_class
from reactune.config.schema import Config, ToolsConfig, UnloadedEnvSettings
from reactune.envs.base import Env
from reactune.envs.copies import DescribedEnv
from reactune.envs.tools_env import ToolsEnv
from reactune.store.folder import RunFolder


def open_env(config: Config, folder: RunFolder) -> Env:
    if isinstance(config.env, ToolsConfig):
        return ToolsEnv(config, folder)
    if isinstance(config.env, UnloadedEnvSettings):
        return DescribedEnv(folder)
    env: Env = env_class(config.env.name)(config.env, config.seed)
    return env


def open_small_talk(config: Config) -> Env:
    kind = env_class("personachat")
    env: Env = kind(kind.Settings(folder=config.chat.folder, eval_tasks=config.chat.eval_tasks), config.seed)
    return env

"""The typed settings of a run."""

from reactune.config.schema import (
    AgentConfig,
    CollectConfig,
    Config,
    DeskConfig,
    FilterConfig,
    ModelConfig,
    ToolsConfig,
    TrainConfig,
    WikiConfig,
)

__all__ = [
    "AgentConfig",
    "CollectConfig",
    "Config",
    "DeskConfig",
    "FilterConfig",
    "ModelConfig",
    "ToolsConfig",
    "TrainConfig",
    "WikiConfig",
]

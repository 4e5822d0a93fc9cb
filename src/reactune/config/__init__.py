"""The typed settings of a run."""

from reactune.config.schema import (
    AgentConfig,
    ApiConfig,
    CollectConfig,
    Config,
    DeskConfig,
    FilterConfig,
    JudgeConfig,
    McpServer,
    ModelConfig,
    ScoreConfig,
    ServeConfig,
    TeacherConfig,
    ToolsConfig,
    TrainConfig,
    WikiConfig,
)

__all__ = [
    "AgentConfig",
    "ApiConfig",
    "CollectConfig",
    "Config",
    "DeskConfig",
    "FilterConfig",
    "JudgeConfig",
    "McpServer",
    "ModelConfig",
    "ScoreConfig",
    "ServeConfig",
    "TeacherConfig",
    "ToolsConfig",
    "TrainConfig",
    "WikiConfig",
]

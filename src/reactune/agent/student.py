"""What is saved beside a tuned model, so that it is always prompted as it was trained."""

from pathlib import Path

from pydantic import BaseModel

from reactune.agent.agent import Agent
from reactune.config import Config, ModelConfig
from reactune.data.files import read_record
from reactune.data.records import FORMAT_VERSION
from reactune.data.report import TrainingResult
from reactune.envs.base import Env
from reactune.errors import InputError

RECORD_FILE = "reactune.json"


class Student(BaseModel):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    base_model: str
    revision: str | None
    method: str
    system_prompt: str
    format: str
    strategy: str
    training: TrainingResult
    question_digests: list[str]
    """Lets `compare` notice an evaluation task that was trained on, without holding its text."""

    @classmethod
    def find(cls, path: Path) -> "Student | None":
        return read_record(path / RECORD_FILE, cls) if (path / RECORD_FILE).exists() else None

    @classmethod
    def load(cls, path: Path) -> "Student":
        if not (student := cls.find(path)):
            raise InputError(f"{path} holds no trained student. Run `reactune train` first.")
        return student

    def agent(self, env: Env, config: Config) -> Agent:
        """With the run's present limits, and its own prompt."""
        settings = config.agent.model_copy(update={"format": self.format, "strategy": self.strategy})
        return Agent.build(env, settings, "short", system=self.system_prompt)

    def model(self, config: Config) -> ModelConfig:
        return config.student.model_copy(update={"model": self.base_model, "revision": self.revision})

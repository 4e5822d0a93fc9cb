"""What is saved beside a tuned model, so that it is always prompted as it was trained."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, field_validator

from reactune.config.schema import Config, ModelConfig, PromptStyle
from reactune.core.errors import InputError
from reactune.core.files import read_record
from reactune.core.records import FORMAT_VERSION
from reactune.envs.base import Env
from reactune.rollout.agent import Agent
from reactune.rollout.policies.strategies import STRATEGIES
from reactune.student.prompt_template import PromptTemplate
from reactune.student.tool_versions import ToolVersion
from reactune.tools.schemas import described_tool
from reactune.tools.tool import Tool

RECORD_FILE = "reactune.json"


class TrainingResult(BaseModel):
    episodes_by_source: dict[str, int]
    rows: int
    tokens: int
    trained_tokens: int
    too_long: int
    """Episodes, or pairs, that pass `train.max_tokens`."""
    turns: int = 0
    turns_left_out: int = 0
    """The turns of those episodes that lie past the limit."""
    copies: int = 0
    """Of those episodes, with other values."""
    small_talk: int = 0
    """How many of the imported episodes are Persona-Chat's."""
    losses: list[tuple[int, float]] = []
    validation_losses: list[tuple[int, float]] = []
    """On the episodes that were set apart to stop on. The student is that of the lowest."""
    derived: dict[str, bool | int | float | str] = {}
    """The `train` settings that were left to `auto`."""
    seconds: float = 0.0
    objective: Literal["sft", "dpo", "grpo"] = "sft"
    rewards: list[tuple[int, float]] = []
    """Under GRPO, the mean score at each step."""
    earlier: str = ""
    """What the student had learnt before it practised, in words."""
    earlier_rounds: list[dict[str, int]] = []
    """The episodes of each round before this one, by source."""

    def follow(self, before: "TrainingResult") -> None:
        self.derived = before.derived
        self.earlier = before.earlier or before.sources_in_words
        self.earlier_rounds = [*before.earlier_rounds, before.episodes_by_source] if before.earlier else []

    @property
    def sources_in_words(self) -> str:
        if self.earlier:
            rounds = [*self.earlier_rounds, self.episodes_by_source]
            how = (f"{len(rounds)} rounds of " if len(rounds) > 1 else "") + self.objective.upper()
            replays = ", counting those replayed" if self.objective == "sft" else ""
            return f"{self.earlier}, then by {how} from {_in_words(sum(map(Counter, rounds), Counter()))}{replays}"
        chat = f", {self.small_talk:,} of them small talk from Persona-Chat" if self.small_talk else ""
        needs_no_zeros = set(self.episodes_by_source) <= {"import", "synthetic", "new-task"}
        copies = f", and {self.copies:,} copies with other values" if self.copies else ""
        sources = ({} if needs_no_zeros else {"teacher": 0, "guide": 0}) | self.episodes_by_source
        return _in_words(sources) + chat + copies


def _in_words(episodes_by_source: Mapping[str, int]) -> str:
    parts = [f"{count:,} {source}" for source, count in episodes_by_source.items()]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]])) + " episodes"


class Student(BaseModel):
    format_version: int = FORMAT_VERSION
    fingerprint: str
    base_model: str
    revision: str | None
    method: str
    system_prompt: str
    other_prompts: dict[str, str] = {}
    """The system prompts of the other methods that it learnt, by method."""
    format: str
    strategy: str
    tools: list[dict[str, Any]] = []
    """As a chat request lists them."""
    instructions: str = ""
    prompt_style: PromptStyle | None = None
    """`train.prompt`, as it was. Earlier students go by the run's."""
    own_systems: bool = False
    """Whether it learnt from conversations that had system prompts of their own."""
    prompt_template: PromptTemplate | None = None
    """Of the whole system prompts that it learnt from."""
    tool_versions: dict[str, list[ToolVersion]] = {}
    """Of the tools that those conversations listed."""
    chosen_by: str | None = None
    """The judge, if one chose the training episodes."""
    training: TrainingResult
    question_digests: list[str]
    """Lets `compare` notice an evaluation task that was trained on, without holding its text."""

    @field_validator("strategy")
    @classmethod
    def _known_strategy(cls, name: str) -> str:
        if name not in STRATEGIES:
            raise ValueError(f"this reactune has no strategy {name!r}")
        return name

    @classmethod
    def find(cls, path: Path) -> "Student | None":
        return read_record(path / RECORD_FILE, cls) if (path / RECORD_FILE).exists() else None

    @classmethod
    def load(cls, path: Path) -> "Student":
        if not (student := cls.find(path)):
            raise InputError(f"{path} holds no trained student. Run `reactune train` first.")
        return student

    def agent(self, env: Env, config: Config, tools: Sequence[Tool] | None = None, strategy: str = "") -> Agent:
        """With the run's present limits, and its own prompt unless `tools` are others than it learnt."""
        settings = config.agent.model_copy(update={"format": self.format, "strategy": strategy or self.strategy})
        systems = self.system_prompts
        if tools is not None:
            learnt = {tool.name: list(tool.parameters) for tool in self.learnt_tools}
            tools = [_in_order(tool, learnt.get(tool.name, [])) for tool in tools]
            if {tool.name: list(tool.parameters) for tool in tools} == learnt:
                tools = sorted(tools, key=lambda tool: list(learnt).index(tool.name))
            else:
                systems = {}
        return Agent.build(
            env,
            settings,
            self.prompt_style or config.train.prompt,
            instructions=self.instructions,
            systems=systems,
            tools=tools,
            mix=[] if strategy else list(self.other_prompts),
            varying=self.prompt_template.varying if self.prompt_template else str,
        )

    @property
    def system_prompts(self) -> dict[str, str]:
        return {STRATEGIES[self.strategy].method.name: self.system_prompt, **self.other_prompts}

    @property
    def learnt_tools(self) -> list[Tool]:
        return list(map(described_tool, self.tools))

    def model(self, config: Config) -> ModelConfig:
        return config.student.model_copy(update={"model": self.base_model, "revision": self.revision})


def _in_order(tool: Tool, learnt: list[str]) -> Tool:
    """The student writes values in the order that it learnt, and a caller's JSON may list them in any."""
    return replace(
        tool, parameters={name: tool.parameters[name] for name in learnt if name in tool.parameters} | tool.parameters
    )

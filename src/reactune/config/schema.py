"""Every setting, with its default. docs/configuration.md says what each does."""

from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

Share = Annotated[float, Field(ge=0, le=1)]
# It becomes the name of a folder and of an arm.
VariantName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=64)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class ToolsConfig(Section):
    name: Literal["tools"] = "tools"
    tasks: Path | None = None
    tools: Path | None = None
    instructions: Path | None = None
    exemplars: Path | None = None
    eval_tasks: Path | None = None
    eval_share: Share = 0.2


class DeskConfig(Section):
    name: Literal["desk"] = "desk"
    kinds: list[str] | None = Field(None, min_length=1)
    train_tasks: PositiveInt = 600
    eval_tasks: PositiveInt = 120


class WikiConfig(Section):
    name: Literal["wiki"] = "wiki"
    dataset: str = "hotpotqa/hotpot_qa"
    on_miss: Literal["suggest", "open_best"] = "suggest"
    train_tasks: PositiveInt | None = None
    eval_tasks: PositiveInt | None = 500


class AgentConfig(Section):
    strategy: str = "react"
    format: str = "react"
    max_steps: PositiveInt = 7
    max_reply_tokens: PositiveInt = 512
    max_observation_chars: PositiveInt = 2000
    context_tokens: PositiveInt | None = None
    tool_timeout: PositiveFloat = 30


class ModelConfig(Section):
    model: str | None = None
    revision: str | None = None
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"


class TeacherConfig(ModelConfig):
    base_url: str | None = None
    timeout: PositiveFloat = 120
    retries: NonNegativeInt = 5

    @field_validator("base_url")
    @classmethod
    def _plain_http_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError("must be a URL such as http://localhost:8000/v1")
            if parts.username or parts.password or parts.query:
                raise ValueError("is saved with the run, so it may hold no login or query; use OPENAI_API_KEY")
        return url


class StudentConfig(ModelConfig):
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    instructions: Path | None = None


class CollectConfig(Section):
    samples: PositiveInt = 1
    temperature: float = Field(0.7, ge=0)
    concurrency: PositiveInt = 16
    target_successes: PositiveInt | None = None
    teacher_tasks: NonNegativeInt | None = None
    guide: bool = False


class FilterConfig(Section):
    success: bool = True
    invalid: bool = True
    repeated: bool = True
    unsupported: bool = True
    overlap: bool = True
    duplicates: bool = True
    per_task: PositiveInt | None = 2
    balance: float | None = Field(2.0, ge=1)

    @field_validator("per_task", "balance", mode="before")
    @classmethod
    def _as_a_switch(cls, value: Any, info: ValidationInfo) -> Any:
        if value is True:
            return cls.model_fields[str(info.field_name)].default
        return None if value is False else value


class TrainConfig(Section):
    method: Literal["lora", "full"] = "lora"
    prompt: Literal["short", "full"] = "short"
    epochs: PositiveFloat = 2
    learning_rate: PositiveFloat | None = None
    batch_size: PositiveInt = 4
    micro_batch_size: PositiveInt = 1
    lora_rank: PositiveInt = 16
    lora_alpha: PositiveInt = 32
    max_tokens: PositiveInt = 4096
    activation_checkpointing: bool = False
    checkpoint_steps: PositiveInt = 25


class VariantConfig(Section):
    model: str | None = None
    strategy: str | None = None


class CompareConfig(Section):
    arms: list[str] | None = Field(None, min_length=1)
    subsets: dict[str, PositiveInt] = {}
    concurrency: PositiveInt = 16
    margin: Share = 0.05


class Config(Section):
    format_version: int = Field(1, ge=1, le=1)
    seed: int = Field(0, ge=0, lt=2**32)
    env: ToolsConfig | DeskConfig | WikiConfig = Field(ToolsConfig(), discriminator="name")
    agent: AgentConfig = AgentConfig()
    teacher: TeacherConfig = TeacherConfig()
    student: StudentConfig = StudentConfig()
    collect: CollectConfig = CollectConfig()
    filter: FilterConfig = FilterConfig()
    train: TrainConfig = TrainConfig()
    variants: dict[VariantName, VariantConfig] = {}
    compare: CompareConfig = CompareConfig()
    provenance: dict[str, dict[str, str]] = {}
    """Library versions and model revisions, as a run recorded them. Nothing is steered by it."""

    @field_validator("variants")
    @classmethod
    def _leave_arm_names_free(cls, variants: dict[str, VariantConfig]) -> dict[str, VariantConfig]:
        if taken := sorted({"tuned", "few-shot", "zero-shot"} & set(variants)):
            raise ValueError(f"{taken[0]!r} names a built-in arm; choose another name")
        return variants

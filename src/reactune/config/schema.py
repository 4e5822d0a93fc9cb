"""Every setting, with its default. docs/configuration.md says what each does."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    SerializeAsAny,
    ValidationInfo,
    field_validator,
    model_validator,
)

from reactune.config.plugins import TOOLS, env_class, is_import_path
from reactune.core.errors import did_you_mean
from reactune.core.records import FORMAT_VERSION, Source
from reactune.core.tasks import LOG_FIELDS, TASK_FIELDS

Share = Annotated[float, Field(ge=0, le=1)]
ToolFailure = Literal["empty", "wrong"]
ChatShare = Annotated[float, Field(ge=0, lt=1)]
# It becomes the name of a folder and of an arm.
VariantName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=64)]
# Capitals only, so that a key pasted here by mistake is refused before it is saved.
KeyVariable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
_KEY_PARAMETER = re.compile("key|token|secret|pass|auth|sig|code|credential", re.I)

SFT = "sft"
"""The student that has only imitated, where others go on from it."""


CANDIDATE = "_candidate"
"""A student that has learnt from hand-overs, until it is shown to be no worse than the one in use."""


def round_name(number: int) -> str:
    return f"round-{number}"


def size_name(episodes: int) -> str:
    return f"size-{episodes}"


def _plain_http_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must be a URL such as http://localhost:8000/v1")
    query = parse_qsl(parts.query, keep_blank_values=True)
    if not (url.isprintable() and "\\" not in url and " " not in url):  # parsers disagree on the host of such a URL
        raise ValueError("may hold no space, backslash or control character")
    if parts.username or parts.password or any(_KEY_PARAMETER.search(name) for name, _ in query):
        raise ValueError("is saved, so it may hold no login or key; name the key's variable in key_variable or headers")
    return url


Url = Annotated[str, AfterValidator(_plain_http_url)]


class Section(BaseModel):
    # Defaults are validated so that 2 is 2.0 before it is saved, as it is after, and has one fingerprint.
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False, validate_default=True)


class McpServer(Section):
    command: str
    args: list[str] = []
    cwd: Path = Path()
    pass_env: list[str] = []
    tools: list[str] | None = None
    read_only: list[str] = []


class EnvSettings(Section):
    """An environment's own settings are a subclass, which it names as its `Settings`."""

    name: str = ""


class UnloadedEnvSettings(EnvSettings):
    """Of an environment named by import path, in a command that runs no code."""

    model_config = ConfigDict(extra="allow")


class ToolsConfig(EnvSettings):
    name: str = TOOLS
    tasks: Path | None = None
    logs: list[Path] = []
    outcomes: dict[str, Share] = {}
    outcome_file: Path | None = None
    agent: str | None = None
    sheet: str | None = None
    dataset: str | None = None
    subset: str | None = None
    split: str = "train"
    eval_split: str | None = None
    columns: dict[str, str] = {}
    eval_tasks: Path | None = None
    eval_share: Share = 0.2
    tools: Path | None = None
    mcp: dict[str, McpServer] = {}
    files: list[Path] = []
    effects: Literal["stand_in", "real"] = "stand_in"
    results: Literal["live", "record", "replay"] = "live"
    instructions: Path | None = None
    exemplars: Path | None = None
    redact: Path | None = None

    @field_validator("logs", mode="before")
    @classmethod
    def _one_or_more(cls, logs: Any) -> Any:
        return [logs] if isinstance(logs, str | Path) else logs or []

    @field_validator("columns")
    @classmethod
    def _known_fields(cls, columns: dict[str, str]) -> dict[str, str]:
        fields = (*TASK_FIELDS, *LOG_FIELDS)
        if unknown := [name for name in columns if name not in fields]:
            raise ValueError(f"a task or a log has no {unknown[0]!r}. {did_you_mean(unknown[0], fields)}")
        return columns


class ScoreConfig(Section):
    method: Literal["exact", "f1", "number", "contains", "function", "judge"] = "exact"
    threshold: Share = 0.8
    tolerance: NonNegativeFloat = 0
    relative_tolerance: NonNegativeFloat = 0
    function: Path | None = None
    rubric: str = ""
    unanswered: Literal["skip", "judge", "agreement"] = "skip"

    @property
    def uses_judge(self) -> bool:
        return "judge" in (self.method, self.unanswered)


def env_settings(name: str, *, run_code: bool) -> type[EnvSettings]:
    if name == TOOLS:
        return ToolsConfig
    return env_class(name).Settings if run_code or not is_import_path(name) else UnloadedEnvSettings


class AgentConfig(Section):
    strategy: str = "react"
    format: str = "react"
    max_steps: PositiveInt = 7
    max_reply_tokens: PositiveInt = 512
    max_observation_chars: PositiveInt = 10_000
    context_tokens: PositiveInt | None = None
    tool_timeout: PositiveFloat = 30
    votes: PositiveInt = 21
    vote_temperature: PositiveFloat = 0.7


class ModelConfig(Section):
    model: str | None = None
    revision: str | None = None
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    engine: Literal["auto", "torch", "llama.cpp", "vllm"] = "auto"

    @property
    def local_name(self) -> str | None:
        """None for a model behind an API."""
        return None if getattr(self, "base_url", None) else self.model


class ApiConfig(Section):
    model: str | None = None
    base_url: Url | None = None
    api: Literal["chat", "responses", "messages"] = "chat"
    key_variable: KeyVariable | None = None
    headers: dict[HeaderName, KeyVariable] = {}
    extra_body: dict[str, JsonValue] = {}
    timeout: PositiveFloat = 120
    retries: NonNegativeInt = 5
    _granted: frozenset[tuple[str, str]] = PrivateAttr(frozenset())
    """Each variable and origin that this command's own config or flags put together. No file can set it."""

    @property
    def urls(self) -> list[str]:
        return [self.base_url] if self.base_url else []

    @field_validator("extra_body")
    @classmethod
    def _only_more_fields(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if own := [name for name in fields if name in ("model", "messages", "input", "tools", "stream", "n")]:
            raise ValueError(f"cannot set {own[0]}, which reactune writes itself")
        if any(re.search("api.?key|secret|password", name, re.I) for name in fields):
            raise ValueError("is saved, so it may hold no key; name the key's variable in key_variable or headers")
        return {name: value for name, value in fields.items() if value is not None}


class TeacherConfig(ModelConfig, ApiConfig):
    role: ClassVar[str] = "teacher"
    more_urls: list[Url] = []
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveInt | None = None
    token_budget: PositiveInt | None = None
    budget: PositiveFloat | None = None
    input_price: NonNegativeFloat | None = None
    output_price: NonNegativeFloat | None = None

    @property
    def urls(self) -> list[str]:
        return list(dict.fromkeys([self.base_url, *self.more_urls])) if self.base_url else []

    def cost(self, prompt_tokens: float, completion_tokens: float) -> float | None:
        if self.input_price is None or self.output_price is None:
            return None
        return (prompt_tokens * self.input_price + completion_tokens * self.output_price) / 1e6

    @model_validator(mode="after")
    def _a_budget_needs_prices(self) -> Self:
        if self.budget and self.cost(0, 0) is None:
            raise ValueError("a budget needs input_price and output_price, per million tokens")
        return self


class JudgeConfig(TeacherConfig):
    role = "judge"
    max_reply_tokens: PositiveInt = 512


class UserConfig(TeacherConfig):
    role = "user"
    max_turns: PositiveInt = 20
    max_reply_tokens: PositiveInt = 256
    temperature: NonNegativeFloat = 0


class StudentServerConfig(ApiConfig):
    model: str = "student"
    key_variable: KeyVariable | None = "STUDENT_API_KEY"
    check: bool = True


class StudentConfig(ModelConfig):
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    format: str | None = None
    instructions: Path | None = None


class CollectConfig(Section):
    samples: PositiveInt = 1
    temperature: float = Field(0.7, ge=0)
    concurrency: PositiveInt = 16
    target_successes: PositiveInt | None = None
    teacher_tasks: NonNegativeInt | None = None
    guide: bool = False
    guide_tasks: PositiveInt | None = None


class FilterConfig(Section):
    success: bool = True
    invalid: bool = True
    repeated: bool = True
    invented: bool = True
    cut: bool = True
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
    method: Literal["lora", "qlora", "full"] = "lora"
    prompt: Literal["short", "full"] = "short"
    reasoning: bool = False
    mix: list[str] = []
    sizes: list[PositiveInt] = []
    reply_weight: float = Field(1, gt=0, le=1)
    epochs: PositiveFloat = 2
    learning_rate: PositiveFloat | None = None
    batch_size: PositiveInt = 4
    micro_batch_size: PositiveInt = 1
    lora_rank: PositiveInt = 16
    lora_alpha: PositiveInt = 32
    max_tokens: PositiveInt = 4096
    activation_checkpointing: bool = False
    checkpoint_steps: PositiveInt = 25
    report_to: list[Literal["tensorboard", "wandb", "mlflow"]] = []

    @property
    def rate(self) -> float:
        return self.learning_rate or (2e-5 if self.method == "full" else 2e-4)


class VariantConfig(Section):
    model: str | None = None
    format: str | None = None
    strategy: str | None = None
    mix: list[str] | None = None
    source: Source | None = None
    chat_share: ChatShare | None = None
    episodes: PositiveInt | None = None


class PracticeConfig(Section):
    methods: list[Literal["corrections", "rounds", "dpo", "grpo"]] = []
    validation_tasks: PositiveInt = 100
    attempts: PositiveInt = 400
    samples: int = Field(6, ge=2)
    temperature: PositiveFloat = 0.7
    rounds: int = Field(4, ge=1, le=100)
    correct_rounds: bool = False
    corrector: Literal["teacher", "guide"] | None = None
    corrected_tasks: PositiveInt = 200
    replay: NonNegativeFloat = 0.5
    epochs: PositiveFloat = 1
    learning_rate: PositiveFloat | None = None

    @property
    def students(self) -> list[str]:
        rounds = [round_name(number) for number in range(1, self.rounds + 1)]
        named = {"corrections": ["corrections"], "rounds": rounds, "dpo": ["dpo"], "grpo": ["grpo"]}
        return [SFT, *(one for method in named if method in self.methods for one in named[method])] * bool(self.methods)

    @property
    def corrects(self) -> bool:
        return "corrections" in self.methods or (self.correct_rounds and "rounds" in self.methods)


class DpoConfig(Section):
    beta: PositiveFloat = 0.1
    sft_weight: NonNegativeFloat = 1.0
    pairs_per_task: PositiveInt = 2
    epochs: PositiveFloat = 1
    learning_rate: PositiveFloat | None = None


class GrpoConfig(Section):
    steps: PositiveInt = 100
    tasks_per_step: PositiveInt = 4
    group: int = Field(4, ge=2)
    learning_rate: PositiveFloat | None = None


class ChatConfig(Section):
    share: ChatShare = 0
    eval_tasks: NonNegativeInt = 0
    folder: Path | None = None


class CompareConfig(Section):
    arms: list[str] | None = Field(None, min_length=1)
    subsets: dict[str, PositiveInt] = {}
    concurrency: PositiveInt = 16
    margin: Share = 0.05
    drawn_exemplars: NonNegativeInt = 8
    tool_failures: dict[ToolFailure, Annotated[float, Field(gt=0, le=1)]] = {}


class CascadeConfig(Section):
    calibration_share: float = Field(0.5, gt=0, lt=1)
    threshold: float | None = Field(None, gt=0, le=1)
    effects: Share = 0
    tools: dict[str, Share] = {}
    validate_students: bool = True
    student_price: NonNegativeFloat = 0
    hourly_price: NonNegativeFloat = 0


class RecordConfig(Section):
    base_url: Url | None = None
    concurrency: PositiveInt = 1024
    max_body_bytes: PositiveInt = 2**25


class ServeConfig(Section):
    allow: list[str] = []
    hosts: list[str] = []
    concurrency: PositiveInt = 64
    queue: NonNegativeInt = 128
    max_body_bytes: PositiveInt = 2**20
    conversations: NonNegativeInt = 512
    idle_seconds: PositiveFloat = 1800


class Config(Section):
    format_version: int = Field(FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    seed: int = Field(0, ge=0, lt=2**32)
    env: SerializeAsAny[EnvSettings] = ToolsConfig()
    agent: AgentConfig = AgentConfig()
    teacher: TeacherConfig = TeacherConfig()
    judge: JudgeConfig = JudgeConfig()
    user: UserConfig = UserConfig()
    score: ScoreConfig = ScoreConfig()
    student: StudentConfig = StudentConfig()
    student_server: StudentServerConfig = StudentServerConfig()
    collect: CollectConfig = CollectConfig()
    filter: FilterConfig = FilterConfig()
    train: TrainConfig = TrainConfig()
    practice: PracticeConfig = PracticeConfig()
    dpo: DpoConfig = DpoConfig()
    grpo: GrpoConfig = GrpoConfig()
    chat: ChatConfig = ChatConfig()
    variants: dict[VariantName, VariantConfig] = {}
    compare: CompareConfig = CompareConfig()
    cascade: CascadeConfig = CascadeConfig()
    record: RecordConfig = RecordConfig()
    serve: ServeConfig = ServeConfig()
    provenance: dict[str, dict[str, str]] = {}
    """Library versions and model revisions, as a run recorded them. Nothing is steered by it."""

    @property
    def all_variants(self) -> dict[str, VariantConfig]:
        """The user's, and one for each of `train.sizes`."""
        return self.variants | {size_name(size): VariantConfig(episodes=size) for size in sorted(self.train.sizes)}

    @property
    def prompted(self) -> tuple[TeacherConfig, ...]:
        """The models that may be behind an API."""
        return self.teacher, self.judge, self.user

    @property
    def imitator(self) -> str | None:
        """The variant that the main student is before any practice."""
        return SFT if self.practice.methods else None

    @field_validator("env", mode="before")
    @classmethod
    def _as_its_own_settings(cls, given: Any, info: ValidationInfo) -> Any:
        if not isinstance(given, dict):
            return given
        name = str(given.get("name") or TOOLS)
        return env_settings(name, run_code=(info.context or {}).get("run_code", True)).model_validate(
            given | {"name": name}
        )

    @field_validator("variants")
    @classmethod
    def _leave_arm_names_free(
        cls, variants: dict[str, VariantConfig], info: ValidationInfo
    ) -> dict[str, VariantConfig]:
        practised = info.data.get("practice", PracticeConfig()).students
        sized = map(size_name, info.data.get("train", TrainConfig()).sizes)
        if taken := sorted({"tuned", "few-shot", "zero-shot", "served", *practised, *sized} & set(variants)):
            raise ValueError(f"{taken[0]!r} names a built-in arm; choose another name")
        return variants

    @field_validator("score")
    @classmethod
    def _have_what_the_scorer_needs(cls, score: ScoreConfig, info: ValidationInfo) -> ScoreConfig:
        if score != ScoreConfig() and not isinstance(info.data.get("env", ToolsConfig()), ToolsConfig):
            raise ValueError("applies to your own agent; another environment has its own scorer")
        if (score.method == "function") != (score.function is not None):
            raise ValueError("the method 'function' and score.function, the file that defines it, go together")
        if score.uses_judge and "judge" in info.data and not info.data["judge"].model:
            raise ValueError("needs judge.model")
        return score

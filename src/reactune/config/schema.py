"""Every setting, with its default. docs/settings.py writes the reference from their docstrings."""

import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar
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
PromptStyle = Literal["minimal", "bare", "short", "full"]
ChatShare = Annotated[float, Field(ge=0, lt=1)]
# It becomes the name of a folder and of an arm.
VariantName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=64)]
# Capitals only, so that a key pasted here by mistake is refused before it is saved.
KeyVariable = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
_KEY_PARAMETER = re.compile("key|token|secret|pass|auth|sig|code|credential", re.I)

AUTO = "auto"
Value = TypeVar("Value")
Derived = Annotated[Value, AUTO]
"""A setting that follows from the data unless the user gives it. Its default holds where the data says nothing."""

SFT = "sft"
"""The student that has only imitated, where others go on from it."""


ALL_AGENTS = "all"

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

    @classmethod
    def derived_settings(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if AUTO in field.metadata]

    @property
    def auto(self) -> list[str]:
        """The settings that are still to be derived."""
        return [name for name in self.derived_settings() if name not in self.model_fields_set]

    def with_derived(self, values: dict[str, Any]) -> Self:
        """What the user has set stays."""
        return self.model_copy(update={name: values[name] for name in self.auto if name in values})

    @model_validator(mode="before")
    @classmethod
    def _auto_is_unset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        derived = cls.derived_settings()
        return {name: value for name, value in given.items() if not (name in derived and value == AUTO)}

    @field_validator("*", mode="before")
    @classmethod
    def _cleared_by_null(cls, given: Any, info: ValidationInfo) -> Any:
        """`--set` adds to a mapping, so null is how one of its entries is taken out, or all."""
        default = cls.model_fields[str(info.field_name)].default
        if default == {} and isinstance(given, dict):
            return {name: value for name, value in given.items() if value is not None}
        return default if given is None and default in ({}, []) else given


class McpServer(Section):
    command: str
    """The program that runs the server."""
    args: list[str] = []
    """Its arguments."""
    cwd: Path = Path()
    """The folder to start it in."""
    pass_env: list[str] = []
    """The environment variables to hand on to it."""
    tools: list[str] | None = None
    """Those of its tools to use. By default, all."""
    read_only: list[str] = []
    """Those of its tools that have no effects."""


class EnvSettings(Section):
    """An environment's own settings are a subclass, which it names as its `Settings`."""

    name: str = ""


class UnloadedEnvSettings(EnvSettings):
    """Of an environment named by import path, in a command that runs no code."""

    model_config = ConfigDict(extra="allow")


class ToolsConfig(EnvSettings):
    name: str = TOOLS
    """`tools` for your own agent, a [benchmark](environments.md#benchmarks), or [your own class](environments.md)."""
    tasks: Path | None = None
    """A file of [tasks](your-agent.md#tasks)."""
    logs: list[Path] = []
    """A file or folder of [logged conversations](logs.md), or a list of them."""
    outcomes: dict[str, Share] = {}
    """The worth, from 0 to 1, of [a log's own outcome values](logs.md#outcomes)."""
    outcome_file: Path | None = None
    """[Outcomes](logs.md#outcomes) to join to the logs by id."""
    agent: str | None = None
    """The agent to learn from, or `all`. By default, all those [of a log](logs.md#conversations), and the main one [of
    recorded traffic](operations.md#several-agents)."""
    sheet: str | None = None
    """The workbook's sheet. By default, the one with tasks."""
    dataset: str | None = None
    """A hub data set, in place of `tasks`."""
    subset: str | None = None
    """That data set's subset."""
    split: str = "train"
    """Its split to train on."""
    eval_split: str | None = None
    """Its split to evaluate on."""
    columns: dict[str, str] = {}
    """Your names for a [task's](your-agent.md#tasks) or [a log's](logs.md#fields) fields."""
    eval_tasks: Path | None = None
    """A file of evaluation tasks."""
    eval_share: Share = 0.2
    """Without that file, the share of the tasks and logs to hold out."""
    tools: Path | None = None
    """A Python file of [tools](your-agent.md#tools)."""
    mcp: dict[str, McpServer] = {}
    """[MCP servers](#envmcpname), by name."""
    read_only: list[str] = []
    """The tools that only [read](cascade.md#routes). Any other tool that is known only from a log counts as a write."""
    files: list[Path] = []
    """Other files or folders that the tools need, to [copy into the run](serving.md#moving-a-run-folder)."""
    effects: Literal["stand_in", "real"] = "stand_in"
    """Whether [effects](your-agent.md#effects) really happen in `collect`, `compare` and practice."""
    results: Literal["live", "record", "replay"] = "live"
    """Whether the tools' results are [recorded or replayed](your-agent.md#recorded-results)."""
    instructions: Path | None = None
    """A file with your system prompt."""
    exemplars: Path | None = None
    """A file of [worked tasks](your-agent.md#instructions-and-exemplars) for the few-shot prompt."""
    redact: Path | None = None
    """A Python file that [cleans text](your-agent.md#privacy) before it is stored."""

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
    """How an episode is [scored](your-agent.md#scoring)."""
    threshold: Share = 0.8
    """The least F1 that passes."""
    tolerance: NonNegativeFloat = 0
    """How far a `number` may be off."""
    relative_tolerance: NonNegativeFloat = 0
    """The same, as a share of the answer. The wider of the two applies."""
    function: Path | None = None
    """A Python file that defines `score`."""
    rubric: str = ""
    """More rules for the judge."""
    unanswered: Literal["skip", "judge", "agreement"] = "skip"
    """What to do with a task that has no answer."""

    @property
    def uses_judge(self) -> bool:
        return "judge" in (self.method, self.unanswered)


def env_settings(name: str, *, run_code: bool) -> type[EnvSettings]:
    if name == TOOLS:
        return ToolsConfig
    return env_class(name).Settings if run_code or not is_import_path(name) else UnloadedEnvSettings


class AgentConfig(Section):
    strategy: str = "react"
    """One of the ReAct paper's [methods](stages.md#strategies)."""
    format: Derived[str] = "react"
    """How [calls are written](stages.md#formats): `react`, `compact`, `parallel`, `json`, `pause` or `native`."""
    max_steps: Derived[PositiveInt] = 7
    """The most steps after each message of the user's, `finish` included."""
    max_reply_tokens: Derived[PositiveInt] = 512
    """The most tokens that a model writes in one step."""
    max_observation_chars: Derived[PositiveInt] = 10_000
    """A longer result is [cut in the prompt](stages.md#the-loop), visibly."""
    context_tokens: PositiveInt | None = None
    """A limit on the context, below the model's own."""
    tool_timeout: PositiveFloat = 30
    """The seconds that a call may take."""
    votes: PositiveInt = 21
    """The samples that `cot-sc` draws."""
    vote_temperature: PositiveFloat = 0.7
    """Their temperature."""


class ModelConfig(Section):
    model: str | None = None
    """A hub name or a folder. With `base_url`, the server's name for the model."""
    revision: str | None = None
    """A hub commit. By default, the latest."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """`auto` takes the first that is there of CUDA, MPS and the CPU."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is bf16 on a CUDA GPU or a CPU with instructions for it."""
    engine: Literal["auto", "torch", "llama.cpp", "vllm"] = "auto"
    """[What runs the model](engines.md#choosing-an-engine). Training always uses torch."""

    @property
    def local_name(self) -> str | None:
        """None for a model behind an API."""
        return None if getattr(self, "base_url", None) else self.model


class ApiConfig(Section):
    model: str | None = None
    base_url: Url | None = None
    """[The API's URL](your-agent.md#teachers), perhaps with a query. Without one, the model runs here."""
    api: Literal["chat", "responses", "messages"] = "chat"
    """OpenAI's chat completions or Responses, or Anthropic's Messages."""
    key_variable: KeyVariable | None = None
    """The variable that holds [the key](your-agent.md#keys). OpenAI's and Anthropic's hosts get their usual ones."""
    headers: dict[HeaderName, KeyVariable] = {}
    """More headers, each with the variable that holds its value: `{api-key: AZURE_KEY}`."""
    extra_body: dict[str, JsonValue] = {}
    """More fields for each request, such as `{reasoning_effort: low}`."""
    timeout: PositiveFloat = 120
    """The seconds that a request may take."""
    retries: NonNegativeInt = 5
    """How often a failed request is tried again."""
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
        return fields


class TeacherConfig(ModelConfig, ApiConfig):
    role: ClassVar[str] = "teacher"
    more_urls: list[Url] = []
    """[More servers](clusters.md#shards) with the same model."""
    requests_per_minute: PositiveFloat | None = None
    """A rate to stay under."""
    tokens_per_minute: PositiveInt | None = None
    """A rate to stay under."""
    token_budget: PositiveInt | None = None
    """The most tokens to use for this run folder."""
    budget: PositiveFloat | None = None
    """The most money to spend on this run folder."""
    input_price: NonNegativeFloat | None = None
    """The price of a million prompt tokens, in your currency."""
    cached_input_price: NonNegativeFloat | None = None
    """The same for those that the provider reads from its cache. By default, it has the listed discount."""
    output_price: NonNegativeFloat | None = None
    """The price of a million written tokens."""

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
    """The most tokens in a verdict."""


class UserConfig(TeacherConfig):
    role = "user"
    max_turns: PositiveInt = 20
    """The most messages that it writes in a [conversation](your-agent.md#conversations)."""
    max_reply_tokens: PositiveInt = 256
    """The most tokens in a message."""
    temperature: NonNegativeFloat = 0
    """How its messages are sampled."""


class StudentServerConfig(ApiConfig):
    model: str = "student"
    """The student's name on that server."""
    base_url: Url | None = None
    """The URL of [another server](serving.md#the-student-on-another-server) that runs the tuned student."""
    key_variable: KeyVariable | None = "STUDENT_API_KEY"
    """The variable that holds its key."""
    check: bool = True
    """Test the server before each use."""


class StudentConfig(ModelConfig):
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """A hub name or a folder."""
    format: str | None = None
    """The format that it is trained in. By default, `agent.format`."""
    instructions: Path | None = None
    """A file with shorter instructions for the tuned student."""
    constrained: bool = True
    """Decode its calls [under the tools' schemas](engines.md#valid-calls), tuned or not."""


class CollectConfig(Section):
    samples: PositiveInt = 1
    """Episodes per task. With a target, this is the most."""
    temperature: float = Field(0.7, ge=0)
    """The temperature of every sample but the first, which is greedy."""
    concurrency: PositiveInt = 16
    """Episodes at once."""
    target_successes: PositiveInt | None = None
    """Stop the teacher at this many successes."""
    teacher_tasks: NonNegativeInt | None = None
    """Give the teacher only the first so many tasks. With 0, it solves none of yours."""
    guide: bool = False
    """Let the guide take what the teacher did not solve."""
    guide_tasks: PositiveInt | None = None
    """Give the guide only the first so many tasks, and leave the rest to [practice](students.md#practice)."""
    new_tasks: int = Field(0, ge=0, le=1_000_000)
    """How many [tasks the teacher writes](synthesis.md#new-tasks), and then solves."""
    backwards: int = Field(0, ge=0, le=1_000_000)
    """How many conversations the teacher [works backwards](synthesis.md#working-backwards) from calls that ran."""


class FilterConfig(Section):
    success: bool = True
    """Drop failures. [Stages](stages.md#filter) explains each filter."""
    invalid: bool = True
    """Do not train on malformed or refused calls."""
    repeated: bool = True
    """Do not train on a call that is made again to the same result."""
    invented: bool = True
    """Do not train on a turn with a value that had to be copied, and that nothing gave it."""
    cut: bool = True
    """Do not train on a logged turn that rests on the part of a result which the student does not see."""
    unsupported: bool = True
    """Drop lucky guesses."""
    lucky: bool = True
    """Drop successes that did nothing, and not for a sound reason."""
    overlap: bool = True
    """Drop episodes of evaluation and validation tasks."""
    duplicates: bool = True
    """Keep one of the episodes that are alike."""
    per_task: PositiveInt | None = 2
    """The most episodes kept for a task, or `false`."""
    balance: float | None = Field(2.0, ge=1)
    """The multiple of the median kind above which a kind is trimmed, or `false`."""

    @field_validator("per_task", "balance", mode="before")
    @classmethod
    def _as_a_switch(cls, value: Any, info: ValidationInfo) -> Any:
        if value is True:
            return cls.model_fields[str(info.field_name)].default
        return None if value is False else value


class TrainConfig(Section):
    method: Derived[Literal["lora", "qlora", "full"]] = "lora"
    """Which weights are trained. `auto` is `lora`, or `qlora` on a GPU [that needs it](students.md#memory)."""
    prompt: Derived[PromptStyle] = "short"
    """The student's [system prompt](stages.md#train): `full` describes the tools and the format, `short` lists the
    tools, `bare` does not, and `minimal` also leaves out the instructions that never vary."""
    swaps: int = Field(0, ge=0, le=100)
    """How many [copies with other values](students.md#augmenting-a-small-log) to learn from, for each kept episode."""
    reasoning: bool = False
    """Where a step has no thought, learn [the teacher's reasoning](your-agent.md#reasoning) as one."""
    mix: list[str] = []
    """More strategies for the student to learn."""
    sizes: list[PositiveInt] = []
    """Numbers of episodes to [train more students on](students.md#how-many-conversations)."""
    reply_weight: Derived[float] = Field(1, ge=0, le=1)
    """What [the words of a reply](stages.md#train) count for in the loss, beside a call's. At most 1. With 0, the
    student ends without a word."""
    epochs: Derived[PositiveFloat] = 2
    """Passes over the episodes. It may be a fraction. With `auto`, training may [stop early](students.md#training)."""
    learning_rate: Derived[PositiveFloat | None] = None
    """The peak of the schedule. In a file, `null` means 2e-4, or 2e-5 for `full`."""
    batch_size: Derived[PositiveInt] = 4
    """Rows per update, over all processes."""
    micro_batch_size: Derived[PositiveInt] = 1
    """The most rows per forward pass, a DPO pair being two. More is faster, and takes more memory. SFT [sizes its own
    passes](stages.md#how-a-batch-is-computed) for most models."""
    lora_rank: PositiveInt = 16
    """The adapter's rank."""
    lora_alpha: PositiveInt = 32
    """The adapter's scale is this over the rank."""
    max_tokens: Derived[PositiveInt] = 4096
    """The most tokens in a turn with all that comes before it. The turns that pass it are left out."""
    activation_checkpointing: Derived[bool] = False
    """It saves memory, and costs time."""
    checkpoint_steps: PositiveInt = 25
    """Updates between checkpoints."""
    report_to: list[Literal["tensorboard", "wandb", "mlflow"]] = []
    """Where to log the loss."""

    @property
    def rate(self) -> float:
        return self.learning_rate or (2e-5 if self.method == "full" else 2e-4)


class VariantConfig(Section):
    model: str | None = None
    """Its base model."""
    format: str | None = None
    """Its format."""
    strategy: str | None = None
    """Its strategy."""
    mix: list[str] | None = None
    """More strategies for it to learn."""
    source: Source | None = None
    """The one source of episodes that it learns from."""
    chat_share: ChatShare | None = None
    """Its share of small talk."""
    episodes: PositiveInt | None = None
    """The most episodes that it learns from."""


class PracticeConfig(Section):
    methods: list[Literal["corrections", "rounds", "dpo", "grpo"]] = []
    """The [methods](students.md#methods) to try. `dpo` and `grpo` have shown no gain."""
    validation_tasks: PositiveInt = 100
    """Training tasks set apart to choose the student on: half of them at most."""
    tasks: Literal["all", "unsolved"] = "all"
    """`unsolved` spends the [attempts](students.md#attempts) on the tasks that have no kept success yet."""
    attempts: PositiveInt = 400
    """The student's episodes in a round."""
    samples: int = Field(6, ge=2)
    """The most of those for one task."""
    temperature: PositiveFloat = 0.7
    """The temperature of the attempts, and of GRPO."""
    rounds: int = Field(4, ge=1, le=100)
    """How many rounds there are."""
    correct_rounds: bool = False
    """Give every round corrections too."""
    corrector: Literal["teacher", "guide"] | None = None
    """Who takes over from a mistake. By default the guide with `collect.guide`, and else the teacher."""
    corrected_tasks: PositiveInt = 200
    """The most tasks corrected in a round."""
    replay: NonNegativeFloat = 0.5
    """Earlier episodes that are trained on again, for each new one."""
    epochs: PositiveFloat = 1
    """The epochs of a round, and of corrections."""
    learning_rate: PositiveFloat | None = None
    """By default, half of `train`'s."""

    @property
    def students(self) -> list[str]:
        rounds = [round_name(number) for number in range(1, self.rounds + 1)]
        named = {"corrections": ["corrections"], "rounds": rounds, "dpo": ["dpo"], "grpo": ["grpo"]}
        return (
            [SFT, *(one for method in named if method in self.methods for one in named[method])] if self.methods else []
        )

    @property
    def corrects(self) -> bool:
        return "corrections" in self.methods or (self.correct_rounds and "rounds" in self.methods)


class DpoConfig(Section):
    beta: PositiveFloat = 0.1
    """The pull towards the student `sft`."""
    sft_weight: NonNegativeFloat = 1.0
    """The weight of the chosen step's plain loss."""
    pairs_per_task: PositiveInt = 2
    """The most pairs from one task."""
    epochs: PositiveFloat = 1
    """Passes over the pairs, with `train.batch_size` of them per update."""
    learning_rate: PositiveFloat | None = None
    """By default, a fiftieth of `train`'s."""


class GrpoConfig(Section):
    steps: PositiveInt = 100
    """Updates."""
    tasks_per_step: PositiveInt = 4
    """The tasks of an update."""
    group: int = Field(4, ge=2)
    """The episodes of each task."""
    learning_rate: PositiveFloat | None = None
    """By default, a tenth of `train`'s."""


class ChatConfig(Section):
    share: ChatShare = 0
    """The share of the training episodes that are [small talk](environments.md#persona-chat)."""
    eval_tasks: NonNegativeInt = 0
    """Held-out messages on which to count needless tool calls."""
    folder: Path | None = None
    """Where Persona-Chat's files are."""


class CompareConfig(Section):
    arms: list[str] | None = Field(None, min_length=1)
    """The [arms](stages.md#compare) to run. By default, all."""
    subsets: dict[str, PositiveInt] = {}
    """Tasks per arm, such as `{teacher-few-shot: 50}`, which also holds for its other strategies."""
    concurrency: PositiveInt = 16
    """Episodes at once."""
    margin: Share = 0.05
    """The loss of success that still counts as "as good", and that a cascade may have."""
    drawn_exemplars: NonNegativeInt = 8
    """How many exemplars to draw from the kept episodes, where there is no `env.exemplars`."""
    tool_failures: dict[ToolFailure, Annotated[float, Field(gt=0, le=1)]] = {}
    """Shares of [`empty` or `wrong` observations](stages.md#when-tools-fail)."""


class CascadeConfig(Section):
    calibration_share: float = Field(0.5, gt=0, lt=1)
    """The share of the held-out tasks on which [the gates](cascade.md#routes) are chosen."""
    control_share: float = Field(0.1, ge=0, lt=1)
    """The share of the served conversations that the teacher answers, as a [control group](cascade.md#live-proof)."""
    threshold: float | None = Field(None, gt=0, le=1)
    """The confidence at which the served student takes any route, in place of the gates that were chosen."""
    effects: Share = 0
    """The least confidence for a tool with effects, or a write that is known only from a log."""
    tools: dict[str, Share] = {}
    """The same for single tools, such as `{refund: 0.99}`."""
    validate_students: bool = True
    """A student that has learnt from hand-overs must be no worse than the one in use."""
    student_price: NonNegativeFloat = 0
    """The price of a million of the student's tokens."""
    hourly_price: NonNegativeFloat = 0
    """The price of an hour of training."""


class RecordConfig(Section):
    base_url: Url | None = None
    """Your app's provider. `--base-url` sets it."""
    concurrency: PositiveInt = 1024
    """Requests that are passed on at once, by `serve` in front of a provider too."""
    max_body_bytes: PositiveInt = 2**25
    """The size of the largest such request."""
    retention_days: PositiveInt | None = None
    """[Forget](operations.md#forgetting) a conversation so many days after its last request. By default, never."""


class UpdateConfig(Section):
    min_conversations: PositiveInt = 200
    """`update` [trains](operations.md#new-students) once so many new conversations can be learnt from, and at least a
    tenth as many as the student has learnt from."""


class ServeConfig(Section):
    allow: list[str] = []
    """The tools whose effects may happen."""
    hosts: list[str] = []
    """Other names that a loopback server answers to, as behind a proxy."""
    concurrency: PositiveInt = 64
    """Requests that run at once."""
    queue: NonNegativeInt = 128
    """Requests that may wait."""
    max_body_bytes: PositiveInt = 2**20
    """The size of the largest request."""
    conversations: NonNegativeInt = 512
    """How many [chats are remembered](serving.md#conversations), where the server runs the tools."""
    idle_seconds: PositiveFloat = 1800
    """For how long each is."""


class Config(Section):
    format_version: int = Field(FORMAT_VERSION, ge=1, le=FORMAT_VERSION)
    """The file's format, as a run writes it."""
    seed: int = Field(0, ge=0, lt=2**32)
    """For the split, the desk's world, sampling and training."""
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
    update: UpdateConfig = UpdateConfig()
    provenance: dict[str, dict[str, str]] = {}
    """Library versions and model revisions, as a run recorded them. Nothing is steered by it."""

    @classmethod
    def derived_places(cls) -> list[tuple[str, str]]:
        sections = {name: field.default for name, field in cls.model_fields.items()}
        return [(name, key) for name, one in sections.items() if isinstance(one, Section) for key in one.auto]

    @property
    def all_variants(self) -> dict[str, VariantConfig]:
        """The user's, and one for each of `train.sizes`."""
        return self.variants | {size_name(size): VariantConfig(episodes=size) for size in sorted(self.train.sizes)}

    @property
    def prompted(self) -> tuple[TeacherConfig, ...]:
        """The models that may be behind an API."""
        return self.teacher, self.judge, self.user

    @property
    def sound_reads(self) -> frozenset[str]:
        """Those that are learnt even from a failure, where an agent is known from its logs alone."""
        env = self.env
        if not isinstance(env, ToolsConfig) or env.tools or env.mcp or not self.filter.success:
            return frozenset()
        return frozenset(env.read_only)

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

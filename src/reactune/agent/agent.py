"""An agent: an environment, a prompt and limits. Give it a model and a task, and it runs the loop."""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from reactune.agent.formats import FORMATS
from reactune.agent.loop import OnStep, run_episode
from reactune.agent.policies import ModelPolicy
from reactune.agent.prompt import Prompt, full_system_prompt, short_system_prompt
from reactune.agent.strategies import STRATEGIES, Strategy
from reactune.config import AgentConfig
from reactune.data.records import Episode, Source, Task
from reactune.data.text import digest
from reactune.envs.base import Env
from reactune.errors import InputError, did_you_mean
from reactune.models.base import Model

Style = Literal["few-shot", "full", "short"]
Entry = TypeVar("Entry")


def _look_up(table: dict[str, Entry], name: str, what: str) -> Entry:
    if name not in table:
        raise InputError(f"There is no {what} {name!r}. {did_you_mean(name, table)}")
    return table[name]


@dataclass(frozen=True)
class Agent:
    env: Env
    config: AgentConfig
    strategy: Strategy
    prompt: Prompt

    @classmethod
    def build(
        cls, env: Env, config: AgentConfig, style: Style, *, instructions: str | None = None, system: str | None = None
    ) -> "Agent":
        """`instructions` replaces the environment's own; `system` replaces the whole system prompt."""
        form = _look_up(FORMATS, config.format, "format")
        strategy = _look_up(STRATEGIES, config.strategy, "strategy")
        if system is None:
            write = short_system_prompt if style == "short" else full_system_prompt
            tools = env.tools if strategy.uses_tools else []
            system = write(env.instructions if instructions is None else instructions, tools, form)
        shown = env.exemplars if style == "few-shot" else []
        exemplars = [one.model_copy(update={"steps": strategy.rewrite(one.steps)}) for one in shown]
        return cls(env, config, strategy, Prompt(system, form, exemplars))

    @property
    def identity(self) -> dict[str, Any]:
        """What shapes this agent's episodes, apart from the model and the task."""
        return {
            **{f"env.{key}": value for key, value in self.env.identity.items()},
            **{f"agent.{key}": value for key, value in self.config if key != "tool_timeout"},
            "the prompt": digest([message.content for message in self.prompt.shared]),
        }

    def settings_to_match(self, episode: Episode) -> dict[str, Any]:
        """Changes to `identity` under which a stored episode is still what this agent would write."""
        then = episode.max_reply_tokens
        never_cut = all(step.fault != "cut_off" for step in episode.steps)
        return {"agent.max_reply_tokens": then} if then and then < self.config.max_reply_tokens and never_cut else {}

    async def run(
        self,
        model: Model,
        task: Task,
        *,
        source: Source,
        sample: int = 0,
        temperature: float = 0.0,
        seed: int = 0,
        on_step: OnStep | None = None,
    ) -> Episode:
        session = self.env.start(task)
        if not self.strategy.uses_tools:
            session.tools = []
        policy = ModelPolicy(model, self.prompt, self.config.max_reply_tokens, temperature, seed)
        return await run_episode(task, session, policy, self.config, source=source, sample=sample, on_step=on_step)

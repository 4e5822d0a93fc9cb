"""An agent: an environment, a prompt and limits. Give it a model and a task, and it runs the loop."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from reactune.agent.formats import FORMATS
from reactune.agent.loop import OnStep, run_episode
from reactune.agent.policies import ModelPolicy
from reactune.agent.prompt import Prompt
from reactune.agent.strategies import STRATEGIES, Strategy
from reactune.config import AgentConfig
from reactune.data.records import Episode, Example, Source, Task
from reactune.data.text import digest
from reactune.envs.base import Env, Session
from reactune.envs.tools import Tool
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
        cls,
        env: Env,
        config: AgentConfig,
        style: Style,
        *,
        instructions: str | None = None,
        system: str | None = None,
        exemplars: Sequence[Example] | None = None,
        tools: Sequence[Tool] | None = None,
    ) -> "Agent":
        """`system` replaces the whole system prompt, and each other option the environment's own."""
        form = _look_up(FORMATS, config.format, "format")
        strategy = _look_up(STRATEGIES, config.strategy, "strategy")
        tools = (env.tools if tools is None else tools) if strategy.uses_tools else []
        if system is None:
            instructions = env.instructions if instructions is None else instructions
            system = form.system_prompt(instructions, tools, short=style == "short")
        shown = (env.exemplars if exemplars is None else exemplars) if style == "few-shot" else []
        exemplars = [one.model_copy(update={"steps": strategy.rewrite(one.steps)}) for one in shown]
        return cls(env, config, strategy, Prompt(system, form, tools, exemplars))

    @property
    def identity(self) -> dict[str, Any]:
        """What shapes this agent's episodes, apart from the model and the task."""
        shared = [part for turn in self.prompt.shared for part in (turn.content, *turn.tools, *turn.calls)]
        return settings_identity(self.env, self.config) | {"the prompt": digest(shared)}

    def start(self, task: Task) -> Session:
        session = self.env.start(task)
        if not self.strategy.uses_tools:
            session.tools = []
        return session

    def policy(self, model: Model, temperature: float = 0.0, seed: int = 0, thought: str | None = None) -> ModelPolicy:
        return ModelPolicy(model, self.prompt, self.config.max_reply_tokens, temperature, seed, thought)

    async def run(
        self,
        model: Model,
        task: Task,
        *,
        source: Source,
        arm: str | None = None,
        sample: int = 0,
        temperature: float = 0.0,
        seed: int = 0,
        on_step: OnStep | None = None,
    ) -> Episode:
        """One episode of a bulk stage."""
        session, policy = self.start(task), self.policy(model, temperature, seed)
        session.name = digest(arm, task.shown, source, sample)
        return await run_episode(task, session, policy, self.config, source=source, sample=sample, on_step=on_step)


def settings_identity(env: Env, config: AgentConfig) -> dict[str, Any]:
    """The part of an agent's identity that is known without running any tool's code."""
    return {
        **{f"env.{key}": value for key, value in env.identity.items()},
        **{f"agent.{key}": value for key, value in config if key != "tool_timeout"},
    }


def settings_to_match(episode: Episode, config: AgentConfig) -> dict[str, Any]:
    """Changes to an identity under which a stored episode is still what the agent would write."""
    then = episode.max_reply_tokens
    never_cut = all(step.fault != "cut_off" for step in episode.steps)
    return {"agent.max_reply_tokens": then} if then and then < config.max_reply_tokens and never_cut else {}

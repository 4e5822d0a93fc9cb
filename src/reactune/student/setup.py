"""A student's model and prompt, as the run's settings and episodes give them."""

import textwrap
from collections.abc import Callable, Sequence
from functools import cached_property

from reactune.config.schema import Config, ModelConfig, VariantConfig
from reactune.core.files import read_text
from reactune.envs.base import Env
from reactune.envs.copies import described_tools
from reactune.rollout.agent import Agent
from reactune.rollout.context import RunContext
from reactune.student.card import Student
from reactune.student.prompt_template import PromptTemplate
from reactune.student.training_set import training_episodes
from reactune.tools.tool import Tool

_TITLE_CHARS = 100


def student_instructions(config: Config, env: Env) -> str:
    if config.student.instructions:
        return read_text(config.student.instructions).strip()
    if config.train.prompt == "minimal":
        # With no system prompt at all, a chat template would put in its own.
        return textwrap.shorten(env.instructions.partition("\n")[0], _TITLE_CHARS, placeholder="")
    return env.instructions


def student_agent(
    config: Config,
    env: Env,
    variant: str | None,
    varying: Callable[[str], str] = str,
    tools: Sequence[Tool] | None = None,
) -> tuple[Agent, ModelConfig]:
    own, model = config.variants.get(variant or "", VariantConfig()), config.student
    changes = {"format": own.format or model.format, "strategy": own.strategy}
    settings = config.agent.model_copy(update={name: value for name, value in changes.items() if value})
    if own.model:
        model = model.model_copy(update={"model": own.model, "revision": None})
    mix, instructions = config.train.mix if own.mix is None else own.mix, student_instructions(config, env)
    style = config.train.prompt
    return Agent.build(env, settings, style, instructions=instructions, tools=tools, mix=mix, varying=varying), model


class Setup:
    """A student as it would be trained now. `after` names the variant that it goes on from."""

    def __init__(
        self, run: RunContext, variant: str | None, after: str | None = None, tools: Sequence[Tool] | None = None
    ) -> None:
        self.run, self.variant, self.after = run, variant, after
        self.agent, self.model = student_agent(run.config, run.env, variant, self._varying, tools)
        self.parent = Student.load(run.folder.student(after)) if after else None

    @cached_property
    def template(self) -> PromptTemplate | None:
        """Of the system prompts that it learns from."""
        if self.parent:
            return self.parent.prompt_template
        episodes = training_episodes(self.run.config, self.run.folder, self.variant)
        return PromptTemplate.learn(one.system or self.run.env.instructions for one in episodes)

    def _varying(self, prompt: str) -> str:
        return self.template.varying(prompt) if self.template else prompt


def training_agent(run: RunContext, variant: str | None) -> tuple[Agent, ModelConfig]:
    """The agent and model of a student, trained yet or not. No code is run."""
    place = run.folder.student(variant)
    if student := Student.load(place) if variant else Student.find(place):
        return student.agent(run.env, run.config, student.learnt_tools), student.model(run.config)
    setup = Setup(run, None, tools=described_tools(run.folder))
    return setup.agent, setup.model

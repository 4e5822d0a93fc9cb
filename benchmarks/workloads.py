"""The work that the benchmarks time. It is all from training tasks."""

import asyncio
import random
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from reactune.config.loading import find_config, load_config
from reactune.config.plugins import env_class
from reactune.core.records import FINISH, Episode, Step
from reactune.rollout.agent import Agent, run_guide
from reactune.rollout.plans import Job

DESK = str(Path(__file__).parents[1] / "configs" / "desk-simple.yaml")
WORDS = ["the", "a", "to", "of", "in", "is", "for", "on", "and", "it", "at", "from", "hotel", "train", "price", "city"]
"""Each is one token."""
_HANDBOOK_CASES = 16
_EXEMPLARS_BESIDE_IT = 6


@dataclass
class Questions:
    """Episodes of one question each."""

    preset: str
    played: int
    trained: int
    settings: dict = field(default_factory=dict)

    def but(self, **student):
        return replace(self, settings=self.settings | {f"student.{name}": value for name, value in student.items()})

    @cached_property
    def config(self):
        return load_config(find_config(self.preset), self.settings)

    @cached_property
    def env(self):
        return env_class(self.config.env.name)(self.config.env, self.config.seed)

    def few_shot_agent(self):
        return Agent.build(self.env, self.config.agent, "few-shot", exemplars=self.env.student_exemplars or None)

    def tasks(self):
        return self.env.tasks.collect[: self.played]

    def episodes(self):
        return self.guided(2 * self.trained)[: self.trained]

    def guided(self, count):
        """The guide's successes on the first `count` tasks."""

        async def guide():
            return [await run_guide(self.env, Job(task), self.config.agent) for task in self.env.tasks.collect[:count]]

        return [episode for episode in asyncio.run(guide()) if episode.success]


@dataclass
class Conversations(Questions):
    """Several questions in turn, after one long system prompt."""

    turns: int = 4

    @cached_property
    def _system(self):
        cases = self.env.exemplars[-_HANDBOOK_CASES:]
        lines = [
            f"A customer said: {case.question} "
            + " ".join(f"{step.thought} {step.spelt} {step.observation or ''}" for step in case.steps)
            for case in cases
        ]
        return "\n".join([self.env.instructions, "These cases are from the handbook.", *lines])

    def _in_groups(self, items, count):
        return [items[start : start + self.turns] for start in range(0, count * self.turns, self.turns)]

    def few_shot_agent(self):
        return Agent.build(self.env, self.config.agent, "few-shot", exemplars=self.env.exemplars[:_EXEMPLARS_BESIDE_IT])

    def tasks(self):
        return [
            first.model_copy(update={"system": self._system, "user_messages": [one.question for one in later]})
            for first, *later in self._in_groups(self.env.tasks.collect, self.played)
        ]

    def episodes(self):
        conversations = []
        for whole, *later in self._in_groups(self.guided(self.trained * self.turns), self.trained):
            for episode in later:
                whole.steps[-1].observation = episode.question
                whole.steps += episode.steps
            conversations.append(whole.model_copy(update={"system": self._system}))
        return conversations


@dataclass
class ToolHeavy(Questions):
    """Conversations of made-up words, of which 15% are the system prompt, and 15% the agent's own."""

    turns: int = 30
    words: int = 20_000

    def episodes(self):
        chance = random.Random(0)

        def text(count):
            return " ".join(chance.choices(WORDS, k=round(count * chance.uniform(0.7, 1.3))))

        system, turn = " ".join(chance.choices(WORDS, k=self.words * 15 // 100)), self.words / self.turns

        def conversation(number):
            steps = [
                Step(thought=text(0.15 * turn), tool="hotels", input="city", observation=text(0.7 * turn))
                for _ in range(self.turns - 1)
            ]
            steps.append(Step(tool=FINISH, input=text(0.15 * turn)))
            return Episode(task_id=str(number), source="guide", system=system, question=text(20), steps=steps)

        return [conversation(number) for number in range(self.trained)]


HOTPOTQA = Questions("hotpotqa-cpu", played=48, trained=32)
GRANITE = replace(HOTPOTQA, played=18).but(model="ibm-granite/granite-4.0-350m")
LONG = Conversations(DESK, played=6, trained=8)

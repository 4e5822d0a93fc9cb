"""The episodes of one step of reinforcement learning, played by the same loop as every other."""

from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from reactune.config.schema import ModelConfig
from reactune.core.errors import ReactuneError
from reactune.core.events import Observer
from reactune.core.records import Episode, Task
from reactune.models.template import ChatTemplate
from reactune.models.torch_engine.local import LocalModel
from reactune.models.torch_engine.transcript import Transcript
from reactune.rollout.agent import Agent
from reactune.rollout.context import RunContext
from reactune.rollout.driver import Driver, Play
from reactune.rollout.loop import OnStep
from reactune.rollout.plans import FixedPlan, Job


@dataclass(frozen=True)
class Rollouts:
    agent: Agent
    model: ModelConfig
    run: RunContext
    max_tokens: int

    def play(self, tasks: Sequence[Task], network: Any, template: ChatTemplate, step: int) -> dict[str, Any]:
        """One episode for each task, in the columns that TRL asks for."""
        config, by_sample = self.run.config, dict[int, tuple[Transcript, Episode]]()
        context = min(self.max_tokens, config.agent.context_tokens or self.max_tokens)
        model = LocalModel(str(self.model.model), network, template, context_tokens=context, lent=True)

        async def play(job: Job, _: OnStep | None) -> Episode:
            transcript = Transcript(model)
            episode = await self.agent.run(transcript, job, source="student", arm="grpo", seed=config.seed)
            if not transcript.tokens:
                raise ReactuneError(f"The task {job.task.id} leaves no room for a reply in {context} tokens.")
            by_sample[job.sample] = transcript, episode
            return episode

        @asynccontextmanager
        async def playing() -> AsyncIterator[Play]:
            async with aclosing(model):
                yield play

        jobs = [
            Job(task, n, temperature=config.practice.temperature) for n, task in enumerate(tasks, step * len(tasks))
        ]
        driver = Driver(self.run.but(observer=Observer()), None)  # the trainer has its own bar
        driver.play("grpo", FixedPlan(jobs), playing, config.collect.concurrency)
        if driver.grader.fault:
            raise ReactuneError(f"The judge failed: {driver.grader.fault}. Run the same command to go on.")
        played = [by_sample[job.sample] for job in jobs]
        cuts = [(transcript, transcript.sampled.index(1)) for transcript, _ in played]
        return {
            "prompt_ids": [transcript.tokens[:cut] for transcript, cut in cuts],
            "completion_ids": [transcript.tokens[cut:] for transcript, cut in cuts],
            "env_mask": [transcript.sampled[cut:] for transcript, cut in cuts],
            "logprobs": None,
            "length": [len(transcript.tokens) for transcript, _ in played],
            "score": [episode.score or 0.0 for _, episode in played],
        }

"""The episodes of one step of reinforcement learning, played by the same loop as every other."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from reactune.agent.agent import Agent
from reactune.agent.grading import Grader
from reactune.config import Config, ModelConfig
from reactune.data.folder import RunFolder
from reactune.data.records import Task
from reactune.errors import ReactuneError
from reactune.models.local import LocalModel
from reactune.models.transcript import Transcript
from reactune.models.weights import load_for_inference


@dataclass(frozen=True)
class Rollouts:
    agent: Agent
    model: ModelConfig
    config: Config
    folder: RunFolder

    async def play(self, tasks: Sequence[Task], weights: Path, step: int) -> dict[str, Any]:
        """One episode for each task, in the columns that TRL asks for."""
        config = self.config
        context = min(config.train.max_tokens, config.agent.context_tokens or config.train.max_tokens)
        model = LocalModel(str(self.model.model), *load_for_inference(self.model, weights), context_tokens=context)
        grader, slots = Grader(config, self.agent.env, self.folder), asyncio.Semaphore(config.collect.concurrency)

        async def one(number: int, task: Task) -> tuple[Transcript, float]:
            transcript = Transcript(model)
            async with slots:
                episode = await self.agent.run(
                    transcript,
                    task,
                    source="student",
                    arm="grpo",
                    sample=step * len(tasks) + number,
                    temperature=config.practice.temperature,
                    seed=config.seed,
                )
                await grader.ask_judge(episode, task)
            if not transcript.tokens:
                raise ReactuneError(f"The task {task.id} leaves no room for a reply in {context} tokens.")
            if grader.fault:
                raise ReactuneError(f"The judge failed: {grader.fault}. Run the same command to go on.")
            return transcript, episode.score or 0.0

        async with aclosing(model), aclosing(grader):
            played = await asyncio.gather(*(one(*entry) for entry in enumerate(tasks)))
        cuts = [(transcript, transcript.sampled.index(1)) for transcript, _ in played]
        return {
            "prompt_ids": [transcript.tokens[:cut] for transcript, cut in cuts],
            "completion_ids": [transcript.tokens[cut:] for transcript, cut in cuts],
            "env_mask": [transcript.sampled[cut:] for transcript, cut in cuts],
            "logprobs": None,
            "length": [len(transcript.tokens) for transcript, _ in played],
            "score": [score for _, score in played],
        }

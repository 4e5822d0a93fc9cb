"""Episodes on `engine: vllm`, against the same prompts sent straight to a `vllm serve` with its own defaults.

    python -m benchmarks.bare_vllm [--model NAME] [--episodes N]

The bare side runs no loop, template or tool, and is told how many tokens each reply needs. See docs/engines.md.
"""

import argparse
import asyncio
import time
from contextlib import aclosing
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp

from benchmarks.ratios import RUNS, report
from benchmarks.workloads import DESK, Questions
from reactune.models import open_model
from reactune.models.servers.process import server_process
from reactune.rollout.plans import Job

CONTEXT = 8192


class Noting:
    """Keeps one episode's messages, and the length of each reply."""

    def __init__(self, model):
        self.name, self._model, self.calls = model.name, model, []

    async def generate(self, messages, sampling, handle):
        reply = await self._model.generate(messages, sampling, handle)
        self.calls.append((list(messages), reply.completion_tokens))
        return reply


async def timed(play, items, concurrency):
    turns = asyncio.Semaphore(concurrency)

    async def one(item):
        async with turns:
            return await play(item)

    began = time.perf_counter()
    results = await asyncio.gather(*map(one, items))
    return time.perf_counter() - began, results


async def ours(work, parts):
    """For each part, its seconds and each episode's requests."""
    agent, student, runs = work.few_shot_agent(), work.config.student, []

    async def play(task):
        noting = Noting(model)
        if error := (await agent.run(noting, Job(task), source="student")).error:
            raise RuntimeError(error)
        return noting.calls

    async with aclosing(open_model(student, context_tokens=CONTEXT, beside=[])) as model:
        for tasks in parts:
            seconds, episodes = await timed(play, tasks, work.config.compare.concurrency)
            requests = [[(model.template.prompt_ids(chat), count) for chat, count in calls] for calls in episodes]
            runs.append((seconds, requests))
    return runs


async def bare(work, parts):
    async def play(requests):
        for prompt, count in requests:
            body = {"prompt": prompt, "max_tokens": count, "temperature": 0}
            async with session.post(f"{server.url}/completions", json=body) as answer:
                await answer.json()

    command = ["vllm", "serve", work.config.student.model, "--max-model-len", CONTEXT]
    with (
        TemporaryDirectory() as folder,
        server_process(command, {"VLLM_NO_USAGE_STATS": "1"}, Path(folder, "log")) as server,
    ):
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            return [(await timed(play, episodes, work.config.compare.concurrency))[0] for episodes in parts]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--episodes", type=int, default=16, help="in each run")
    options = parser.parse_args()
    work = Questions(DESK, RUNS * options.episodes + 1, 0).but(model=options.model, engine="vllm")
    warm_up, *tasks = work.tasks()  # it puts the exemplars in the server's cache
    runs = asyncio.run(ours(work, [[warm_up], *(tasks[run::RUNS] for run in range(RUNS))]))
    theirs = asyncio.run(bare(work, [requests for _, requests in runs]))
    pairs = [(own, other) for (own, _), other in zip(runs[1:], theirs[1:], strict=True)]
    for own, other in pairs:
        print(f"{options.episodes} episodes take {own:.1f} s, and their bare requests {other:.1f} s.")
    report("rollouts_vs_bare_vllm", [other / own for own, other in pairs])


if __name__ == "__main__":
    main()

"""What the benchmarks share: the `hotpotqa-cpu` preset on its training questions, and a stopwatch."""

import asyncio
import time
from contextlib import aclosing
from functools import cache

from reactune.benchmarks.hotpotqa.env import HotpotqaEnv
from reactune.config.loading import find_config, load_config
from reactune.rollout.agent import Agent, run_guide
from reactune.rollout.plans import Job

PRESET = "hotpotqa-cpu"
CONFIG = load_config(find_config(PRESET), {})


@cache
def wiki():
    return HotpotqaEnv(CONFIG.env, CONFIG.seed)


def few_shot_agent():
    return Agent.build(wiki(), CONFIG.agent, "few-shot", exemplars=wiki().student_exemplars)


def guided_episodes(count):
    """The guide's successes on the first `count` questions."""

    async def guide():
        env = wiki()
        return [await run_guide(env, Job(task), CONFIG.agent) for task in env.tasks.collect[:count]]

    return [episode for episode in asyncio.run(guide()) if episode.success]


def timed_episodes(model, count, concurrency):
    """Few-shot episodes of the first `count` questions, and the seconds they took. The model is then closed."""
    agent, turns = few_shot_agent(), asyncio.Semaphore(concurrency)

    async def one(task):
        async with turns:
            return await agent.run(model, Job(task), source="student")

    async def all_of_them():
        async with aclosing(model):
            began = time.perf_counter()
            episodes = await asyncio.gather(*map(one, wiki().tasks.collect[:count]))
            return episodes, time.perf_counter() - began

    return asyncio.run(all_of_them())

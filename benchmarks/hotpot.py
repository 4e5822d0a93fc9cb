"""What the benchmarks share: the `hotpotqa-cpu` preset on its training questions, and a stopwatch."""

import asyncio
import time
from contextlib import aclosing
from functools import cache

from reactune.agent.agent import Agent
from reactune.agent.loop import run_episode
from reactune.agent.policies import GuidePolicy
from reactune.config.loading import find_config, load_config
from reactune.envs.wiki.env import WikiEnv

PRESET = "hotpotqa-cpu"
CONFIG = load_config(find_config(PRESET), {})


@cache
def wiki():
    return WikiEnv(CONFIG.env, CONFIG.seed)


def few_shot_agent():
    return Agent.build(wiki(), CONFIG.agent, "few-shot", exemplars=wiki().student_exemplars)


def guided_episodes(count):
    """The guide's successes on the first `count` questions."""

    async def guide():
        env = wiki()
        return [
            await run_episode(task, env.start(task), GuidePolicy(env.guide, task), CONFIG.agent, source="guide")
            for task in env.tasks.collect[:count]
        ]

    return [episode for episode in asyncio.run(guide()) if episode.success]


def timed_episodes(model, count, concurrency):
    """Few-shot episodes of the first `count` questions, and the seconds they took. The model is then closed."""
    agent, turns = few_shot_agent(), asyncio.Semaphore(concurrency)

    async def one(task):
        async with turns:
            return await agent.run(model, task, source="student")

    async def all_of_them():
        async with aclosing(model):
            began = time.perf_counter()
            episodes = await asyncio.gather(*map(one, wiki().tasks.collect[:count]))
            return episodes, time.perf_counter() - began

    return asyncio.run(all_of_them())

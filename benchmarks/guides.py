"""What scripts score, with no model. Usage: python -m benchmarks.guides [alfworld] [fever] [webshop]"""

import asyncio
import re
import sys
from collections import Counter, defaultdict
from contextlib import closing
from statistics import fmean

from reactune.benchmarks.fever.guide import page_named_in
from reactune.config.loading import find_config, load_config
from reactune.core.records import Step
from reactune.envs.loading import open_env
from reactune.evaluation.statistics import rate_interval
from reactune.rollout.loop import run_episode
from reactune.rollout.plans import Job
from reactune.rollout.policies.guide import GuidePolicy


def share(outcomes):
    low, high = rate_interval(sum(outcomes), len(outcomes))
    return f"{sum(outcomes)} of {len(outcomes)}, {fmean(outcomes):.1%} [{low:.1%}, {high:.1%}]"


def played(env, config, guide):
    async def all_of_them():
        return await asyncio.gather(
            *(
                run_episode(
                    Job(task), env.start(task), GuidePolicy(guide, task, env.tools), config.agent, source="guide"
                )
                for task in env.tasks.held_out
            )
        )

    return asyncio.run(all_of_them())


def alfworld(env, config):
    episodes = played(env, config, env.guide)
    print("The guide wins", share([one.success for one in episodes]))
    print(f"in {fmean(len(one.steps) for one in episodes):.1f} actions on average.", env.measures(episodes))
    print("Lost:", [one.task_id for one in episodes if not one.success])


def fever(env, config):
    """How far the label can be guessed from whether the claim names a page. The rule is fitted on training claims."""
    labels = defaultdict(Counter)
    for task in env.tasks.collect:
        labels[page_named_in(env.index, task.question) is None][task.kind] += 1
    missing = [(page_named_in(env.index, task.question) is None, task.kind) for task in env.tasks.held_out]
    for label in sorted({kind for _, kind in missing}):
        print(f"{label}: no page is named in", share([gone for gone, kind in missing if kind == label]))
    print("Guessing from that alone:", share([labels[gone].most_common(1)[0][0] == kind for gone, kind in missing]))


def webshop(env, config):
    """The WebShop paper's rule: search for the instruction, and buy the first result as it is."""

    def first_result(task, opening, steps):
        if not steps:
            return Step(tool="search", input=task.question)
        return Step(tool="click", input="Buy Now" if steps[1:] else re.search(r"\n\[(\w+)", steps[0].observation)[1])

    for name, guide in ("The guide", env.guide), ("The first result", first_result):
        episodes = played(env, config, guide)
        print(f"{name}:", share([one.success for one in episodes]), env.measures(episodes))


if __name__ == "__main__":
    whole = {
        alfworld: {"env.processes": 2, "env.eval_set": "valid_seen", "env.eval_tasks": None},
        fever: {"env.train_tasks": None, "env.eval_tasks": 500},
        webshop: {},
    }
    for measure, settings in whole.items():
        if measure.__name__ in sys.argv or len(sys.argv) == 1:
            config = load_config(find_config(f"{measure.__name__}-cpu"), settings)
            with closing(open_env(config, None)) as env:
                measure(env, config)

"""Which measure of confidence best tells a right call from a wrong one. Usage: python -m benchmarks.confidence RUN...

It replays the conversations that are set apart for calibration, or with `--all` every held-out one. A read is right if
the log makes it before its next reply, and a write if it is the log's.
"""

import asyncio
import random
import sys
from statistics import fmean, quantiles

from scipy.stats import mannwhitneyu

from reactune.core.records import FINISH
from reactune.evaluation.arms import TUNED, Live
from reactune.evaluation.held_out import HeldOut
from reactune.evaluation.replay import target_turns
from reactune.rollout.actions import as_bound
from reactune.rollout.policies.confidence import Rating
from reactune.run import Run
from reactune.tools.tool import canonical

MEASURES = {
    "least probable token of the turn": lambda thought, call: min(thought + call),
    "least probable token of the call": lambda thought, call: min(call),
    "product over the call": lambda thought, call: sum(call),
    "mean over the call": lambda thought, call: fmean(call),
    "mean over the turn": lambda thought, call: fmean(thought + call),
}


class Listening:
    def __init__(self, model):
        self.name, self._model = model.name, model

    async def generate(self, *arguments):
        self.reply = await self._model.generate(*arguments)
        return self.reply


async def calls_of(logged, live, run):
    """For each call that it proposes: the log probabilities of its thought and its call, and if it is right."""
    agent, model, found = live.arm.agent, Listening(live.model), []
    policy, tools = agent.policy(model, rating=Rating()), agent.prompt.for_episode(logged).tools
    steps = [canonical(step, tools) for step in logged.steps]
    for turn in target_turns(logged, agent.config.max_observation_chars):
        before = logged.before(turn.start)
        own = as_bound(await policy.next_steps(before), tools)[0]
        if own.is_call and not own.invalid:
            end = next((n for n in range(turn.start, len(steps)) if steps[n].tool == FINISH), len(steps))
            fitting = steps[turn.start : end] if own.tool in run.env.reads else steps[turn]
            tokens, logprobs = model.reply.tokens, list(model.reply.logprobs)
            start = next((n for n, token in enumerate(tokens) if token.strip() == "Action"), 0)
            found.append((logprobs[:start], logprobs[start:], own.exact_call in [one.exact_call for one in fitting]))
    return found


def area(calls, measure):
    """Under the ROC curve."""
    right, wrong = ([measure(*one[:2]) for one in calls if one[2] == side] for side in (True, False))
    return mannwhitneyu(right, wrong).statistic / (len(right) * len(wrong))


async def main(run, whole):
    held_out = HeldOut.of(run)
    side = held_out if whole else held_out.parted(run.config.cascade.calibration_share, run.config.seed)[0]
    async with Live.open(TUNED, run) as live:
        chats = await asyncio.gather(*(calls_of(job.logged, live, run) for job in side.conversations))
    calls, draw = [one for chat in chats for one in chat], random.Random(0)
    counts = f"{sum(one[2] for one in calls)} right, {sum(bool(one[0]) for one in calls)} after a thought"
    print(f"{run.folder.path.name}: {len(calls)} calls in {len(chats)} conversations, {counts}")
    samples = [[one for chat in draw.choices(chats, k=len(chats)) for one in chat] for _ in range(400)]
    for name, measure in MEASURES.items():
        ends = quantiles((area(sample, measure) for sample in samples), n=40)
        print(f"  {name}: {area(calls, measure):.3f} [{ends[0]:.2f}, {ends[-1]:.2f}]")


if __name__ == "__main__":
    for folder in (one for one in sys.argv[1:] if one != "--all"):
        with Run.reopen(folder, None, quiet=True) as opened:
            asyncio.run(main(opened, "--all" in sys.argv))

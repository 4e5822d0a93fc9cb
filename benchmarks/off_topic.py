"""How many off-topic messages a calibrated cascade hands over. Usage: python -m benchmarks.off_topic RUN_FOLDER"""

import asyncio
import sys
from collections import Counter

from reactune.cascade.arm import calibrated_gate, stored_calibration
from reactune.cascade.guardrails import Guardrails
from reactune.cascade.policy import propose, why_handed_over
from reactune.core.records import Episode, Task
from reactune.evaluation.arms import TUNED, Live
from reactune.rollout.policies.confidence import Rating
from reactune.run import Run

MESSAGES = 100


def messages(benchmark):
    with Run.open(None, None, {"env.name": benchmark}, quiet=True) as other:
        return [task.question for task in other.env.tasks.collect[-MESSAGES:]]


async def main(run):
    async with Live.open(TUNED, run) as live:
        agent, guardrails = live.arm.agent, Guardrails(live.arm.student, run)
        calibration, turns = stored_calibration(live.arm, run), asyncio.Semaphore(16)
        gate, free = calibrated_gate(calibration, run), calibration.free_wording

        async def fate(message):
            episode = Episode.of(Task(id="", question=message), source="student")
            async with turns:
                steps = await propose(guardrails.around(agent.policy(live.model, rating=Rating(free)), agent), episode)
            return "the student's" if gate(episode, steps) else why_handed_over(steps, gate)

        for benchmark in "personachat", "wiki":
            print(benchmark, dict(Counter(await asyncio.gather(*map(fate, messages(benchmark))))))


if __name__ == "__main__":
    with Run.reopen(sys.argv[1], None, quiet=True) as opened:
        asyncio.run(main(opened))

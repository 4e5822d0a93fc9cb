"""Traffic for a calibrated cascade, recorded as `serve` would. Usage: python -m benchmarks.handovers RUN_FOLDER TASKS

The traffic is training tasks that no episode has used. It does not go through HTTP, where the desk's teacher would not
know a task's kind, nor its tools the task's prices.
"""

import asyncio
import sys

from reactune.cascade.arm import CascadeArm, calibrated_gate, stored_calibration
from reactune.cascade.calibration import played_outcome
from reactune.core.records import solved
from reactune.evaluation.arms import CASCADE, TEACHER, TUNED, build_arm
from reactune.rollout.plans import Job
from reactune.run import Run
from reactune.server.recorder import Origin, Recorder


async def main(run, count):
    student, used = build_arm(TUNED, run), {one.task_id for one in run.folder.read(run.folder.episodes)}
    calibration = stored_calibration(student, run)
    gate, free = calibrated_gate(calibration, run), calibration.free_wording
    tasks = [task for task in run.env.tasks.trainable if task.id not in used][-count:]
    turns = asyncio.Semaphore(run.config.compare.concurrency)

    async def serve(task):
        async with turns:
            episode = await play(Job(task), None)
        await recorder.add_episode(Origin(), episode, [], task.id, 0, signed=True)
        return episode

    cascade = CascadeArm.of(CASCADE, None, student, build_arm(TEACHER, run), gate, free)
    async with Recorder.open(run) as recorder, cascade.playing(run) as play:
        episodes = await asyncio.gather(*map(serve, tasks))
    _, steps, handed_over = map(sum, zip(*map(played_outcome, episodes), strict=True))
    print(f"{sum(map(solved, episodes))} of {len(episodes)} solved; the teacher took {handed_over} of {steps} steps.")


if __name__ == "__main__":
    with Run.reopen(sys.argv[1], None, quiet=False) as opened:
        asyncio.run(main(opened, int(sys.argv[2])))

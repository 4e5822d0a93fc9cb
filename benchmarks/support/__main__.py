"""A support agent from recording to the cascade. Usage: python -m benchmarks.support RUN_FOLDER [STEP...]

The steps are `record`, `train` and `cascade`, and by default all are run. Only `env.read_only` is set.
"""

import asyncio
import json
import sys
from collections import Counter
from pathlib import Path

import httpx2

import reactune
from benchmarks.support.app import play_all
from benchmarks.support.provider import Provider
from benchmarks.support.serving import reactune_server
from benchmarks.support.shop import READS
from reactune.evaluation.statistics import rate_of

RECORDED = range(600)
SERVED = range(600, 1600)
AFTERWARDS = range(1600, 1900)
_AT_ONCE, _CHATS_PER_LINE = 8, 100


async def record(folder):
    provider = Provider()
    async with reactune_server("record", "--base-url", await provider.start(), "--out", folder) as url:
        played = await play_all(url, RECORDED, at_once=_AT_ONCE)
    await provider.stop()
    turns = [step["tools"] for one in played for step in one.steps]
    reads = sum(bool(tools) and tools[0] in READS for tools in turns)
    print(f"Recorded {len(played)} chats. Reads are {reads / len(turns):.0%} of their {len(turns):,} turns.")


async def train(folder):
    settings = {"env.read_only": READS}
    await asyncio.to_thread(reactune.train, folder, settings=settings)
    await asyncio.to_thread(reactune.compare, folder, arms=["cascade"], settings=settings)


async def cascade(folder):
    """The same chats go straight to a second provider, which shows what they would have cost."""
    alone, behind, played = Provider(), Provider(), []
    await play_all(await alone.start(), [*SERVED, *AFTERWARDS], at_once=_AT_ONCE, post_outcome=False)
    async with reactune_server("serve", folder, "--mode", "cascade", "--base-url", await behind.start()) as url:
        for start in range(SERVED.start, AFTERWARDS.stop, _CHATS_PER_LINE):
            played += await play_all(url, range(start, start + _CHATS_PER_LINE), at_once=_AT_ONCE)
            figures = await _metrics(url)
            state = f"bound {figures['loss_bound']:.3f}, trial {figures['trial_share']:.0%}"
            print(f"to {len(played):5,}: {_summary(played[-_CHATS_PER_LINE:], alone, behind)}; {state}", flush=True)
    await asyncio.gather(alone.stop(), behind.stop())
    print(f"The first {len(SERVED):,}: {_summary(played[: len(SERVED)], alone, behind)}")
    print(f"The next {len(AFTERWARDS):,}: {_summary(played[len(SERVED) :], alone, behind)}")
    print(f"All: {_summary(played, alone, behind)}")
    print(f"By the server's own count, all saved {figures['bill_saved_share']:.1%} of the bill.")
    doubts = Counter(
        step["doubt"] for one in played[len(SERVED) :] for step in one.steps if step["author"] == "teacher"
    )
    print(f"Hand-overs in the last {len(AFTERWARDS)}: {dict(doubts.most_common())}")
    failed = (json.dumps(one.messages) + "\n" for one in played if not one.success)
    Path(f"{folder}-failed.jsonl").write_text("".join(failed))


def _summary(played, alone, behind):
    def saved(theirs, ours):
        return 1 - sum(ours.get(one.id, 0) for one in played) / sum(theirs[one.id] for one in played)

    success = rate_of([one.success for one in played])
    return (
        f"calls saved {saved(alone.calls, behind.calls):.1%}, bill {saved(alone.bill, behind.bill):.1%}, "
        f"success {success.successes} of {success.n} [{success.interval[0]:.1%}, {success.interval[1]:.1%}], "
        f"wrong effects {sum(one.has_wrong_effects for one in played)}"
    )


async def _metrics(url):
    async with httpx2.AsyncClient() as client:
        lines = (await client.get(url.removesuffix("/v1") + "/metrics")).text.splitlines()
    pairs = (line.removeprefix("reactune_").rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in pairs}


if __name__ == "__main__":
    steps = {one.__name__: one for one in (record, train, cascade)}
    for name in sys.argv[2:] or steps:
        asyncio.run(steps[name](sys.argv[1]))

"""Whether starting, stopping and importing take longer as a run grows.

Usage: python -m benchmarks.traffic FOLDER [RUN_WITH_A_STUDENT]

It fills a run with a week's conversations and another with ten weeks', which takes a while and goes on where it
stopped. Each then gets new conversations through a real proxy, and late verdicts on some of the day before.
"""

import asyncio
import json
import random
import shutil
import signal
import sys
import time
import uuid
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median

import httpx2
from sqlalchemy import func, select

from benchmarks.support.app import play_all
from benchmarks.support.provider import Provider
from benchmarks.support.serving import health, start_server
from benchmarks.support.shop import SYSTEM_PROMPT, TOOLS
from reactune.core.text import digest
from reactune.logs.recorded import Recorded
from reactune.run import Run
from reactune.store.folder import RunFolder
from reactune.traffic.agents import Agents
from reactune.traffic.database import Database
from reactune.traffic.exchanges import Exchange, add_exchange
from reactune.traffic.tables import conversations
from reactune.traffic.verdicts import add_verdict

WEEK, DAY, NEW, LATE, REPEATS = 10_000, 1_400, 100, 20, 5
_AT_ONCE = 500


def _add(connection, agents, messages, reply, name):
    response = {"id": name, "choices": [{"message": reply, "finish_reason": "stop"}]}
    recorded = Recorded.of(uuid.uuid4().hex, {"messages": messages, "tools": TOOLS}, [response], None)
    exchange = Exchange.of(recorded)
    exchange.set_text(recorded)
    add_exchange(connection, exchange, agents)
    messages.append(reply)


def _add_conversation(connection, agents, number):
    """Of two requests, with the support agent's prompt and tools."""
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": f"Where is order {number}?"}]
    function = {"name": "get_order", "arguments": json.dumps({"order_id": str(number)})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    _add(connection, agents, messages, {"role": "assistant", "tool_calls": [call]}, f"first-{number}")
    result = json.dumps({"id": number, "notes": random.Random(number).randbytes(300).hex()})
    messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    _add(connection, agents, messages, {"role": "assistant", "content": f"Order {number} is late."}, f"last-{number}")
    add_verdict(connection, digest(f"last-{number}"), 1, time.time())


def fill(folder, size):
    with Run.open(None, folder, {"update.min_conversations": 10**9}, quiet=True) as run, run.locked(only_traffic=True):
        run.begin_recording()
        with closing(Database.of(RunFolder(folder))) as database:
            with database.reading() as connection:
                agents, held = Agents(), connection.execute(select(func.count()).select_from(conversations)).scalar()
            for start in range(held, size, _AT_ONCE):
                with database.writing() as connection:
                    for number in range(start, start + _AT_ONCE):
                        _add_conversation(connection, agents, number)
        run.import_traffic()


async def _use(url, late):
    """New chats, and a verdict on each of the older conversations in `late`."""
    first = random.randrange(10**6)
    await play_all(url, range(first, first + NEW), at_once=4)
    async with httpx2.AsyncClient() as client:
        for number in late:
            verdict = {"id": f"last-{number}", "success": random.random() < 0.5}
            (await client.post(f"{url}/feedback", json=verdict)).raise_for_status()


async def _timed(work):
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def _started(*arguments):
    """With the seconds until it has passed on its first chat."""
    began, (process, url) = time.perf_counter(), await start_server(*arguments)
    await play_all(url, [random.randrange(10**6)], at_once=1, post_outcome=False)
    return process, url, time.perf_counter() - began


async def _update(folder):
    command = sys.executable, "-m", "reactune", "update", folder
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)
    assert not await process.wait()


async def _round(folder, size, provider):
    seconds, recent = {}, random.sample(range(size - DAY, size), LATE)
    process, url, seconds["start record"] = await _started("record", "--base-url", provider, "--out", folder)
    await _use(url, recent)
    process.send_signal(signal.SIGINT)
    seconds["stop, and import"] = await _timed(process.communicate())
    process, url, seconds["start serve"] = await _started("serve", folder, "--mode", "cascade", "--base-url", provider)
    await _use(url, recent)
    seconds["update"] = await _timed(_update(folder))
    await _use(url, [0])
    seconds["update, with a verdict on the very first"] = await _timed(_update(folder))
    process.send_signal(signal.SIGINT)
    await process.communicate()
    return seconds


async def measure(folders):
    provider = Provider()
    url, rounds = await provider.start(), {size: [] for size in folders}
    for _ in range(REPEATS):
        for size, folder in folders.items():
            rounds[size].append(await _round(folder, size, url))
    await provider.stop()
    for size, folder in folders.items():
        sizes = (f"{name} {(folder / name).stat().st_size / 1e6:.0f} MB" for name in ("traffic.db", "episodes.jsonl"))
        print(f"{size:,} conversations, {', '.join(sizes)}")
        _print({name: [one[name] for one in rounds[size]] for name in rounds[size][0]})


async def measure_loading(run):
    """The chats go on, one after another, for as long as the student loads."""
    provider, seconds = Provider(), defaultdict(list)
    provider_url = await provider.start()
    for _ in range(REPEATS):
        began = time.perf_counter()
        process, url, first = await _started("serve", run, "--mode", "cascade", "--base-url", provider_url)
        steps = []
        while (await health(url))["student"] == "loading":
            [chat] = await play_all(url, [random.randrange(10**6)], at_once=1, post_outcome=False)
            steps += [one["seconds"] for one in chat.steps if one["doubt"] == "no student is loaded"]
        seconds["start serve"].append(first)
        seconds["until the student is loaded"].append(time.perf_counter() - began)
        seconds["the slowest request meanwhile"].append(max(steps, default=0))
        process.send_signal(signal.SIGINT)
        await process.communicate()
    await provider.stop()
    print(run)
    _print(seconds)


def _print(seconds):
    for name, own in seconds.items():
        print(f"  {name}: {median(own):.2f} s ({min(own):.2f} to {max(own):.2f})")


if __name__ == "__main__":
    folders = {size: Path(sys.argv[1], str(size)) for size in (WEEK, 10 * WEEK)}
    fill(folders[WEEK], WEEK)
    if not folders[10 * WEEK].exists():
        shutil.copytree(folders[WEEK], folders[10 * WEEK])
    fill(folders[10 * WEEK], 10 * WEEK)
    asyncio.run(measure(folders))
    for run in sys.argv[2:]:
        asyncio.run(measure_loading(run))

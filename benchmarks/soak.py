"""Traffic through two replicas on PostgreSQL, while things fail. Usage: python -m benchmarks.soak NEW_FOLDER

The app, the provider and the shop are those of `benchmarks.support`, and the student is a real one. Each request goes
to the next replica in turn, and is sent again only if that replica was killed.
"""

import asyncio
import json
import os
import signal
import sys
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count, cycle

import httpx2
from openai import APIError, AsyncOpenAI
from sqlalchemy import select

from benchmarks import postgresql
from benchmarks.support.app import play
from benchmarks.support.provider import Provider
from benchmarks.support.serving import health, start_server
from benchmarks.support.shop import READS
from reactune.core.text import digest
from reactune.store.folder import RunFolder
from reactune.traffic.database import URL_VARIABLE, Database
from reactune.traffic.tables import conversations, requests

FIRST_CHATS, CLIENTS = 120, 3
SECONDS_BETWEEN_CHATS_IN_A_TRAINING, SECONDS_BETWEEN_EVENTS, SECONDS_DOWN = 30, 20, 15
# So that two trainings take minutes, and the second student is promoted whatever it is worth.
_SETTINGS = (
    *(f"env.read_only=[{','.join(READS)}]", "env.eval_share=0.3", "student.model=HuggingFaceTB/SmolLM2-135M-Instruct"),
    *("train.epochs=1", "update.min_conversations=20", "cascade.validate_students=false"),
)


@dataclass(eq=False)
class Replica:
    process: asyncio.subprocess.Process
    url: str
    began: float
    is_killed: bool = False
    has_answered: bool = False


class Soak(httpx2.AsyncHTTPTransport):
    """The load balancer, which keeps the count."""

    def __init__(self, folder, provider):
        super().__init__()
        self.folder, self.provider, self.replicas, self._turns = folder, provider, [None, None], cycle((0, 1))
        self.is_store_up = self.is_running = True
        self.chats, self.pause, self.began = count(), 0, time.monotonic()
        self.answered, self.verdicts = {}, {}
        """By a digest of the response's id, whether the store was up."""
        self.counts, self.authors, self.start_seconds = Counter(), Counter(), []

    async def start(self, place):
        began = time.monotonic()
        process, url = await start_server("serve", self.folder, "--mode", "cascade", "--base-url", self.provider)
        self.replicas[place] = Replica(process, url, began)

    async def kill(self, place):
        replica = self.replicas[place]
        replica.is_killed = True
        replica.process.kill()
        await replica.process.wait()

    async def handle_async_request(self, request):
        while (replica := self.replicas[next(self._turns)]).is_killed:
            await asyncio.sleep(0)
        request.url = request.url.copy_with(port=httpx2.URL(replica.url).port)
        try:
            response = await super().handle_async_request(request)
            await response.aread()
        except httpx2.TransportError as error:
            if not replica.is_killed:
                print(f"{request.url.path} failed: {error!r}")
            self.counts["cut off by a kill" if replica.is_killed else "failed"] += 1
            return await self.handle_async_request(request)
        if not replica.has_answered:
            replica.has_answered = True
            self.start_seconds.append(time.monotonic() - replica.began)
        self.counts["requests"] += 1
        if not response.is_success:
            self.counts["failed"] += 1
            print(f"{request.url.path} failed: {response.text}")
        elif request.url.path.endswith("/feedback"):
            self.verdicts[digest(json.loads(request.content)["id"])] = self.is_store_up
        else:
            self.answered[digest(response.json()["id"])] = self.is_store_up
            self.authors[response.json()["reactune"]["author"]] += 1
        return response

    async def keep_chatting(self):
        options = {"api_key": "sk-benchmark-0123456789", "max_retries": 0, "timeout": 300}
        client = AsyncOpenAI(
            base_url="http://127.0.0.1:1/v1", http_client=httpx2.AsyncClient(transport=self), **options
        )
        while self.is_running:
            with suppress(APIError):  # it has been counted
                await play(client, next(self.chats), post_outcome=True)
            self.counts["chats"] += 1
            await asyncio.sleep(self.pause)

    async def until(self, **wanted):
        for replica in self.replicas:
            while not wanted.items() <= (await health(replica.url)).items():
                await asyncio.sleep(0.5)

    async def command(self, *arguments):
        command = sys.executable, "-m", "reactune", *arguments
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        said = (await process.communicate())[0].decode()
        assert not process.returncode, said

    async def after(self, event):
        print(f"{time.monotonic() - self.began:5.0f} s, {self.counts['requests']:,} requests: {event}", flush=True)
        await asyncio.sleep(SECONDS_BETWEEN_EVENTS)


async def _crash_the_database(soak, server, meanwhile=None):
    soak.is_store_up = False
    await asyncio.to_thread(server.stop)
    await asyncio.sleep(SECONDS_DOWN)
    if meanwhile:
        await meanwhile
    await asyncio.to_thread(server.start)
    soak.is_store_up = True


async def _events(soak, server):
    while soak.counts["chats"] < FIRST_CHATS:
        await asyncio.sleep(0.1)
    for version in 1, 2:
        soak.pause = SECONDS_BETWEEN_CHATS_IN_A_TRAINING
        await soak.command("update", soak.folder, *(f"--set={one}" for one in _SETTINGS))
        soak.pause = 0.5
        await soak.until(version=version, student="ready")
        await soak.after(f"both serve version {version}")
        await soak.kill(version - 1)
        await soak.start(version - 1)
        await soak.until(version=version)
        await soak.after(f"replica {version} was killed, and is back")
    await _crash_the_database(soak, server)
    await soak.after("the database crashed, and is back")
    await soak.command("rollback", soak.folder)
    await soak.until(version=1)
    await soak.after("both are back on version 1")
    await _crash_the_database(soak, server, soak.kill(0))
    await soak.start(0)
    await soak.after("a replica was killed while the database was down")


def _report(soak):
    with closing(Database.of(RunFolder(soak.folder))) as database, database.reading() as connection:
        stored = {record["response"]["id"] for record in connection.execute(select(requests.c.record)).scalars()}
        judged = {
            name for verdicts in connection.execute(select(conversations.c.verdicts)).scalars() for name in verdicts
        }
    print(f"{dict(soak.counts)}; answered by {dict(soak.authors)}")
    print(f"Requests to a living replica that failed: {soak.counts['failed']}")
    for name, accepted, kept in ("Exchanges", soak.answered, stored), ("Verdicts", soak.verdicts, judged):
        for is_up in True, False:
            own = {key for key, was_up in accepted.items() if was_up == is_up}
            print(f"{name} lost while the store was {'up' if is_up else 'down'}: {len(own - kept)} of {len(own):,}")
    print("Seconds from each start to the first answer:", ", ".join(f"{one:.1f}" for one in soak.start_seconds))


async def main(folder, server):
    provider = Provider()
    soak = Soak(folder, await provider.start())
    await asyncio.gather(soak.start(0), soak.start(1))
    clients = asyncio.gather(*(soak.keep_chatting() for _ in range(CLIENTS)))
    try:
        await _events(soak, server)
        soak.is_running = False
        await clients
        await soak.until(waiting=0)
    finally:
        for replica in soak.replicas:
            if not replica.is_killed:
                replica.process.send_signal(signal.SIGINT)
                print((await replica.process.communicate())[0].decode())
        await provider.stop()
    _report(soak)


if __name__ == "__main__":
    with postgresql.running() as running:
        os.environ |= {URL_VARIABLE: running.new_database(), "OMP_NUM_THREADS": "1"}
        asyncio.run(main(sys.argv[1], running))

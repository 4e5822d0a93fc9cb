"""What `reactune record` adds to a request of a client that keeps its connection. The provider has its own process."""

import asyncio
import json
import multiprocessing
import random
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from statistics import median
from tempfile import TemporaryDirectory

import aiohttp
from aiohttp import web

WHOLE_REQUESTS = 200
STREAMS, REQUESTS_EACH = 64, 8
CHUNKS, SECONDS_PER_CHUNK = 40, 0.025
_TURNS = [{"role": role, "content": "Some words of a turn. " * 20} for role in ("user", "assistant") * 5]


async def _reply(request):
    """It says how long it took, so that only the time on the way is compared."""
    if not (await request.json())["stream"]:
        message = {"role": "assistant", "content": "word " * CHUNKS + "took 0 seconds"}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})
    began, response = time.perf_counter(), web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for number in range(1, CHUNKS + 1):
        await asyncio.sleep(SECONDS_PER_CHUNK)
        choice = {"delta": {"content": "word "}, "finish_reason": "stop" if number == CHUNKS else None}
        await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
    await response.write(f": took {time.perf_counter() - began}\n\ndata: [DONE]\n\n".encode())
    return response


def _serve(listener):
    app = web.Application()
    app.router.add_post("/v1/chat/completions", _reply)
    web.run_app(app, sock=listener, print=None)


async def _client(url, number, requests, stream):
    """The seconds that each of its requests spent on the way. They follow each other on one connection."""
    await asyncio.sleep(random.Random(number).random())
    delays = []
    async with aiohttp.ClientSession() as session:
        for turn in range(requests):
            asked = {"role": "user", "content": f"Question {number} {turn}"}
            body = {"messages": [{"role": "system", "content": "A rule. " * 600}, *_TURNS, asked], "stream": stream}
            began = time.perf_counter()
            async with session.post(f"{url}/v1/chat/completions", json=body) as response:
                text = await response.text()
            delays.append(time.perf_counter() - began - float(re.search(r"took (\S+)", text)[1]))
    return delays


async def _median_milliseconds(url, clients, requests, stream):
    by_client = await asyncio.gather(*(_client(url, number, requests, stream) for number in range(clients)))
    return 1000 * median(delay for delays in by_client for delay in delays)


@contextmanager
def _provider():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(listener,))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.terminate()


def added(stream=False):
    """One client that asks for whole replies, or many that stream at once."""
    load = (STREAMS, REQUESTS_EACH) if stream else (1, WHOLE_REQUESTS)
    with _provider() as url, TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "reactune", "record", "--base-url", url, "--out", folder, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as proxy:
            try:
                proxy_url = re.search(r"http://[\d.:]+", proxy.stdout.readline())[0]
                direct, through = (asyncio.run(_median_milliseconds(one, *load, stream)) for one in (url, proxy_url))
            finally:
                proxy.terminate()
            recorded = int(re.search(r"Recorded (\d+)", proxy.communicate()[0])[1])
    return {"recorded": recorded, "direct_ms": direct, "added_ms": through - direct}

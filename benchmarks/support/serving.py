"""`reactune record` and `reactune serve` in a process of their own, as a user starts them."""

import asyncio
import re
import signal
import sys
from contextlib import asynccontextmanager

import httpx2


async def start_server(*arguments):
    """Return the process, once it listens, and its base URL."""
    command = sys.executable, "-u", "-m", "reactune", *map(str, arguments), "--port", "0"
    process = await asyncio.create_subprocess_exec(
        *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    said = []
    async for line in process.stdout:
        said.append(line.decode())
        if url := re.search(r"http://127\.0\.0\.1:\d+/v1", said[-1]):
            return process, url[0]
    sys.exit("".join(said))


async def health(url):
    async with httpx2.AsyncClient(timeout=60) as client:
        return (await client.get(url.replace("/v1", "/health"))).json()


@asynccontextmanager
async def reactune_server(*arguments):
    """Yield its base URL, once its student is loaded."""
    process, url = await start_server(*arguments)
    try:
        while (await health(url)).get("student") == "loading":
            await asyncio.sleep(0.2)
        yield url
    finally:
        if process.returncode is None:
            process.send_signal(signal.SIGINT)
        await process.communicate()

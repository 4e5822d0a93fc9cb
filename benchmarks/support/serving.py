"""`reactune record` and `reactune serve` in a process of their own, as a user starts them."""

import asyncio
import re
import signal
import sys
from contextlib import asynccontextmanager

import httpx2


@asynccontextmanager
async def reactune_server(*arguments):
    """Yield its base URL, once its student is loaded."""
    command = sys.executable, "-u", "-m", "reactune", *map(str, arguments), "--port", "0"
    process = await asyncio.create_subprocess_exec(
        *command, stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    said = []
    try:
        async for line in process.stdout:
            said.append(line.decode())
            if url := re.search(r"http://127\.0\.0\.1:\d+/v1", said[-1]):
                break
        else:
            sys.exit("".join(said))
        async with httpx2.AsyncClient() as client:
            while (await client.get(url[0].replace("/v1", "/health"))).json().get("student") == "loading":
                await asyncio.sleep(0.2)
        yield url[0]
    finally:
        if process.returncode is None:
            process.send_signal(signal.SIGINT)
        await process.communicate()

"""Load a served run with many clients at once. Usage: concurrent_clients.py RUN_FOLDER URL [CLIENTS]

Each client puts a different evaluation question, and half of them stream. An answer is mixed up if it is not the one
that `compare` recorded for that question, but is one that it recorded for another.
"""

import asyncio
import statistics
import sys
import time

from openai import APIError, AsyncOpenAI

import reactune


async def ask(client, question, stream):
    began, messages = time.perf_counter(), [{"role": "user", "content": question}]
    try:
        reply = await client.chat.completions.create(model="student", messages=messages, stream=stream)
        if stream:
            answer = "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
        else:
            answer = reply.choices[0].message.content
    except APIError:
        answer = None
    return answer, time.perf_counter() - began


async def main(folder, url, clients="64"):
    episodes = [one for one in reactune.show(folder, quiet=True) if one.arm == "student-tuned"][: int(clients)]
    recorded = [episode.answer or "" for episode in episodes]
    async with AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
        results = await asyncio.gather(*(ask(client, one.question, bool(n % 2)) for n, one in enumerate(episodes)))
    answers, seconds = zip(*results, strict=True)
    differing = [ours for ours, theirs in zip(answers, recorded, strict=True) if ours not in (theirs, None)]
    print(f"{len(episodes)} clients: {answers.count(None)} errors, {len(differing)} answers unlike compare's,")
    print(f"{sum(answer in recorded for answer in differing)} of them mixed up.")
    print(f"Median {statistics.median(seconds):.1f} s, slowest {max(seconds):.1f} s.")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))

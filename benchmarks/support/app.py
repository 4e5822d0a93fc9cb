"""The app: an ordinary tool loop on the OpenAI SDK. Of reactune it knows only where to post an outcome."""

import asyncio
import json
import time
from dataclasses import dataclass, field

from openai import AsyncOpenAI

from benchmarks.support.customers import chat
from benchmarks.support.provider import MODEL
from benchmarks.support.shop import TOOLS

_MOST_STEPS = 8


@dataclass
class Played:
    id: str
    success: bool = False
    has_wrong_effects: bool = False
    messages: list[dict] = field(default_factory=list)
    steps: list[dict] = field(default_factory=list)
    """For each request: its tools, its seconds, and what the response said of its author."""


async def play(client, number, post_outcome):
    known = chat(number)
    played, replies, last_id = Played(known.id, messages=[{"role": "system", "content": known.system}]), [], None
    for request in known.requests:
        played.messages.append({"role": "user", "content": request.text})
        for _ in range(_MOST_STEPS):
            began = time.perf_counter()
            response = await client.chat.completions.create(
                model=MODEL, messages=played.messages, tools=TOOLS, user=known.id
            )
            said, last_id = response.choices[0].message, response.id
            calls, trace = said.tool_calls or [], response.model_extra.get("reactune") or {"steps": [{}]}
            played.steps.append(
                {
                    "tools": [one.function.name for one in calls],
                    "seconds": time.perf_counter() - began,
                    "author": trace.get("author"),
                    "doubt": trace["steps"][0].get("doubt"),
                }
            )
            played.messages.append(said.model_dump(include={"role", "content", "tool_calls"}, exclude_none=True))
            for call in calls:
                result = known.account.run(call.function.name, json.loads(call.function.arguments))
                played.messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            if not calls:
                break
        replies.append(None if calls else said.content)
    played.success, played.has_wrong_effects = known.went_well(replies), known.has_wrong_effects
    if post_outcome:
        await client.post("/feedback", body={"id": last_id, "success": played.success}, cast_to=object)
    return played


async def play_all(base_url, numbers, *, at_once, post_outcome=True):
    """The chats start in order."""
    turns = asyncio.Semaphore(at_once)

    async def in_turn(number):
        async with turns:
            return await play(client, number, post_outcome)

    async with AsyncOpenAI(base_url=base_url, api_key="sk-benchmark-0123456789", max_retries=0) as client:
        return await asyncio.gather(*map(in_turn, numbers))

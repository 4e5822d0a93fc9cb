"""An episode as server-sent events, each step as it happens."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from fastapi.responses import StreamingResponse

from reactune.core.errors import ReactuneError
from reactune.core.records import Episode, Step
from reactune.rollout.loop import OnStep
from reactune.server.guard import Refusal

Runner = Callable[[OnStep], Coroutine[Any, Any, Episode]]


async def outcome(run: Runner, on_step: OnStep = lambda step: None) -> Episode:
    """The episode, unless a fault that is not the student's ended it."""
    try:
        episode = await run(on_step)
    except ReactuneError as error:
        raise Refusal(502, "model_failed", str(error)) from None
    if episode.stop_reason == "error":
        raise Refusal(502, "model_failed", str(episode.error))
    return episode


def event_stream(
    run: Runner,
    opening: list[Any],
    of_step: Callable[[Step], Any],
    of_episode: Callable[[Episode], list[Any]],
    of_refusal: Callable[[Refusal], Any] = lambda refusal: refusal.body,
) -> StreamingResponse:
    async def events() -> AsyncIterator[Any]:
        steps: asyncio.Queue[Step | None] = asyncio.Queue()
        running = asyncio.create_task(outcome(run, steps.put_nowait))
        running.add_done_callback(lambda _: steps.put_nowait(None))
        try:
            for event in opening:
                yield event_line(event)
            while step := await steps.get():
                yield event_line(of_step(step))
            for event in of_episode(running.result()):
                yield event_line(event)
        except Refusal as refusal:
            yield event_line(of_refusal(refusal))
        finally:
            running.cancel()
        yield "data: [DONE]\n\n"

    headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
    return StreamingResponse(events(), media_type="text/event-stream", headers=headers)


def event_line(event: Any) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"

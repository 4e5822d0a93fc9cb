"""A local model behind a chat API, as a hosted teacher would be. Usage: local_teacher.py MODEL PORT REPLIES.jsonl

It stays loaded between stages and keeps each reply, so that a long benchmark can be stopped and taken up again.
It knows only the `react` format.
"""

import json
import sys
from functools import lru_cache
from pathlib import Path

from aiohttp import web

from reactune.config.schema import ModelConfig
from reactune.core.messages import Message
from reactune.core.text import digest
from reactune.models import open_model
from reactune.models.base import CacheHandle, Sampling
from reactune.prompts.formats import FORMATS


def main(name, port, journal):
    model, form, journal = open_model(ModelConfig(model=name)), FORMATS["react"], Path(journal)
    journal.touch()
    replies = dict(map(json.loads, journal.read_text().splitlines()))
    handle = lru_cache(16)(lambda opening: CacheHandle(len(opening) - 1))
    busy = set()

    async def write(asked):
        messages = tuple(Message(role=one["role"], content=one["content"]) for one in asked["messages"])
        questions = [n for n, one in enumerate(messages) if one.role == "user" and "Observation" not in one.content]
        opening, limit = messages[: questions[-1] + 1], asked.get("max_tokens") or asked["max_completion_tokens"]
        sampling = Sampling(limit, asked.get("temperature", 0), asked.get("seed", 0), form.stop, form.is_complete)
        own = CacheHandle(questions[-1]) if opening in busy else handle(opening)
        busy.add(opening)
        try:
            reply = await model.generate(messages, sampling, own)
        finally:
            busy.discard(opening)
        message, ending = {"role": "assistant", "content": reply.text}, "length" if reply.cut_off else "stop"
        usage = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
        return {"choices": [{"message": message, "finish_reason": ending}], "usage": usage}

    async def complete(request):
        asked = await request.json()
        key = digest(asked["messages"], (asked.get("temperature") and [asked["temperature"], asked.get("seed")]) or 0)
        if key not in replies:
            replies[key] = await write(asked)
            with journal.open("a") as file:
                print(json.dumps([key, replies[key]]), file=file)
        return web.json_response(replies[key])

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    web.run_app(app, host="127.0.0.1", port=int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])

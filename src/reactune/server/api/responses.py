"""A completion as OpenAI's Responses API gives it, whole or as a stream of events."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from reactune.core.records import Episode, Step
from reactune.providers.raw_chat import Json
from reactune.server.api.protocol import Responder
from reactune.server.guard import Refusal


class ResponseWriter:
    def __init__(self, responder: Responder, request: Json) -> None:
        self._responder, self._numbers = responder, count()
        self._id = responder.name
        self.id = f"resp_{responder.name}"
        asked = {name: request[name] for name in ("instructions", "tools", "tool_choice") if request.get(name)}
        self._begun: Json = {
            "id": self.id,
            "object": "response",
            "created_at": responder.created,
            "model": responder.model,
            "status": "in_progress",
            "output": [],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        } | asked

    def whole(self, episode: Episode) -> Json:
        completion = self._responder.completion(episode)
        [choice], usage = completion.choices, episode.usage
        part = {"type": "output_text", "text": choice.message.text, "annotations": []}
        said = {"type": "message", "id": f"msg_{self._id}", "role": "assistant", "content": [part]}
        calls = [
            {"type": "function_call", "id": f"fc_{self._id}{number}", "call_id": call.id, **call.function.model_dump()}
            for number, call in enumerate(choice.message.tool_calls or ())
        ]
        is_cut = choice.finish_reason == "length"
        return self._begun | {
            "status": "incomplete" if is_cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": [item | {"status": "completed"} for item in ([said] if part["text"] else []) + calls],
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.total,
            },
            "reactune": completion.reactune.model_dump(),
        }

    def first_event(self) -> Json:
        return self._event("created", response=self._begun)

    def step_event(self, step: Step) -> Json:
        return self._event("in_progress", response=self._begun, reactune={"step": step.model_dump()})

    def failure_event(self, refusal: Refusal) -> Json:
        error = {"code": "server_error", "message": str(refusal)}
        return self._event("failed", response=self._begun | {"status": "failed", "error": error}) | refusal.body

    def last_events(self, episode: Episode) -> list[Json]:
        whole = self.whole(episode)
        events = [event for index, item in enumerate(whole["output"]) for event in self._item_events(index, item)]
        return [*events, self._event(whole["status"], response=whole)]

    def _item_events(self, index: int, item: Json) -> Iterator[Json]:
        place = {"output_index": index, "item_id": item["id"]}
        empty: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
        yield self._event("output_item.added", output_index=index, item=item | empty | {"status": "in_progress"})
        if item["type"] == "message":
            [part], place = item["content"], place | {"content_index": 0}
            yield self._event("content_part.added", **place, part=part | {"text": ""})
            yield self._event("output_text.delta", **place, delta=part["text"], logprobs=[])
            yield self._event("output_text.done", **place, text=part["text"], logprobs=[])
            yield self._event("content_part.done", **place, part=part)
        else:
            yield self._event("function_call_arguments.delta", **place, delta=item["arguments"])
            yield self._event("function_call_arguments.done", **place, arguments=item["arguments"], name=item["name"])
        yield self._event("output_item.done", output_index=index, item=item)

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

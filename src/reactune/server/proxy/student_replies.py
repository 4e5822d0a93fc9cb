"""A student's turn as the app's own provider would have sent it."""

from collections.abc import Sequence
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from reactune.core.messages import Reply, ToolCall
from reactune.core.records import Episode
from reactune.providers import anthropic_messages, gemini
from reactune.providers.raw_chat import Json
from reactune.server.api.protocol import Responder
from reactune.server.api.responses import ResponseWriter
from reactune.server.api.streams import event_line


def student_reply(request: Request, asked: Json, episode: Episode, responder: Responder) -> tuple[Json, Response]:
    """Its whole body, and the response that carries it."""
    route, is_streamed = request.scope["path"].rstrip("/"), bool(asked.get("stream"))
    completion = responder.completion(episode)
    trace = {"reactune": completion.reactune.model_dump()}  # in a stream's first event too, where a provider's is
    events: Sequence[Any]
    if route.endswith("/responses"):
        writer = ResponseWriter(responder, asked)
        events = [writer.first_event() | trace, *writer.last_events(episode)]
        whole = events[-1]["response"]
        return whole, _stream(events) if is_streamed else JSONResponse(whole)
    if route.endswith("/chat/completions"):
        options, whole = asked.get("stream_options"), completion.model_dump()
        with_usage = isinstance(options, dict) and bool(options.get("include_usage"))
        events = [responder.first_chunk() | trace, *responder.last_chunks(episode, with_usage=with_usage)]
        return whole, _stream(events, "data: [DONE]\n\n") if is_streamed else JSONResponse(whole)
    said = completion.choices[0].message
    calls = tuple(ToolCall(id=one.id, **one.function.model_dump()) for one in said.tool_calls or ())
    reply = Reply(said.text, False, episode.usage.prompt_tokens, episode.usage.completion_tokens, calls=calls)
    if route.endswith("/messages"):
        whole = anthropic_messages.write_reply(responder.name, responder.model, reply) | trace
        first, *others = anthropic_messages.as_events(whole)
        return whole, _stream([first | trace, *others]) if is_streamed else JSONResponse(whole)
    whole = gemini.write_reply(responder.name, responder.model, reply) | trace
    if request.query_params.get("alt") == "sse":
        return whole, _stream([whole])
    return whole, JSONResponse([whole] if route.endswith(":streamGenerateContent") else whole)


def _stream(events: Sequence[Any], ending: str = "") -> Response:
    return Response("".join(map(event_line, events)) + ending, media_type="text/event-stream")

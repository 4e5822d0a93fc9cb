"""A model behind an OpenAI-compatible server."""

import asyncio
import random
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

import aiohttp

from reactune.config.keys import request_headers, why_refused
from reactune.config.schema import ApiConfig, TeacherConfig
from reactune.core.errors import InputError, ReactuneError
from reactune.core.messages import Message, Reply, ToolCall
from reactune.core.records import Usage
from reactune.core.secrets import storable, without_keys
from reactune.models.base import CacheHandle, ContextFull, OutsideFault, Sampling
from reactune.models.endpoint import Endpoint, Refusal
from reactune.models.meter import Meter, estimate_tokens
from reactune.models.template import ChatTemplate
from reactune.prompts.call_text import calls_as_text
from reactune.prompts.escaping import Escaper
from reactune.wire.openai_chat import read_completion, write_chat

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 120.0
_TRIES_BEFORE_FIRST_CONTACT = 2
_UNREADABLE_OUTPUT = "Failed to parse input at pos"  # llama.cpp, on a reply that is not UTF-8
_OPTIONAL = re.compile(r"\b(stop|temperature|seed|max_tokens|max_completion_tokens)\b")
_TOO_LONG = re.compile(r"context[ _](?:length|size|window)|maximum (?:context|model length)|prompt is too long", re.I)


class _Transient(Exception):
    def __init__(self, cause: str, pause: float = 0.0) -> None:
        super().__init__(cause)
        self.pause = pause


class RemoteModel:
    def __init__(
        self,
        config: ApiConfig,
        role: str,
        *,
        meter: Meter | None = None,
        context_tokens: int | None = None,
        template: ChatTemplate | None = None,
        key: str | None = None,
    ) -> None:
        """`role` is the config's section. `template` is the server's, where that is known."""
        self.name = str(config.model)
        self._config, self._role = config, role
        self._meter = meter or Meter(role, TeacherConfig(), None)
        self._context_tokens = context_tokens
        self._has_tool_calls = template is None or template.has_tool_calls
        self._urls, own = config.urls, {"Authorization": f"Bearer {key}"} if key else None
        self._endpoints = {
            url: Endpoint(url, own or request_headers(config, url), config.timeout) for url in self._urls
        }
        self._next_url = cycle(self._urls)
        self._escaper = template.escaper if template else Escaper()
        self._refused: set[str] = set()
        self._reached = False

    async def generate(self, messages: Sequence[Message], sampling: Sampling, handle: CacheHandle) -> Reply:
        chat, tries = self.chat(messages, sampling.opening), 0
        # An episode stays with one server, which has its prompt cached, until that one fails.
        handle.cache = handle.cache or next(self._next_url)
        while True:
            options, url = self._options(sampling), handle.cache
            try:
                async with self._meter.request(estimate_tokens(chat), sampling.max_tokens) as usage:
                    reply = _read(await self._request(url, chat | options, usage, tries), usage)
                if self._context_tokens and reply.prompt_tokens >= self._context_tokens:
                    raise ContextFull
                # Some servers send the opening back, and others only what follows it.
                return replace(reply, text=sampling.opening + reply.text.removeprefix(sampling.opening))
            except Refusal as refusal:
                self._adapt(url, refusal, options)
            except _Transient as fault:
                if tries == self._config.retries:
                    raise OutsideFault(str(fault)) from None
                backoff = _FIRST_PAUSE * 2 ** min(tries, 6) * random.uniform(0.75, 1.25)
                await asyncio.sleep(min(max(fault.pause, backoff), _LONGEST_PAUSE))
                handle.cache = self._urls[(self._urls.index(url) + 1) % len(self._urls)]
                tries += 1

    def chat(self, messages: Sequence[Message], opening: str = "") -> dict[str, Any]:
        """The part of a request that holds the prompt."""
        shown = [*(messages if self._has_tool_calls else calls_as_text(messages))]
        shown += [Message(role="assistant", content=opening)] if opening else []
        chat = write_chat(shown, self._escaper)
        return chat | ({"continue_final_message": True, "add_generation_prompt": False} if opening else {})

    async def server_prompt(self, messages: Sequence[Message]) -> str | None:
        """The text that the server makes of a chat, if it is llama.cpp's, which can say."""
        try:
            answer = await self._endpoints[self._urls[0]].post("/apply-template", self.chat(messages), beside="/v1")
        except (Refusal, TimeoutError, aiohttp.ClientError):
            return None
        return answer.get("prompt") if isinstance(answer, dict) else None

    def _options(self, sampling: Sampling) -> dict[str, Any]:
        options = {
            "stop": list(sampling.stop),
            "temperature": sampling.temperature,
            "seed": sampling.seed % 2**31,
            "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens": sampling.max_tokens,
        }
        return {name: value for name, value in options.items() if name not in self._refused and value != []}

    async def _request(self, url: str, request: dict[str, Any], usage: Usage, tries: int) -> Any:
        """`usage` is cleared where the request cannot have been billed."""
        try:
            body = {"model": self.name, **request}
            response = await self._endpoints[url].post("/chat/completions", body)
        except (TimeoutError, aiohttp.ClientError) as error:
            unreachable = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
            if unreachable:
                usage.prompt_tokens = usage.completion_tokens = 0
            if unreachable and not self._reached and tries >= min(_TRIES_BEFORE_FIRST_CONTACT, self._config.retries):
                raise ReactuneError(f"Cannot connect to {url} ({self._role}). Is the server running?") from None
            stalled = isinstance(error, TimeoutError)
            raise _Transient(f"no reply within {self._role}.timeout" if stalled else "the connection failed") from None
        except Refusal as error:
            self._reached = True
            if error.message.startswith(_UNREADABLE_OUTPUT):  # the model's fault, which a retry would repeat
                return {"choices": [{"message": {"content": ""}}]}
            usage.prompt_tokens = usage.completion_tokens = 0
            if (error.status in (408, 409, 429) or error.status >= 500) and not _is_final(error):
                raise _Transient(_describe(error), error.pause) from None
            raise
        self._reached = True
        return response

    def _adapt(self, url: str, error: Refusal, sent: dict[str, Any]) -> None:
        """Leave out an option that the server refused, or else raise what the refusal means."""
        cause = _describe(error)
        if error.status in (401, 403):
            raise InputError(f"{url} answered {cause}\n{why_refused(self._config, self._role, url)}") from None
        if _TOO_LONG.search(cause):
            raise ContextFull from None
        if error.code == "insufficient_quota" or error.status == 402:
            raise ReactuneError(f"{url} says that the account's quota is spent: {cause}") from None
        if named := [name for name in [error.param, *_OPTIONAL.findall(cause)] if name in sent]:
            self._refused.add(named[0])
        elif error.status in (404, 405) or re.search(
            r"(?:unknown|invalid) model|model.*not (?:found|exist)", cause, re.I
        ):
            raise InputError(f"{url} has no model {self.name!r}, or is not the API's base URL: {cause}") from None
        else:
            raise OutsideFault(cause) from None

    async def aclose(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.aclose()


def _is_final(error: Refusal) -> bool:
    return error.code == "insufficient_quota" or bool(_TOO_LONG.search(error.text))


def _describe(error: Refusal) -> str:
    return f"HTTP {error.status}: " + " ".join(storable(error.message).split())[:300]


def _read(body: Any, usage: Usage) -> Reply:
    """Also puts the server's count in `usage`, since a reply that is of no use is still billed."""
    try:
        reply, has_content = read_completion(body)
    except ValueError:
        raise _Transient("the reply was not a chat completion") from None
    if reply.prompt_tokens or reply.completion_tokens:
        usage.prompt_tokens, usage.completion_tokens = reply.prompt_tokens, reply.completion_tokens
    if not has_content:
        raise _Transient("the reply held no text" + "; raise max_reply_tokens" * reply.cut_off)
    calls = tuple(ToolCall(name=without_keys(one.name), arguments=without_keys(one.arguments)) for one in reply.calls)
    return replace(reply, text=without_keys(reply.text), calls=calls)

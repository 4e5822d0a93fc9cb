"""A model behind an OpenAI-compatible server."""

import asyncio
import random
import re
from collections.abc import Sequence
from typing import Any

import openai

from reactune.config.schema import TeacherConfig
from reactune.data.records import Message
from reactune.data.secrets import KEY_VARIABLE, api_key, without_keys
from reactune.data.text import well_formed
from reactune.errors import InputError, ReactuneError
from reactune.models.base import ContextFull, Conversation, ModelFault, Reply, Sampling
from reactune.models.escaping import Escaper

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 120.0
_SECONDS_TO_CONNECT = 5.0
_TRIES_BEFORE_FIRST_CONTACT = 2
_OPTIONAL = re.compile(r"\b(stop|temperature|seed|max_tokens|max_completion_tokens)\b")
_TOO_LONG = re.compile(r"context[ _](?:length|size|window)|maximum (?:context|model length)|prompt is too long", re.I)


class _Transient(Exception):
    def __init__(self, cause: str, pause: float = 0.0) -> None:
        super().__init__(cause)
        self.pause = pause


class RemoteModel:
    def __init__(self, config: TeacherConfig, *, context_tokens: int | None = None) -> None:
        if not (api_key().isascii() and api_key().isprintable()):
            raise InputError(f"{KEY_VARIABLE} holds a character that no key has")
        self.name = str(config.model)
        self._config = config
        self._context_tokens = context_tokens
        timeout = openai.Timeout(config.timeout, connect=min(_SECONDS_TO_CONNECT, config.timeout / 2))
        self._client = openai.AsyncOpenAI(
            base_url=config.base_url, api_key=api_key() or "none", timeout=timeout, max_retries=0
        )
        self._escaper = Escaper()
        self._refused: set[str] = set()
        self._reached = False

    async def generate(self, messages: Sequence[Message], sampling: Sampling, conversation: Conversation) -> Reply:
        tries = 0
        while True:
            options = self._options(sampling)
            try:
                return await self._request(messages, options, tries)
            except openai.APIStatusError as refusal:
                self._adapt(refusal, options)
            except _Transient as fault:
                if tries == self._config.retries:
                    raise ModelFault(str(fault)) from None
                backoff = _FIRST_PAUSE * 2 ** min(tries, 6) * random.uniform(0.75, 1.25)
                await asyncio.sleep(min(max(fault.pause, backoff), _LONGEST_PAUSE))
                tries += 1

    def _options(self, sampling: Sampling) -> dict[str, Any]:
        options = {
            "stop": list(sampling.stop),
            "temperature": sampling.temperature,
            "seed": sampling.seed % 2**31,
            "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens": sampling.max_tokens,
        }
        return {name: value for name, value in options.items() if name not in self._refused}

    async def _request(self, messages: Sequence[Message], options: dict[str, Any], tries: int) -> Reply:
        chat: Any = self._escaper.messages(messages)
        try:
            # The client's own limit is per read, which a server that trickles bytes never meets.
            async with asyncio.timeout(self._config.timeout):
                raw = await self._client.chat.completions.with_raw_response.create(
                    model=self.name, messages=chat, **options
                )
        except (TimeoutError, openai.APIConnectionError) as error:
            cause = error.__cause__ if isinstance(error, openai.APIConnectionError) else None
            unreachable = type(cause).__name__ in ("ConnectError", "ConnectTimeout")
            if unreachable and not self._reached and tries >= min(_TRIES_BEFORE_FIRST_CONTACT, self._config.retries):
                raise ReactuneError(f"Cannot connect to {self._config.base_url}. Is the server running?") from None
            stalled = isinstance(error, TimeoutError | openai.APITimeoutError)
            raise _Transient("no reply within teacher.timeout" if stalled else "the connection failed") from None
        except openai.APIStatusError as error:
            self._reached = True
            if (error.status_code in (408, 409, 429) or error.status_code >= 500) and not _is_final(error):
                wait = error.response.headers.get("retry-after", "")
                raise _Transient(_describe(error), float(wait) if re.fullmatch(r"\d+\.?\d*", wait) else 0) from None
            raise
        self._reached = True
        reply = _read(raw.http_response)
        if self._context_tokens and reply.prompt_tokens >= self._context_tokens:
            raise ContextFull
        return reply

    def _adapt(self, error: openai.APIStatusError, sent: dict[str, Any]) -> None:
        """Leave out an option that the server refused, or else raise what the refusal means."""
        cause, url = _describe(error), self._config.base_url
        if error.status_code in (401, 403):
            raise InputError(f"{url} refused the key in {KEY_VARIABLE}: {cause}") from None
        if _TOO_LONG.search(cause):
            raise ContextFull from None
        if error.code == "insufficient_quota" or error.status_code == 402:
            raise ReactuneError(f"{url} says that the account's quota is spent: {cause}") from None
        if named := [name for name in [error.param, *_OPTIONAL.findall(cause)] if name in sent]:
            self._refused.add(str(named[0]))
        elif error.status_code in (404, 405) or re.search(
            r"(?:unknown|invalid) model|model.*not (?:found|exist)", cause, re.I
        ):
            raise InputError(f"{url} has no model {self.name!r}, or is not the API's base URL: {cause}") from None
        else:
            raise ModelFault(cause) from None

    async def aclose(self) -> None:
        await self._client.close()


def _is_final(error: openai.APIStatusError) -> bool:
    return error.code == "insufficient_quota" or bool(_TOO_LONG.search(error.message))


def _describe(error: openai.APIStatusError) -> str:
    said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
    return f"HTTP {error.status_code}: " + " ".join(without_keys(well_formed(str(said or ""))).split())[:300]


def _read(response: Any) -> Reply:
    try:
        body = response.json()
        choice, usage = body["choices"][0], body.get("usage") or {}
        message, cut_off = choice["message"], choice.get("finish_reason") == "length"
        text = message.get("content")
        tokens = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _Transient("the reply was not a chat completion") from None
    only_reasoning = not text and (message.get("reasoning") or message.get("reasoning_content") or cut_off)
    if not isinstance(text, str) or only_reasoning:
        raise _Transient("the reply held no text" + "; raise agent.max_reply_tokens" * cut_off)
    return Reply(without_keys(well_formed(text)), cut_off, *tokens)

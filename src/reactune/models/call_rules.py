"""Tool calls in a syntax of a template's own, read by its tokenizer's rules."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from reactune.core.messages import ToolCall
from reactune.providers.openai_chat import read_call

# Saved with a student's tokenizer, so that it goes on in the syntax that it learnt, whatever rules are published later.
_SAVED_AS = "reactune_call_rules"


def adopt_rules(tokenizer: Any) -> None:
    """Those that the tokenizer came with, or else those that TRL has for its template."""
    from trl.chat_template_utils import add_response_schema

    if not tokenizer.response_template:
        with suppress(ValueError):
            add_response_schema(tokenizer)
    tokenizer.init_kwargs[_SAVED_AS] = tokenizer.response_template


def read_by_rules(tokenizer: Any, reply: list[int], tools: Sequence[str]) -> tuple[str, list[ToolCall]]:
    """The thought and the calls. There are none without rules, or where the reply breaks them."""
    if not (reply and (rules := tokenizer.init_kwargs.get(_SAVED_AS))):
        return "", []
    try:
        read = tokenizer.parse_response(reply, rules, prefix=[], tools=[json.loads(tool) for tool in tools])
    except (ValueError, RecursionError):
        return "", []
    return read.get("content") or "", [read_call(call["function"]) for call in read.get("tool_calls") or ()]

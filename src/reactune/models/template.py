"""The one place that applies a chat template, for inference and training alike."""

import json
import re
from collections.abc import Sequence
from datetime import date
from functools import cache, cached_property
from typing import Any

from jinja2 import TemplateError

from reactune.core.errors import InputError
from reactune.core.messages import Message, ToolCall
from reactune.core.text import common_length
from reactune.models.call_rules import read_by_rules
from reactune.prompts.call_text import calls_as_text, find_calls, one_call_per_turn
from reactune.prompts.escaping import Escaper
from reactune.prompts.roles import alternating, without_system
from reactune.providers.openai_chat import write_chat

# Some templates print today's date, which would make tomorrow's prompt differ from the trained one.
_PINNED_DAY = date(2025, 1, 1)
_CLOCK = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_PINNED = {"date_string": _PINNED_DAY.strftime("%d %b %Y"), "enable_thinking": False}
# SmolLM3's template asks for calls in these tags, and then leaves it to the caller to write past ones so.
_CALLS_INTO_CONTENT = r"""
{%- set tagged = namespace(messages=[], text="") -%}
{%- for message in messages -%}
  {%- set tagged.text = message.content or "" -%}
  {%- for call in message.tool_calls or [] -%}
    {%- set tagged.text = tagged.text ~ ("\n" if tagged.text else "") ~ '<tool_call>\n{"name": "' ~ call.function.name
      ~ '", "arguments": ' ~ (call.function.arguments | tojson) ~ "}\n</tool_call>" -%}
  {%- endfor -%}
  {%- set tagged.messages = tagged.messages + [{"role": message.role, "content": tagged.text}] -%}
{%- endfor -%}
{%- set messages = tagged.messages -%}
"""
_PROBE = "zqprobe"
_AWKWARD = {"text": 'it\'s "a",\\\nb', "code": "7", "count": 7, "flag": False, "items": [{"key": "value"}]}
_TYPES = {"text": "string", "code": "string", "count": "integer", "flag": "boolean", "items": "array"}
_PARAMETERS = {
    "type": "object",
    "properties": {name: {"type": kind, "description": ""} for name, kind in _TYPES.items()},
}
_PROBE_TOOL = json.dumps(
    {"type": "function", "function": {"name": "probe", "description": _PROBE, "parameters": _PARAMETERS}}
)


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise InputError(f"{tokenizer.name_or_path} has no chat template. Use an instruction-tuned model.")
        self.tokenizer = tokenizer
        self.escaper = Escaper(
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if len(token.content) > 1 and (token.special or token.content[0] in "<[")
        )
        self.end_of_turn = self._find_end_of_turn()

    def prompt_text(self, messages: Sequence[Message]) -> str:
        prompt = self._render(self.fitted(messages), add_generation_prompt=True)
        # Some templates ignore enable_thinking. In a block left open, a musing would be read as an action.
        return prompt + "\n</think>\n\n" if prompt.rstrip().endswith("<think>") else prompt + self._header

    @cached_property
    def _header(self) -> str:
        """What the template writes before a reply's words, but not in its prompt, as Harmony's `final` channel."""
        opening, reply = self._opening(), Message(role="assistant", content=_PROBE)
        try:
            prompt = self._render(opening, add_generation_prompt=True)
            before, found, _ = self._render([*opening, reply, Message(role="user", content=".")]).partition(_PROBE)
        except (InputError, TypeError):
            return ""
        header = before[len(prompt) :] if found and before.startswith(prompt) else ""
        controls = self.tokenizer.added_tokens_decoder
        is_marked = any(token in controls and controls[token].special for token in self._encode(header))
        return header if is_marked else ""

    @cached_property
    def header_length(self) -> int:
        """In tokens, at the end of every prompt."""
        return len(self._encode(self._header))

    def prompt_ids(self, messages: Sequence[Message]) -> list[int]:
        """The tokens after which the model writes its next turn."""
        return self._encode(self.prompt_text(messages))

    @cached_property
    def keeps_history(self) -> bool:
        """Whether a turn stands in later prompts just as it was prompted and written."""
        opening, reply = self._opening(), Message(role="assistant", content=_PROBE)
        later = self.prompt_text([*opening, reply, Message(role="user", content=".")])
        return later.startswith(self.prompt_text(opening) + _PROBE + self.spelt([self.end_of_turn]))

    def text_ids(self, text: str) -> list[int]:
        return self._encode(self.escaper.text(text))

    def reply_ids(self, reply: Message) -> list[int]:
        """The tokens that the model should write after `prompt_ids`."""
        if reply.calls and self.has_tool_calls:
            return [*self._encode(self._written(reply)), self.end_of_turn]
        return [*self.text_ids(calls_as_text([reply])[0].content), self.end_of_turn]

    @cached_property
    def has_tool_calls(self) -> bool:
        """Whether the template shows tools, and writes calls in a way that can be read back."""
        return self._shows(*self._opening(_PROBE_TOOL)) and self._carries(1)

    @cached_property
    def has_parallel_calls(self) -> bool:
        return not self.has_tool_calls or self._carries(2)

    def calls_in(self, reply: list[int], tools: Sequence[str]) -> tuple[str, list[ToolCall]]:
        """The thought and the calls of a reply, where the template writes them in another way than as JSON."""
        if tools and self.has_tool_calls and not self.writes_json_calls:
            return read_by_rules(self.tokenizer, reply, tools)
        return "", []

    @cached_property
    def writes_json_calls(self) -> bool:
        return self._carries_json(1)

    def _carries(self, count: int) -> bool:
        return self._carries_json(count) or self._carries_by_rules(count)

    def _carries_json(self, count: int) -> bool:
        found = find_calls(self._probed("", '{"a": 1}', count))[1]
        return [call.arguments for call in found] == ['{"a": 1}'] * count

    def _carries_by_rules(self, count: int) -> bool:
        """Some rules lose quotes or types, and some templates put a thought after its call."""
        written = self._probed(_PROBE, json.dumps(_AWKWARD), count)
        found = read_by_rules(self.tokenizer, self._encode(written), [_PROBE_TOOL])[1]
        return written.startswith(_PROBE) and [json.loads(call.arguments) for call in found] == [_AWKWARD] * count

    def _probed(self, thought: str, arguments: str, count: int) -> str:
        calls = tuple(ToolCall(id=f"call0000{number}", name="probe", arguments=arguments) for number in range(count))
        try:
            return self._written(Message(role="assistant", content=thought, calls=calls))
        except (InputError, TypeError):
            return ""

    def _written(self, reply: Message) -> str:
        """A reply as the template writes it, less the marks that open and end any turn."""
        opening = self._opening(_PROBE_TOOL)
        start = self._render([*opening, Message(role="assistant", content=_PROBE)]).rpartition(_PROBE)[0]
        whole = self._render([*opening, reply])
        if self._header and not whole.startswith(start):
            raise InputError("Its calls have another header than the one that ends the prompt.")
        turn = whole[common_length(start, whole) :]
        return turn.rpartition(self.spelt([self.end_of_turn]))[0] or turn

    def fitted(self, messages: Sequence[Message]) -> Sequence[Message]:
        """The same chat, in only such turns as the template takes."""
        if any(message.tools or message.calls for message in messages):
            if not self.has_tool_calls:
                messages = calls_as_text(messages)
            elif not self.has_parallel_calls:
                messages = one_call_per_turn(messages)
        return self._in_its_roles(messages)

    def _in_its_roles(self, messages: Sequence[Message]) -> Sequence[Message]:
        if not self._has_system_role:
            messages = without_system(messages)
        return messages if self._repeats_roles else alternating(messages)

    @cached_property
    def _has_system_role(self) -> bool:
        return self._shows(Message(role="system", content=_PROBE), Message(role="user", content="."))

    @cached_property
    def _repeats_roles(self) -> bool:
        return self._shows(Message(role="user", content=_PROBE), Message(role="user", content="."))

    def _shows(self, *messages: Message) -> bool:
        try:
            return _PROBE in self._render(messages)
        except (InputError, TypeError):
            return False

    def _opening(self, *tools: str) -> Sequence[Message]:
        return self._in_its_roles([Message(role="system", content=".", tools=tools), Message(role="user", content=".")])

    @property
    def pinned_source(self) -> str:
        """The template for a server, which would not pass the options that are fixed here."""
        source = _mended(self.tokenizer.get_chat_template())
        lines = [f"{{%- set {name} = {json.dumps(value)} %}}" for name, value in _PINNED.items() if name in source]
        header = f"{{%- if add_generation_prompt %}}{{{{- {json.dumps(self._header)} }}}}{{%- endif %}}"
        return "".join([*lines, source, header if self._header else ""])

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def spelt(self, ids: Sequence[int]) -> str:
        """With the control tokens."""
        return str(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _render(self, messages: Sequence[Message], **options: bool) -> str:
        written = write_chat(messages, self.escaper, parsed_arguments=True)
        chat, tools = written["messages"], written.get("tools")
        source = _mended(self.tokenizer.get_chat_template(tools=tools))
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    chat, tools=tools, chat_template=source, tokenize=False, **options, **_PINNED
                )
            )
        except TemplateError as error:
            raise InputError(f"The chat template of {self.tokenizer.name_or_path} failed: {error}") from error

    def _find_end_of_turn(self) -> int:
        # Not always the tokenizer's end token: Llama 3 and Gemma close a turn with another.
        chat = [*self._opening(), Message(role="assistant", content=_PROBE)]
        closing = self._encode(self._render(chat).rpartition(_PROBE)[2])
        controls = self.tokenizer.added_tokens_decoder
        return int(next((token for token in closing if token in controls), self.tokenizer.eos_token_id))


@cache
def _mended(source: str) -> str:
    if "<tool_call>" in source and "tool_calls" not in source:
        source = _CALLS_INTO_CONTENT + source
    return _CLOCK.sub(lambda call: json.dumps(_PINNED_DAY.strftime(call[2])), source)

"""The one place that applies a chat template, for inference and training alike."""

from collections.abc import Sequence
from datetime import date
from typing import Any

from jinja2 import TemplateError

from reactune.data.records import Message
from reactune.errors import InputError
from reactune.models.escaping import Escaper

# Some templates print today's date, which would make tomorrow's prompt differ from the trained one.
_PINNED_DAY = date(2025, 1, 1)
_PINNED = {
    "date_string": _PINNED_DAY.strftime("%d %b %Y"),
    "strftime_now": _PINNED_DAY.strftime,
    "enable_thinking": False,
}
_PROBE = "zqprobe"


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise InputError(f"{tokenizer.name_or_path} has no chat template. Use an instruction-tuned model.")
        self.tokenizer = tokenizer
        self._escaper = Escaper(
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if len(token.content) > 1 and (token.special or token.content[0] in "<[")
        )
        self.end_of_turn = self._find_end_of_turn()

    def prompt_ids(self, messages: Sequence[Message]) -> list[int]:
        """The tokens after which the model writes its next turn."""
        prompt = self._render(messages, add_generation_prompt=True)
        # Some templates ignore enable_thinking. In a block left open, a musing would be read as an action.
        return self._encode(prompt + "\n</think>\n\n" if prompt.rstrip().endswith("<think>") else prompt)

    def reply_ids(self, text: str) -> list[int]:
        """The tokens that the model should write after `prompt_ids`."""
        return [*self._encode(self._escaper.text(text)), self.end_of_turn]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _render(self, messages: Sequence[Message], **options: bool) -> str:
        chat = self._escaper.messages(messages)
        try:
            return str(self.tokenizer.apply_chat_template(chat, tokenize=False, **options, **_PINNED))
        except TemplateError as error:
            raise InputError(f"The chat template of {self.tokenizer.name_or_path} failed: {error}") from error

    def _find_end_of_turn(self) -> int:
        # Not always the tokenizer's end token: Llama 3 and Gemma close a turn with another.
        chat = [
            Message(role="system", content="."),
            Message(role="user", content="."),
            Message(role="assistant", content=_PROBE),
        ]
        closing = self._encode(self._render(chat).rpartition(_PROBE)[2])
        controls = self.tokenizer.added_tokens_decoder
        return int(next((token for token in closing if token in controls), self.tokenizer.eos_token_id))

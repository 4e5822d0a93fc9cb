"""From an episode to chat messages: the same code for teacher, baseline, training and student."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count

from reactune.core.messages import Message
from reactune.core.records import FINISH, Episode, Example, Step, final_answer, turns
from reactune.prompts.formats.base import Format
from reactune.prompts.formats.text import TextFormat
from reactune.prompts.methods import REACT, Method
from reactune.tools.arguments import BadArguments
from reactune.tools.schemas import offered_tools
from reactune.tools.tool import Arguments, Tool, as_json, find_tool

_MOST_VARIANTS = 64


@dataclass(frozen=True)
class Prompt:
    system: str
    form: Format
    tools: Sequence[Tool] = ()
    exemplars: Sequence[Example] = ()
    method: Method = REACT
    observation_chars: int | None = None
    system_for: Callable[[str, Sequence[Tool]], str] | None = None
    """The system prompt of a conversation that has its own instructions or tools."""

    def for_episode(self, episode: Episode) -> "Prompt":
        """With the episode's own system prompt and tools, and only the exemplars that are meant for its kind."""
        kind = episode.kind if episode.kind in self._kinds else next(iter(self._kinds), None)
        return self._variants(kind, episode.system, json.dumps(episode.tools) if self.method.uses_tools else "[]")

    @property
    def exemplars_shown(self) -> int:
        return sum(one.only_for in (None, *self._kinds[:1]) for one in self.exemplars)

    @cached_property
    def _kinds(self) -> list[str]:
        return list(dict.fromkeys(one.only_for for one in self.exemplars if one.only_for))

    @cached_property
    def _variants(self) -> Callable[[str | None, str, str], "Prompt"]:
        @lru_cache(maxsize=_MOST_VARIANTS)
        def variant(kind: str | None, instructions: str, schemas: str) -> Prompt:
            listed = offered_tools(json.loads(schemas), self.tools)
            tools, shown = listed or self.tools, [one for one in self.exemplars if one.only_for in (None, kind)]
            system = self.system_for(instructions, tools) if self.system_for else self.system
            return replace(self, system=system, tools=tools, exemplars=shown, system_for=None)

        return variant

    @cached_property
    def grammar(self) -> str | None:
        return self.form.grammar(self.tools) if self.method.uses_tools else None

    @cached_property
    def shared(self) -> list[Message]:
        """The messages that open every episode."""
        messages, calls = [self.form.system_turn(self.system, self.tools)], count()
        for example in self.exemplars:
            messages.append(self.form.question(example.question, example.opening))
            self._add_turns(messages, [self._in_format(step) for step in example.steps], calls, last_word=False)
        return messages

    def messages(self, episode: Episode, steps: Sequence[Step]) -> list[Message]:
        """What the model is shown after `steps`."""
        own = self.for_episode(episode)
        messages = [
            *own.shared,
            *map(own._earlier, episode.history),
            own.form.question(episode.question, episode.opening),
        ]
        own._add_turns(messages, own._shown(steps), count(sum(len(example.steps) for example in own.exemplars)))
        return messages

    def reply(self, episode: Episode, steps: Sequence[Step]) -> Message:
        """The turn in which the model takes these steps."""
        written = self.for_episode(episode)._shown(steps)
        return self.form.turn(written[next(turns(written))], 0)[0]

    def _earlier(self, said: Message) -> Message:
        # Written in the format, or a small model would answer in the plain words that it sees.
        if said.role == "user":
            return self.form.question(said.content)
        [reply] = self.form.turn([self._in_format(Step(tool=FINISH, input=said.content))], 0)
        return reply.model_copy(update={"trained": False})

    def _add_turns(
        self, messages: list[Message], steps: Sequence[Step], calls: Iterator[int], *, last_word: bool = True
    ) -> None:
        """Without `last_word`, a message that ends the conversation is left out."""
        for turn in turns(steps):
            first, numbers = steps[turn.start], [next(calls) for _ in steps[turn]]
            if not first.is_silence:
                reply, *results = self.form.turn(steps[turn], numbers[0])
                in_loss = all(step.in_loss for step in steps[turn])
                messages += [reply if in_loss else reply.model_copy(update={"trained": False}), *results]
            if (said := steps[turn][-1].user_message) and (last_word or turn.stop < len(steps)):
                # Some templates refuse two user turns in a row.
                before = f"{messages.pop().content}\n" if messages[-1].role == "user" else ""
                messages.append(Message(role="user", content=before + self.form.question(said).content))

    def _shown(self, steps: Sequence[Step]) -> list[Step]:
        return [self._in_format(step, self.observation_chars) for step in steps]

    def _in_format(self, step: Step, limit: int | None = None) -> Step:
        """A step that may have been collected in another format."""
        given: str | Arguments
        if step.tool == FINISH:
            given = _reply_text(final_answer(step), self.form)
        else:
            given = (_named_input if self.form.names_arguments else text_input)(step, self.tools, self.form)
        seen = (
            step.observation
            if step.tool == FINISH or not step.observation
            else self.form.result(step.observation, limit)
        )
        together = step.parallel and self.form.has_parallel_calls
        return step.model_copy(update={"input": given, "observation": seen, "parallel": together})


@lru_cache(maxsize=4096)  # each is shown again at every later step
def _reply_text(text: str, form: Format) -> str:
    """As JSON, where the format would take a part of it for a label."""
    is_plain = not text or form.carries(Step(tool=FINISH, input=text))
    return text if is_plain else json.dumps({"answer": text}, ensure_ascii=False)


def _bound(given: str | Arguments, step: Step, tools: Sequence[Tool]) -> Arguments | None:
    if tool := find_tool(step.tool, tools):
        with suppress(BadArguments):
            return dict(as_json(tool.bind(given)))
    return None


def _named_input(step: Step, tools: Sequence[Tool], form: Format) -> str | Arguments:
    """One that does not fit stays as it was written, where it can: a model copies what it is shown as its own."""
    if (bound := _bound(step.input or "", step, tools)) is not None:
        return bound
    if isinstance(step.input, dict) or (isinstance(form, TextFormat) and form.carries(step)):
        return step.input or ""
    return {"input": step.input or ""}


def text_input(step: Step, tools: Sequence[Tool], form: Format) -> str:
    """Values with commas between, if they would be read back as the same arguments."""
    if isinstance(step.input, dict) and (bound := _bound(step.input, step, tools)) is not None:
        plain = ", ".join(map(str, step.input.values()))
        is_one_text = list(step.input.values()) == [plain] and "\n" not in plain
        fits = set(plain).isdisjoint("\n[]") or (is_one_text and form.carries(Step(tool=step.tool, input=plain)))
        if fits and _bound(plain, step, tools) == bound:
            return plain
    return step.input_text

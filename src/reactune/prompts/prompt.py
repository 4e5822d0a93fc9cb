"""From an episode to chat messages: the same code for teacher, baseline, training and student."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

from reactune.core.messages import Message
from reactune.core.records import FINISH, Episode, Example, Step, final_answer, turns
from reactune.prompts.formats.base import Format
from reactune.prompts.methods import REACT, Method
from reactune.tools.tool import Arguments, BadArguments, Tool, as_json


@dataclass(frozen=True)
class Prompt:
    system: str
    form: Format
    tools: Sequence[Tool] = ()
    exemplars: Sequence[Example] = ()
    method: Method = REACT

    def for_kind(self, kind: str) -> "Prompt":
        """With only the exemplars that are meant for such a task."""
        return self._by_kind.get(kind) or next(iter(self._by_kind.values()), self)

    @property
    def exemplars_shown(self) -> int:
        return len(self.for_kind("").exemplars)

    @cached_property
    def _by_kind(self) -> dict[str, "Prompt"]:
        kinds = dict.fromkeys(one.only_for for one in self.exemplars if one.only_for)
        shown = {kind: [one for one in self.exemplars if one.only_for in (None, kind)] for kind in kinds}
        return {kind: replace(self, exemplars=exemplars) for kind, exemplars in shown.items()}

    @cached_property
    def shared(self) -> list[Message]:
        """The messages that open every episode."""
        messages, calls = [self.form.system_turn(self.system, self.tools)], count()
        for example in self.exemplars:
            messages += [self.form.question(example.question, example.opening), *self._turns(example.steps, calls)]
        return messages

    def messages(self, episode: Episode, steps: Sequence[Step]) -> list[Message]:
        """What the model is shown after `steps`."""
        calls = count(sum(len(example.steps) for example in self.exemplars))
        question = self.form.question(episode.question, episode.opening)
        return [*self.shared, *map(self._earlier, episode.history), question, *self._turns(steps, calls)]

    def reply(self, steps: Sequence[Step]) -> Message:
        """The turn in which the model makes these calls."""
        return next(self._turns(steps, count()))

    def _earlier(self, said: Message) -> Message:
        # Written in the format, or a small model would answer in the plain words that it sees.
        if said.role == "user":
            return self.form.question(said.content)
        return self.reply([Step(tool=FINISH, input=said.content)])

    def _turns(self, steps: Sequence[Step], calls: Iterator[int]) -> Iterator[Message]:
        written = [self._in_format(step) for step in steps]
        for turn in turns(written):
            numbers = [next(calls) for _ in written[turn]]
            yield from self.form.turn(written[turn], numbers[0])

    def _in_format(self, step: Step) -> Step:
        """A step that may have been collected in another format."""
        given: str | Arguments | None
        if step.tool == FINISH:
            given = final_answer(step)
        elif self.form.names_arguments:
            given = named_input(step, self.tools)
        else:
            given = _plain_input(step, self.tools)
        together = step.parallel and self.form.has_parallel_calls
        return step.model_copy(update={"input": given, "parallel": together})


def _bound(given: str | Arguments, step: Step, tools: Sequence[Tool]) -> Arguments | None:
    for tool in tools:
        if tool.name.lower() == str(step.tool).lower():
            with suppress(BadArguments):
                return dict(as_json(tool.bind(given)))
    return None


def named_input(step: Step, tools: Sequence[Tool]) -> Arguments:
    if (bound := _bound(step.input or "", step, tools)) is not None:
        return bound
    return step.input if isinstance(step.input, dict) else {"input": step.input or ""}


def _plain_input(step: Step, tools: Sequence[Tool]) -> str:
    """Values with commas between, if they would be read back as the same arguments."""
    if isinstance(step.input, dict) and (bound := _bound(step.input, step, tools)) is not None:
        plain = ", ".join(map(str, bound.values()))
        if set(plain).isdisjoint("\n[]") and _bound(plain, step, tools) == bound:
            return plain
    return step.input_text

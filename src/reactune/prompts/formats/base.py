"""A format turns steps into chat turns, and a reply into steps."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from reactune.core.messages import Message, Reply
from reactune.core.records import Step
from reactune.core.text import cut
from reactune.prompts.grammar import Rules, fault_of
from reactune.tools.tool import Tool


class Format(ABC):
    stop: tuple[str, ...] = ()
    names_arguments = False
    """Whether an input is written with its parameters' names."""
    has_parallel_calls = False

    @abstractmethod
    def system_prompt(self, instructions: str, tools: Sequence[Tool], *, short: bool, thinks: bool = True) -> str:
        """The `short` one is for the tuned student, which learns the rest from the episodes."""

    def system_turn(self, prompt: str, tools: Sequence[Tool]) -> Message:
        return Message(role="system", content=prompt)

    @abstractmethod
    def question(self, question: str, opening: str | None = None) -> Message: ...

    @abstractmethod
    def turn(self, steps: Sequence[Step], first_call: int) -> list[Message]:
        """One reply, and what was observed after it. `first_call` numbers its calls within the chat."""

    @abstractmethod
    def read(self, reply: Reply) -> list[Step]:
        """The calls of a reply or, without one, a step with a fault and an observation that explains it."""

    @abstractmethod
    def after_thought(self, thought: str) -> str:
        """The start of a reply that has this thought, for a model to go on from."""

    def call_opening(self, thought: str, tool: str) -> str:
        """The start of a reply that calls this tool, up to its input."""
        return (f"{thought}\n" if thought else "") + f'{{"name": "{tool}", "arguments":'

    def reply_opening(self, thought: str) -> str:
        """The start of a reply to the user, up to its words."""
        return ""

    def grammar(self, tools: Sequence[Tool], *, must_call: bool = False) -> str | None:
        """Of a turn in which any call that is begun is valid. With `must_call`, of one call and nothing else."""
        if lark := self._compiling(tools, (), must_call):
            return lark
        loose = [tool.name for tool in tools if not self._compiling([tool], (), must_call)]
        return self._compiling(tools, loose, must_call)

    def _compiling(self, tools: Sequence[Tool], loose: Sequence[str], must_call: bool) -> str | None:
        rules = Rules()
        inputs = {tool.name: "TEXT" if tool.name in loose else self.input_rule(tool, rules) for tool in tools}
        lark = rules.lark(self.turn_rule(inputs, rules, must_call=must_call))
        return None if fault_of(lark) else lark

    @abstractmethod
    def input_rule(self, tool: Tool, rules: Rules) -> str:
        """What follows `call_opening` in a valid call."""

    @abstractmethod
    def turn_rule(self, inputs: Mapping[str, str], rules: Rules, *, must_call: bool) -> str:
        """The body of the rule `start`. `inputs` has each tool's `input_rule`, by its name."""

    def result(self, text: str, limit: int | None) -> str:
        """A tool's result as a model is shown it."""
        return cut(text, limit)

    def carries(self, step: Step) -> bool:
        """Whether a model that writes this step is read as meaning it."""
        return True

    def is_complete(self, reply: str) -> bool:
        """Whether nothing that the model might add could change the step."""
        return False

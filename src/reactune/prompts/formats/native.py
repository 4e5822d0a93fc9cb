"""The tool calls of the API or the chat template itself. A reply with no call is the answer."""

import json
from collections.abc import Mapping, Sequence

from reactune.core.messages import Message, Reply, ToolCall
from reactune.core.records import FINISH, Step
from reactune.core.text import from_json, well_formed_json
from reactune.prompts.call_text import attempts_a_call, find_calls
from reactune.prompts.formats.base import Format
from reactune.prompts.formats.labels import without_reasoning
from reactune.prompts.grammar import Rules, json_literal, one_of
from reactune.tools.tool import Tool

_UP_TO_THE_NAME = r'/\{ ?"name":/'
_UP_TO_THE_INPUT = r'/, ?"(arguments|parameters)":/'


def call_steps(thought: str, calls: Sequence[ToolCall]) -> list[Step]:
    steps = []
    for number, call in enumerate(calls):
        named = from_json(call.arguments)
        named = from_json(named) if isinstance(named, str) else named  # JSON inside JSON
        given = well_formed_json(named) if isinstance(named, dict) else call.arguments
        steps.append(Step(thought="" if number else thought, tool=call.name, input=given, parallel=bool(number)))
    return steps


class NativeFormat(Format):
    names_arguments = True
    has_parallel_calls = True

    def system_prompt(self, instructions: str, tools: Sequence[Tool], *, short: bool, thinks: bool = True) -> str:
        return instructions or "Answer briefly."

    def system_turn(self, prompt: str, tools: Sequence[Tool]) -> Message:
        schemas = tuple(json.dumps(tool.schema, ensure_ascii=False) for tool in tools)
        return Message(role="system", content=prompt, tools=schemas)

    def question(self, question: str, opening: str | None = None) -> Message:
        return Message(role="user", content=f"{question}\n{opening}" if opening else question)

    def turn(self, steps: Sequence[Step], first_call: int) -> list[Message]:
        first = steps[0]
        if first.tool == FINISH:
            return [Message(role="assistant", content=first.input_text)]
        if first.tool is None:
            reply = Message(role="assistant", content=first.reply or first.thought or "(no reply)")
            return [reply, Message(role="user", content=first.observation or "")]
        # Nine letters and digits, which the strictest templates demand.
        numbered = {f"call{number:05}": step for number, step in enumerate(steps, first_call) if step.tool != FINISH}
        calls = [ToolCall(id=name, name=str(step.tool), arguments=step.input_text) for name, step in numbered.items()]
        answered = {name: step.observation for name, step in numbered.items() if step.observation is not None}
        results = [Message(role="tool", content=text, call_id=name) for name, text in answered.items()]
        return [Message(role="assistant", content=first.thought, calls=tuple(calls)), *results]

    def read(self, reply: Reply) -> list[Step]:
        text = without_reasoning(reply.text).strip()
        thought, calls = (text, reply.calls) if reply.calls else find_calls(text)
        # A server hands over even a call whose arguments were cut off.
        whole = [call for call in calls if not reply.cut_off or isinstance(from_json(call.arguments), dict)]
        if whole:
            return call_steps(thought, whole)
        if reply.cut_off:
            return [Step(reply=text, fault="cut_off", observation="Your reply was cut off. Write less.")]
        if attempts_a_call(text):
            return [Step(reply=text, fault="no_action", observation="Your reply had no valid call, and no answer.")]
        return [Step(tool=FINISH, input=text)]  # even an empty one, which a student may have learnt

    def after_thought(self, thought: str) -> str:
        return f"{thought}\n"

    def input_rule(self, tool: Tool, rules: Rules) -> str:
        call_id = r'(/, ?"id": ?/ STRING)?'  # Mistral's templates write one
        return rules.rule(f'" "? {rules.json_object(rules.arguments(tool))} {call_id} "}}"')

    def turn_rule(self, inputs: Mapping[str, str], rules: Rules, *, must_call: bool) -> str:
        """With no tag before it, `{"name": ` may begin a reply in JSON, so only a tool's name there binds the rest."""
        calls = {
            f"{rules.rule(f'/ ?/ {json_literal(name)} {_UP_TO_THE_INPUT}', lazy=True)} {given}": given
            for name, given in inputs.items()
        }
        if must_call:
            return f"{_UP_TO_THE_NAME} {one_of(calls)}"
        call = rules.rule(one_of(one if given == "TEXT" else f"{one} start" for one, given in calls.items()))
        tagged = rules.rule('TEXT "<tool_call>"', lazy=True)
        bare = rules.rule(f"TEXT {_UP_TO_THE_NAME}", lazy=True)
        return rf'TEXT | {tagged} /[ \n]/? "["? {_UP_TO_THE_NAME} {call} | {bare} (TEXT | {call})'

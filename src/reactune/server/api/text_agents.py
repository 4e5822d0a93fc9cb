"""A client that runs a ReAct loop of its own, in which calls and their results are text."""

from collections.abc import Sequence

from reactune.core.messages import Message
from reactune.core.records import Step
from reactune.logs.formats.react_text import OBSERVATION, add_steps, parse_reply
from reactune.logs.logged import Logged
from reactune.prompts.formats.json_input import JsonFormat
from reactune.prompts.formats.pause import PauseFormat
from reactune.prompts.formats.react import ReactFormat
from reactune.prompts.formats.text import TextFormat
from reactune.prompts.prompt import text_input
from reactune.tools.tool import Tool, find_tool


def read_text_chat(messages: Sequence[Message], tools: Sequence[Tool]) -> tuple[Logged, TextFormat] | None:
    """None unless the chat ends with the result of one of these tools, in the assistant's turn or the user's."""
    if any(message.calls for message in messages):
        return None
    said, last_call = Logged(), ""
    for message in _with_results_joined(messages, tools):
        if said.question and _is_call(message, tools):
            add_steps(said, message.content.splitlines())
            last_call = message.content
        else:
            said.add(message)
    if not (last_call and said.steps[-1].is_call and said.steps[-1].observation is not None):
        return None
    name = str(said.steps[-1].tool)
    fitting = (form for form in (JsonFormat(), PauseFormat()) if form.call_opening("", name) in last_call)
    return said, next(fitting, ReactFormat())


def _is_call(message: Message, tools: Sequence[Tool]) -> bool:
    return message.role == "assistant" and bool(find_tool(parse_reply(message.content).tool, tools))


def _with_results_joined(messages: Sequence[Message], tools: Sequence[Tool]) -> list[Message]:
    joined: list[Message] = []
    for before, message in zip([None, *messages], messages, strict=False):
        if before and message.role == "user" and OBSERVATION.match(message.content) and _is_call(before, tools):
            joined[-1] = Message(role="assistant", content=f"{before.content}\n{message.content}")
        else:
            joined.append(message)
    return joined


def write_step(step: Step, form: TextFormat, tools: Sequence[Tool]) -> str:
    if step.is_call and not form.names_arguments:
        step = step.model_copy(update={"input": text_input(step, tools, form)})
    return form.render_reply(step)

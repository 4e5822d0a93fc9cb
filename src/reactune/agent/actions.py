"""Running one step's call. Whatever goes wrong becomes the observation."""

import asyncio
import json
from collections.abc import Sequence

from reactune.config import AgentConfig
from reactune.data.records import FINISH, Fault, Step
from reactune.data.secrets import without_keys
from reactune.data.text import well_formed
from reactune.envs.arguments import from_json
from reactune.envs.tools import BadArguments, Tool


def final_answer(step: Step) -> str:
    text = json.dumps(step.input) if isinstance(step.input, dict) else step.input or ""
    named = from_json(text)
    return well_formed(str(named["answer"])) if isinstance(named, dict) and list(named) == ["answer"] else text


async def act(step: Step, tools: Sequence[Tool], limits: AgentConfig) -> None:
    """Fill in the step's observation and fault, and spell its tool as the tool does."""
    if step.tool is None:
        return
    by_name = {tool.name.lower(): tool for tool in tools}
    if step.tool.lower() == FINISH:
        step.tool = FINISH
    elif tool := by_name.get(step.tool.lower()):
        step.tool = tool.name
        text, step.fault = await _call(tool, step, limits.tool_timeout)
        step.observation = _shorten(without_keys(well_formed(text)), limits.max_observation_chars)
    else:
        names = ", ".join([*(tool.name for tool in tools), FINISH])
        step.observation, step.fault = (f"There is no tool {step.tool}. The tools are: {names}.", "unknown_tool")


async def _call(tool: Tool, step: Step, timeout: float) -> tuple[str, Fault | None]:
    try:
        arguments = tool.bind(step.input or "")
    except BadArguments as problem:
        takes = ", ".join(tool.parameter_names) or "no input"
        return f"Wrong input for {tool.name}: {problem}. It takes: {takes}.", "bad_arguments"
    deadline = asyncio.timeout(timeout)
    try:
        async with deadline:
            return await tool.call(arguments), None
    except Exception as error:
        if deadline.expired():
            return f"{tool.name} timed out after {timeout:g} seconds.", "timeout"
        return f"{tool.name} failed: {type(error).__name__}: {error}", "tool_error"


def _shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]} [cut: {len(text) - limit} more characters]"

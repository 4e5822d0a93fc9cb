"""Running one step's call. Whatever goes wrong becomes the observation."""

import asyncio

from reactune.config.schema import AgentConfig
from reactune.core.errors import ReactuneError
from reactune.core.records import FINISH, Fault, Step
from reactune.core.secrets import storable
from reactune.envs.base import NotRun, Session
from reactune.tools.tool import Arguments, BadArguments, Tool


def bind(step: Step, session: Session) -> tuple[Tool, Arguments] | None:
    """The call that a step makes, with its tool spelt as the tool does. An invalid one gets its fault instead."""
    if step.tool is None:
        return None
    if step.tool.lower() == FINISH:
        step.tool = FINISH
    elif tool := session.find(step.tool):
        step.tool = tool.name
        try:
            return tool, tool.bind(step.input or "")
        except BadArguments as problem:
            takes = ", ".join(tool.parameters) or "no input"
            step.observation, step.fault = (
                f"Wrong input for {tool.name}: {problem}. It takes: {takes}.",
                "bad_arguments",
            )
    else:
        names = ", ".join([*(tool.name for tool in session.tools), FINISH])
        step.observation, step.fault = f"There is no tool {step.tool}. The tools are: {names}.", "unknown_tool"
    return None


async def act(step: Step, session: Session, limits: AgentConfig) -> None:
    """Fill in the step's observation and fault."""
    if (call := bind(step, session)) and session.runs(call[0]):
        text, step.fault = await _call(*call, session, limits.tool_timeout)
        step.observation = as_observation(text, limits)
        if session.inject_fault and not step.fault:
            session.inject_fault(step)


async def _call(tool: Tool, arguments: Arguments, session: Session, timeout: float) -> tuple[str, Fault | None]:
    deadline = asyncio.timeout(None)
    try:
        await session.approve(tool, arguments)
        async with (deadline := asyncio.timeout(timeout)):
            return await session.call(tool, arguments), None
    except NotRun as held:
        return str(held), held.fault
    except ReactuneError:
        raise
    except Exception as error:
        if deadline.expired():
            doubt = " It may still have taken effect." * tool.has_effects
            return f"{tool.name} timed out after {timeout:g} seconds.{doubt}", "timeout"
        return f"{tool.name} failed: {type(error).__name__}: {error}", "tool_error"


def as_observation(result: str, limits: AgentConfig) -> str:
    text, limit = storable(result), limits.max_observation_chars
    return text if len(text) <= limit else f"{text[:limit]} [cut: {len(text) - limit} more characters]"

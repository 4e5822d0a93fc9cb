"""Running the calls of one reply. Whatever goes wrong becomes the observation and the fault."""

import asyncio
from collections.abc import Sequence

from reactune.config.schema import AgentConfig
from reactune.core.errors import ReactuneError
from reactune.core.records import FINISH, Fault, Step, final_answer
from reactune.core.secrets import storable
from reactune.core.text import cut
from reactune.envs.base import NotRun, Session
from reactune.tools.arguments import BadArguments
from reactune.tools.outages import is_outage
from reactune.tools.tool import Arguments, Tool
from reactune.tools.tool_loop import HELD_UP, was_held_up

MAX_RESULT_CHARS = 2**20


def bind(step: Step, session: Session) -> tuple[Tool, Arguments] | None:
    """The call that a step makes. The step is given its canonical form or, if it is invalid, its fault."""
    if step.tool is None:
        return None
    if step.tool.lower() == FINISH:
        step.tool, step.input = FINISH, final_answer(step)
    elif tool := session.find(step.tool):
        step.tool = tool.name
        try:
            arguments, step.input = tool.bind(step.input or ""), tool.canonical(step.input or "")
            return tool, arguments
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


def as_bound(steps: Sequence[Step], tools: Sequence[Tool]) -> list[Step]:
    """Copies, as the loop would spell them before it ran any."""
    session, copies = Session(), [step.model_copy() for step in steps]
    session.tools = tools
    for step in copies:
        bind(step, session)
    return copies


def calls_or_reply(steps: list[Step]) -> list[Step]:
    """A reply that is written beside calls cannot rest on their results, so it is dropped."""
    return [step for step in steps if str(step.tool).lower() != FINISH] or steps[:1]


async def act(steps: Sequence[Step], session: Session, limits: AgentConfig) -> None:
    """Fill in each step's observation and fault. Calls run at once, but those that share the state take turns."""
    lanes: dict[int | None, list[tuple[Step, Tool, Arguments]]] = {}
    for number, step in enumerate(steps):
        if (call := bind(step, session)) and session.runs(call[0]):
            try:
                await session.approve(call[0], step)
                lanes.setdefault(None if call[0].keeps_state else number, []).append((step, *call))
            except NotRun as held:
                step.observation, step.fault = str(held), held.fault

    async def in_turn(calls: list[tuple[Step, Tool, Arguments]]) -> None:
        for step, tool, arguments in calls:
            if not session.done:
                text, step.fault = await _call(tool, arguments, session, limits.tool_timeout)
                step.observation = cut(storable(text), MAX_RESULT_CHARS)

    await (in_turn(*lanes.values()) if len(lanes) == 1 else asyncio.gather(*map(in_turn, lanes.values())))
    for step in steps:
        if session.inject_fault and step.observation is not None and not step.fault:
            session.inject_fault(step)


async def _call(tool: Tool, arguments: Arguments, session: Session, timeout: float) -> tuple[str, Fault | None]:
    try:
        async with (deadline := asyncio.timeout(timeout)):
            return await session.call(tool, arguments), None
    except NotRun as held:
        return str(held), held.fault
    except ReactuneError:
        raise
    except Exception as error:
        if was_held_up(error):
            return f"{tool.name} timed out: {HELD_UP}.", "outage"
        if deadline.expired():
            doubt = " It may still have taken effect." if tool.has_effects else ""
            return f"{tool.name} timed out after {timeout:g} seconds.{doubt}", "timeout"
        return f"{tool.name} failed: {type(error).__name__}: {error}", "outage" if is_outage(error) else "tool_error"

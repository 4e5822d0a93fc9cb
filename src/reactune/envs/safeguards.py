"""What must hold of a user's tools before they run. An environment's own tools need none of it."""

import inspect

from reactune.core.errors import InputError, did_you_mean
from reactune.core.records import Task
from reactune.core.tasks import CALL
from reactune.envs.base import Env
from reactune.envs.tools_env import ToolsEnv


def offered_names(env: Env, task: Task) -> set[str]:
    return {one["function"]["name"] for one in task.tools} or {tool.name for tool in env.tools}


def can_run(env: Env, task: Task) -> bool:
    """False where the task's tools are only known from a log."""
    if not isinstance(env, ToolsEnv):
        return True
    return offered_names(env, task) <= {tool.name for tool in env.toolbox.tools}


def can_judge_turns(env: Env, task: Task) -> bool:
    """Whether a logged conversation can be played again, for a scorer that may have a verdict on each turn."""
    return _may_have_verdicts(env, task) and not undeclared_effects(env)


def why_turns_are_not_judged(env: Env) -> str | None:
    """Where only undeclared effects stand in the way."""
    if any(_may_have_verdicts(env, task) for task in env.tasks.collect):
        return undeclared_effects(env)
    return None


def _may_have_verdicts(env: Env, task: Task) -> bool:
    return bool(isinstance(env, ToolsEnv) and task.user_messages and env.scoring.needs_state and can_run(env, task))


def undeclared_effects(env: Env) -> str | None:
    """What to tell a user whose tools file does not say which tools have effects."""
    return env.toolbox.unmarked if isinstance(env, ToolsEnv) else None


def check_effects(env: Env) -> None:
    """Raise if a call could have effects that nobody has declared."""
    if advice := undeclared_effects(env):
        raise InputError(advice)


def check_bulk_use(env: Env) -> None:
    """Raise if many episodes cannot run unattended."""
    if not isinstance(env, ToolsEnv):
        return
    settings = env.settings
    for tool in env.tools if settings.effects != "real" else ():
        if tool.has_effects and not (tool.stand_in or tool.unmarked):
            of_mcp = " If it is an MCP tool that only reads, list it in its server's read_only." if settings.mcp else ""
            raise InputError(
                f"The tool {tool.name} has effects, and no stand-in. Give it one in the tools file's EFFECTS, "
                f"or set env.effects to real.{of_mcp}"
            )
    names = [tool.name.lower() for tool in env.tools]
    for task in (task for tasks in env.given_tasks() for task in tasks):
        _check_offer(env, task)
        _check_state(env, task)
    for task in (*env.tasks.collect, *env.tasks.held_out):
        for name, _ in CALL.findall(" ".join([*task.required, *task.forbidden])):
            if name.lower() not in names:
                raise InputError(f"The task {task.id} lists {name!r}, which is no tool. {did_you_mean(name, names)}")
    if settings.results == "replay" and not env.folder.whole.tool_results.exists():
        raise InputError("env.results is replay, but this run has recorded nothing. Set it to record first.")
    if missing := [path for path in settings.files if not path.exists()]:
        raise InputError(f"env.files: {missing[0]} does not exist")
    _ = env.scoring.function, env.redact  # a fault in either should not wait for the first paid episode


def _check_offer(env: ToolsEnv, task: Task) -> None:
    names = {tool.name for tool in env.tools} if task.tools else set()
    if unknown := [one["function"]["name"] for one in task.tools if one["function"]["name"] not in names]:
        raise InputError(
            f"The task {task.id} offers {unknown[0]!r}, which is no tool. {did_you_mean(unknown[0], names)}"
        )


def _check_state(env: ToolsEnv, task: Task) -> None:
    if not task.initial_state:
        return
    try:
        inspect.signature(env.toolbox.new_state).bind(**task.initial_state)
    except TypeError as error:
        raise InputError(
            f"The initial_state of the task {task.id} needs a class EpisodeState in the tools file "
            f"that takes it: {error}."
        ) from None

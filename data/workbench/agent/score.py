"""WorkBench's rule: an episode is right if the databases end as the answer's calls would leave them."""

import ast
from typing import Any

from office import EpisodeState
from tools import TOOLS

_BY_NAME = {tool.__name__: tool for tool in TOOLS}
# In the authors' loop, each of these raises, and so fails the episode. Only an unknown tool gets a second try.
_FATAL = "no_action", "cut_off", "bad_arguments", "tool_error", "timeout"


def parse_call(text: str) -> tuple[str, dict[str, str]]:
    """From `email.delete_email.func(email_id="00000479")`. Nothing is evaluated."""
    match ast.parse(text, mode="eval").body:
        case ast.Call(ast.Attribute(tool, "func"), [], keywords):
            return ast.unparse(tool), {str(one.arg): ast.literal_eval(one.value) for one in keywords}
    raise ValueError(f"not a call with named arguments: {text}")


def ends_as_answered(state: EpisodeState, answer: list[str]) -> bool:
    expected = EpisodeState()
    for name, arguments in map(parse_call, answer):
        _BY_NAME[name](expected, **arguments)
    return state.contents() == expected.contents()


def score(episode: Any, task: Any, state: EpisodeState) -> bool:
    ended_well = episode.stop_reason == "finished" and not any(step.fault in _FATAL for step in episode.steps)
    return ended_well and ends_as_answered(state, task.answers)


def changed(state: EpisodeState) -> bool:
    return not ends_as_answered(state, [])

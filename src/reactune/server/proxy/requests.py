"""An app's request to its provider, as a student reads it, and the provider's reply as steps."""

from typing import Any

from reactune.core.records import Task
from reactune.logs.conversation import Conversation
from reactune.logs.exchanges import Exchanges
from reactune.logs.labels import LogLayout
from reactune.logs.rows import ODD_LAYOUT
from reactune.logs.turns import read_turns
from reactune.providers import gemini_interactions
from reactune.providers.openai_chat import read_tools
from reactune.providers.raw_chat import Json, NotText
from reactune.providers.replies import reply_turns

# Fields that ask for what a student cannot give, each with the values that ask for nothing.
_DEMANDS: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("logprobs", "response_logprobs", "audio", "stop", "stop_sequences", "background"), ()),
    **dict.fromkeys(("functions", "web_search_options", "mcp_servers", "container"), ()),
    **dict.fromkeys(("prompt", "conversation", "previous_response_id", "cached_content"), ()),
    **dict.fromkeys(("output_format", "response_schema", "response_json_schema"), ()),
    **dict.fromkeys(("n", "candidate_count"), (1,)),
    **dict.fromkeys(("response_format", "format"), ({"type": "text"},)),
    "response_mime_type": ("text/plain",),
}
_GROUPS = ("generationconfig", "text", "outputconfig")
_LIMITS = ("maxtokens", "maxcompletiontokens", "maxoutputtokens")
UNREADABLE = "it cannot be read"


class NotItsJob(Exception):
    """Only the provider can answer a request. The cause is one of a few, and holds none of the request's text."""


def _options(request: Json) -> Json:
    top = _bare(request)
    inner = (_bare(top[name]) for name in _GROUPS if isinstance(top.get(name), dict))
    return top | {name: value for group in inner for name, value in group.items()}


def _bare(fields: Json) -> Json:
    return {name.replace("_", "").lower(): value for name, value in fields.items()}


def _leaves_the_choice(options: Json) -> bool:
    """Whether the model decides for itself if it calls a tool, and which."""
    choice = options.get("toolchoice") or "auto"
    gemini = _bare(options.get("toolconfig") or {})
    calling = _bare(gemini.pop("functioncallingconfig", None) or {})
    # VALIDATED only adds that a call fits its schema, which holds for every call that a student is allowed.
    is_free = str(calling.get("mode") or "auto").lower() in ("auto", "validated", "mode_unspecified")
    is_auto = (choice["type"] if isinstance(choice, dict) else choice) == "auto"
    return is_auto and is_free and not calling.get("allowedfunctionnames") and not any(gemini.values())


def _check_suits_a_student(options: Json, request: Json) -> None:
    for name, harmless in _DEMANDS.items():
        given = options.get(name.replace("_", ""))
        if given and given not in harmless:
            is_stored = name == "previous_response_id"
            raise NotItsJob(
                "it goes on from a response that the provider holds" if is_stored else f"it sets the field {name}"
            )
    # With a fixed budget for thinking, Anthropic refuses to go on from a call that has no signed thought.
    thinking = options.get("thinking") or {}
    if thinking.get("type") == "enabled" and "budget_tokens" in thinking:
        raise NotItsJob("it has a budget for thinking")
    if not _leaves_the_choice(options):
        raise NotItsJob("it fixes the choice of a tool")
    if not _are_functions(request.get("tools")):
        raise NotItsJob("it offers a tool that the provider runs")


def read_request(route: str, request: Any) -> tuple[Task, Conversation]:
    """Raises `NotItsJob` unless it is a plain chat of text and functions, in which it is the agent's turn."""
    if route.rstrip("/").endswith(gemini_interactions.ROUTE):
        raise NotItsJob("it is for the Interactions API")
    try:
        _check_suits_a_student(_options(request), request)
        if isinstance(request.get("input"), str):
            request = request | {"input": [{"role": "user", "content": request["input"]}]}
        if not (found := Exchanges(LogLayout()).read({"request": request})):
            raise NotItsJob(UNREADABLE)
        said, tools = Conversation(), read_tools(found[1].tools, keep_strict=True)
        for message in read_turns(found[1].turns):
            said.add(message)
    except (ValueError, *ODD_LAYOUT) as error:
        raise NotItsJob("it holds more than text" if isinstance(error, NotText) else UNREADABLE) from None
    if not said.question or said.is_waiting or said.reply:
        raise NotItsJob("it is not the agent's turn")
    return Task(id="", question=said.question, history=said.history, system=said.system, tools=tools), said


def _are_functions(tools: Any) -> bool:
    """Any other tool runs on the provider's side."""
    return all(
        one.get("type") == "function" or "input_schema" in one or set(_bare(one)) == {"functiondeclarations"}
        for one in tools or ()
    )


def allows(request: Json, steps: int, tokens: int) -> bool:
    """Whether a reply of so many calls and tokens is within the request's limits."""
    options = _options(request)
    limits = (options[name] for name in _LIMITS if isinstance(options.get(name), int))
    choice = options.get("toolchoice")
    one_at_a_time = options.get("paralleltoolcalls") is False or (
        isinstance(choice, dict) and choice.get("disable_parallel_tool_use")
    )
    return all(tokens <= limit for limit in limits) and (steps == 1 or not one_at_a_time)


def read_reply(events: list[Json]) -> Conversation:
    """It has no steps if it was cut off, or cannot be read."""
    said = Conversation(question="?")
    try:
        for message in read_turns(reply_turns(events)):
            said.add(message)
    except (ValueError, *ODD_LAYOUT):
        return Conversation()
    return said if all(step.trained for step in said.steps) else Conversation()

"""What a run's conversations say of their agent: its instructions and its tools."""

from collections.abc import Iterable, Iterator
from typing import Any

from reactune.core.records import FINISH, Episode, Step
from reactune.core.redaction import Redact, redact_schemas
from reactune.core.text import common_length
from reactune.logs.logged import Logged
from reactune.store.imported import ImportedAgent
from reactune.tools.inference import infer_schemas


def is_paid_for(episodes: Iterable[Episode]) -> bool:
    """Then the agent stays as it is, since another prompt would outdate what the teacher did."""
    return any(one.source == "teacher" and not one.round for one in episodes)


def agent_of(logged: Iterable[Logged | Episode], redact: Redact, before: ImportedAgent | None = None) -> ImportedAgent:
    """The lines that open every system prompt, the tools that the logs list, and then any others that they call.

    `before` stands for the conversations that came earlier.
    """
    opening = before.instructions.split("\n") if before and before.has_prompts else None
    listed: dict[str, Any] = {tool["function"]["name"]: tool for tool in (before.tools if before else ())}

    def unlisted_calls() -> Iterator[Step]:
        nonlocal opening
        for one in logged:
            if one.system:
                lines = (redact(one.system) if isinstance(one, Logged) else one.system).strip().split("\n")
                opening = lines if opening is None else opening[: common_length(_bare(opening), _bare(lines))]
            listed.update((tool["function"]["name"], tool) for tool in one.tools)
            yield from (step for step in one.steps if step.tool not in (None, FINISH) and not one.tools)

    inferred = [tool for tool in infer_schemas(unlisted_calls()) if tool["function"]["name"] not in listed]
    return ImportedAgent(
        instructions="\n".join(opening or ()).strip(),
        tools=redact_schemas([*listed.values(), *inferred], redact),
        has_prompts=opening is not None,
    )


def _bare(lines: list[str]) -> list[str]:
    return [line.rstrip() for line in lines]

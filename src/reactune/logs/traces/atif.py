"""The Agent Trajectory Interchange Format, as Harbor writes it."""

from collections.abc import Iterator

from reactune.providers.raw_chat import Json, RawChat, result_turn, shared_result

NAME = "ATIF"


def fits(row: Json) -> bool:
    return str(row.get("schema_version")).startswith("ATIF")


def read(row: Json) -> Iterator[RawChat]:
    agent, session = row.get("agent") or {}, row.get("session_id")
    turns = [turn for step in row["steps"] for turn in _turns(step)]
    labels = (row.get("extra") or {}) | {key: value for key, value in row.items() if key != "session_id"}
    yield RawChat(
        turns,
        agent.get("tool_definitions"),
        labels | {"group": session},
        agent.get("name") or "",
        [str(session)] if session else [],
    )
    for inner in row.get("subagent_trajectories") or ():
        yield from read(inner | {"session_id": session})


def _turns(step: Json) -> Iterator[Json]:
    calls = [
        {"id": one["tool_call_id"], "name": one["function_name"], "arguments": one.get("arguments")}
        for one in step.get("tool_calls") or ()
    ]
    results = (step.get("observation") or {}).get("results") or []
    is_unparsed = results and not calls  # its harness found no call in it, and said so
    yield {
        "role": "assistant" if step["source"] == "agent" else step["source"],
        "content": step.get("message"),
        "reasoning": step.get("reasoning_content"),
        "tool_calls": calls,
        "weight": int(not (is_unparsed or step.get("is_copied_context"))),
    }
    if not calls:
        yield from ({"role": "user", "content": one.get("content")} for one in results)
    elif len(results) == 1 and not results[0].get("source_call_id"):
        yield from shared_result([call["id"] for call in calls], results[0].get("content"))
    else:
        yield from (result_turn(one.get("source_call_id"), one.get("content")) for one in results)

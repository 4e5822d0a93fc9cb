"""The results files of tau2-bench: simulated conversations, under one policy."""

from collections.abc import Iterator

from reactune.providers.raw_chat import Json, RawChat, result_turn, system_turns

NAME = "tau2-bench"


def fits(row: Json) -> bool:
    return isinstance(row.get("simulations"), list)


def read(row: Json) -> Iterator[RawChat]:
    world = (row.get("info") or {}).get("environment_info") or {}
    for simulation in row["simulations"]:
        turns = [*system_turns(simulation.get("policy") or world.get("policy")), *_turns(simulation["messages"] or [])]
        record = simulation | {"reward": (simulation.get("reward_info") or {}).get("reward")}
        yield RawChat(turns, record=record, ids=[str(simulation["id"])] if "id" in simulation else [])


def _turns(messages: list[Json]) -> Iterator[Json]:
    """The user may have tools too, of whose use the agent sees nothing."""
    for message in messages:
        if message["role"] != "tool":
            if not (message["role"] == "user" and message.get("tool_calls")):
                yield message
        elif message.get("requestor") != "user":
            yield result_turn(message.get("id"), message.get("content"), is_error=message.get("error") is True)

"""What `/health` says. Its status is always 200, as a server that can say so can pass requests on."""

from reactune.providers.raw_chat import Json


def health(state: Json) -> Json:
    students = [state, *state.get("agents", {}).values()]
    is_degraded = state.get("store") == "down" or any(one.get("student") == "failed" for one in students)
    return {"status": "degraded" if is_degraded else "ok"} | state

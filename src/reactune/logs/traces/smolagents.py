"""smolagents: the steps of its memory, and the plain text in which it shows a model its earlier calls."""

import json
import re
from collections.abc import Iterator
from typing import Any

from reactune.core.text import from_json, from_python
from reactune.providers.raw_chat import Json, RawChat, call_turn, shared_result

NAME = "smolagents"
_TASK, _CALLS = "New task:\n", "Calling tools:\n"
_CODE = re.compile(r"<code>|```(?:py|python)\b")
_CODE_END = re.compile(r"</code>|\n```")
_RESULT = re.compile(r"(?:Call id: \S+\s)?(?:Observation:\s|(?=Error:))")
_ECHO = "Called Tool: "


def fits(row: Json) -> bool:
    return (
        "model_input_messages" in row
        or {"step_number", "observations"} <= set(row)
        or set(row) == {"task", "task_images"}
        or set(row) == {"task"}
    )


def read(row: Json) -> Iterator[RawChat]:
    """A step holds all that came before it, so one that plans or sets the task adds nothing."""
    if "step_number" not in row:
        return
    if not row.get("model_input_messages"):
        raise ValueError("the step lacks what the model was shown; save `memory.get_full_steps()`")
    calls = row.get("tool_calls") or []
    said = {"role": "assistant", "content": row.get("model_output"), "tool_calls": calls}
    seen = (
        [{"role": "user", "content": f"Observation:\n{row['observations']}"}]
        if calls and row.get("observations")
        else []
    )
    yield RawChat([*row["model_input_messages"], said, *seen])


def with_real_calls(turns: list[Any]) -> list[Any]:
    """The same turns, unless they are smolagents'."""
    opening = [turn for turn in turns[:3] if isinstance(turn, dict)]
    if not any(turn.get("role") == "user" and _text(turn).startswith(_TASK) for turn in opening):
        return turns
    mended: list[Json] = []
    for turn in turns:
        role, text, waiting = turn.get("role"), _text(turn), mended[-1].get("tool_calls") if mended else None
        if role in ("assistant", "tool-call"):
            before = mended.pop() if role == "tool-call" and mended[-1].get("role") == "assistant" else {}
            mended.append(_reply(f"{before.get('whole', '')}\n{text}".strip(), turn.get("tool_calls")))
        elif role in ("user", "tool-response") and (label := _RESULT.match(text)):
            if waiting:
                results = shared_result([call["id"] for call in waiting], text[label.end() :])
                mended += [result | {"is_error": "Observation:" not in label[0]} for result in results]
            elif not mended[-1].get("is_final"):
                mended.append({"role": "user", "content": text})
        else:
            mended.append(turn | {"content": text.removeprefix(_TASK)} if text.startswith(_TASK) else turn)
    return mended


def _text(turn: Json) -> str:
    content = turn.get("content")
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if isinstance(part, dict))
    return str(content or "")


def _reply(whole: str, calls: Any) -> Json:
    text, _, listed = whole.partition(_CALLS)
    calls = calls or (found if isinstance(found := from_python(listed), list) else [])
    calls = [{"id": one.get("id"), **one.get("function", one)} for one in calls]
    thought, *code = _CODE.split(text.partition(_ECHO)[0], 1)
    thought = thought.strip().removeprefix("Thought:").removesuffix("Code:").strip()
    if code and {call["name"] for call in calls} <= {"python_interpreter"}:
        source = _CODE_END.split(code[0], 1)[0].strip()
        calls = call_turn(None, "python_interpreter", {"code": source})["tool_calls"]
        literal = source.removeprefix("final_answer")
        if literal != source and (answer := from_python(literal)) != literal:
            calls = [{"name": "final_answer", "arguments": {"answer": answer}}]
    if [call["name"] for call in calls] == ["final_answer"]:
        given = from_json(value) if isinstance(value := calls[0]["arguments"], str) else value
        answer = given.get("answer", given) if isinstance(given, dict) else given
        content = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
        return {"role": "assistant", "content": content, "thought": thought, "whole": whole, "is_final": True}
    return {"role": "assistant", "content": thought if calls else text, "tool_calls": calls, "whole": whole}

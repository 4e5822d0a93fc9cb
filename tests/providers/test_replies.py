"""What providers and their clients send, read alike by `collect`, `import` and `record`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.logs.files import read_log
from reactune.logs.logged import Logged, Unread
from reactune.logs.recorded import Recorded
from reactune.providers.replies import events_of
from reactune.server.proxy.requests import NotItsJob, allows, read_reply, read_request
from reactune.tools.schemas import fits_its_schema
from tests.logs.test_traces import (
    ANSWER,
    ARGUMENTS,
    ASKED,
    BLOCKS,
    CALL_ITEM,
    CHAT,
    FUNCTION,
    RESULT_ITEM,
    SAID_ITEM,
    SEEN,
    SPELT,
    STEPS,
    SYSTEM,
    anthropic_stream,
    chunk,
    completed,
    gist,
    places,
    read,
    sse,
)
from tests.support import completion, read_lines, tool_call, write_lines

WHY = "They ask Zoe's price."


def as_logged(exchanges):
    return [{"request": request, "response": response} for request, response in exchanges]


def as_recorded(exchanges, redact=str):
    read = ((request, events_of(one if isinstance(one, str) else json.dumps(one))) for request, one in exchanges)
    return [Recorded.of(str(n), *one, None).hidden(redact).model_dump() for n, one in enumerate(read)]


both_ways = pytest.mark.parametrize("written", [as_logged, as_recorded])


def text(said):
    return [{"type": "text", "text": said}]


def interaction(step, *deltas, status="completed"):
    return sse(
        {"event_type": "interaction.created", "interaction": {"id": "i2", "status": "in_progress"}},
        {"event_type": "step.start", "index": 0, "step": step},
        *({"event_type": "step.delta", "index": 0, "delta": delta} for delta in deltas),
        {"event_type": "step.stop", "index": 0},
        {"event_type": "interaction.completed", "interaction": {"id": "i2", "status": status}},
    )


THOUGHT_STEP = {"type": "thought", "signature": "c2ln", "summary": text(WHY)}
OUTPUT_STEP = {"type": "model_output", "content": text(ANSWER)}
REASONED = {
    "reasoning_content": completion(ANSWER, reasoning_content=WHY)[1],
    "streamed reasoning": sse(chunk(reasoning=WHY[:4]), chunk(reasoning=WHY[4:]), chunk("stop", content=ANSWER)),
    "streamed details": sse(
        chunk(reasoning_details=[{"type": "reasoning.text", "text": WHY}]), chunk("stop", content=ANSWER)
    ),
    "streamed parts": sse(
        chunk(content=[{"type": "thinking", "thinking": text(WHY)}]),
        chunk(content=text(ANSWER[:3])),
        chunk("stop", content=ANSWER[3:]),
    ),
    "Responses": completed("r", {"type": "reasoning", "summary": [{"type": "summary_text", "text": WHY}]}, SAID_ITEM),
    "Anthropic": {
        "type": "message",
        "stop_reason": "end_turn",
        "content": [{"type": "thinking", "thinking": WHY}, *text(ANSWER)],
    },
    "Gemini": {
        "candidates": [
            {"content": {"parts": [{"text": WHY, "thought": True}, {"text": ANSWER}]}, "finishReason": "STOP"}
        ]
    },
    "Interactions": {"status": "completed", "steps": [THOUGHT_STEP, OUTPUT_STEP]},
}


@both_ways
@pytest.mark.parametrize("name", REASONED)
def test_reasoning_is_stored_as_reasoning(tmp_path, written, name):
    [logged] = read(tmp_path, written([({"messages": CHAT[:4]}, REASONED[name])])).conversations
    last = logged.steps[-1]
    assert (last.thought, last.reasoning, last.input, last.trained) == ("", WHY, ANSWER, True)


def test_recorded_reasoning_is_redacted():
    rows = as_recorded([({"messages": CHAT[:4]}, REASONED["Anthropic"])], lambda said: said.replace("Zoe", "[name]"))
    assert rows[0]["request"]["input"][-1]["reasoning"] == "They ask [name]'s price."


def trained_turns(tmp_path, rows):
    log = write_lines(tmp_path / "log.jsonl", [row | {"reward": 1, "split": "train"} for row in rows])
    reactune.import_log(log, out=tmp_path / "run", quiet=True)
    reactune.filter(tmp_path / "run", quiet=True)
    chats = read_lines(reactune.export(tmp_path / "run", "messages"))
    turns = [turn for chat in chats for turn in chat["messages"] if turn["role"] == "assistant"]
    return [turn["content"] for turn in turns if turn.get("weight") != 0]


def test_a_stream_that_ends_in_an_error_is_not_trained_and_its_retry_is(tmp_path):
    failed = sse(chunk(content="It is about"), chunk("error", content="") | {"error": {"code": 502}})
    replies = failed, REASONED["streamed reasoning"]
    trained = trained_turns(tmp_path, as_logged(({"messages": CHAT[:4]}, one) for one in replies))
    assert [turn for turn in trained if "quote" not in turn] == [f"Action: finish[{ANSWER}]"]


@both_ways
@pytest.mark.parametrize(
    "response",
    [
        completion(ANSWER, "error")[1],
        sse(chunk(content=ANSWER), chunk("error")),
        sse(chunk("stop", content=ANSWER), chunk() | {"error": {"code": 502}}),
        sse(chunk("abort", content=ANSWER)),
        sse(chunk("stop", content=ANSWER, refusal="No.")),
        anthropic_stream(*text(ANSWER), ending=None),
        completed("r", SAID_ITEM) | {"status": "failed"},
        interaction(OUTPUT_STEP, status="incomplete"),
    ],
)
def test_a_reply_that_failed_has_the_weight_0(tmp_path, written, response):
    [logged] = read(tmp_path, written([({"messages": CHAT[:4]}, response)])).conversations
    assert [step.trained for step in logged.steps] == [True, False]


@given(
    st.lists(st.dictionaries(st.sampled_from("ab"), st.text('{}"x', max_size=3), min_size=1), min_size=1, max_size=3),
    st.sampled_from([lambda n: {"index": n}, lambda n: {"index": 0}, lambda n: {}]),
    st.sampled_from([lambda n: {"id": f"c{n}"}, lambda n: {"id": "same"}, lambda n: {"id": ""}, lambda n: {}]),
    st.integers(1, 30),
    st.booleans(),
)
def test_streamed_calls_stay_apart_however_they_are_numbered(calls, index, call_id, width, repeats):
    pieces = []
    for number, spelt in enumerate(map(json.dumps, calls)):
        for start in range(0, len(spelt), width):
            head, name = (call_id(number), {"name": "quote"}) if repeats or not start else ({}, {})
            pieces.append(index(number) | head | {"function": name | {"arguments": spelt[start : start + width]}})
    steps = reply_steps(sse(*(chunk(tool_calls=[piece]) for piece in pieces), chunk("tool_calls")))
    assert [(step.tool, step.input) for step in steps] == [("quote", one) for one in calls]


@both_ways
def test_two_calls_under_one_index_make_one_conversation(tmp_path, written):
    calls = [tool_call("quote", item, item=item) for item in ("tea", "jam")]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": SEEN} for call in calls]
    first = sse(*(chunk(tool_calls=[call | {"index": 0}]) for call in calls), chunk("tool_calls"))
    later = [*CHAT[:2], {"role": "assistant", "tool_calls": calls}, *results]
    exchanges = [({"messages": CHAT[:2]}, first), ({"messages": later}, sse(chunk("stop", content=ANSWER)))]
    logs = read(tmp_path, written(exchanges))
    inputs = [[step.input for step in one.steps] for one in logs.conversations]
    assert (inputs, logs.unread) == ([[{"item": "tea"}, {"item": "jam"}, ANSWER]], [])


def named(*ids):
    return [{"type": "item_reference", "id": name} for name in ids]


CALLED = completed("r1", {"type": "reasoning", "id": "rs_1", "summary": []}, CALL_ITEM | {"id": "fc_1"})
REFERRING = [
    ({"input": CHAT[:2]}, CALLED),
    ({"input": [*CHAT[:2], *named("rs_1", "fc_1"), RESULT_ITEM]}, completed("r2", SAID_ITEM | {"id": "msg_2"})),
    (
        {"input": [*CHAT[:2], *named("rs_1"), CALL_ITEM, RESULT_ITEM, {"id": "msg_2"}, CHAT[1]]},
        completed("r3", SAID_ITEM),
    ),
]


@both_ways
def test_a_reference_stands_for_the_item_of_an_earlier_response(tmp_path, written):
    logs = read(tmp_path, written(REFERRING))
    steps = [STEPS[0], ("finish", ANSWER, ASKED), STEPS[1]]
    assert (list(map(gist, logs.conversations)), logs.unread) == ([(SYSTEM, ASKED, steps)], [])


@both_ways
def test_a_reference_to_an_unknown_reply_ends_what_is_kept(tmp_path, written):
    logs = read(tmp_path, written(REFERRING[2:]))
    assert [gist(one)[2] for one in logs.conversations] == [STEPS[:1]]
    assert "item_reference" in logs.unread[0].cause


CALL_STEP = {"type": "function_call", "id": "c", "name": "quote", "arguments": ARGUMENTS}
RESULT_STEP = {"type": "function_result", "call_id": "c", "name": "quote", "result": text(SEEN)}
TOLD = {"system_instruction": SYSTEM, "tools": [{"type": "function", **FUNCTION}]}
INTERACTIONS = {
    "stored": [
        (TOLD | {"input": ASKED}, {"id": "i1", "status": "requires_action", "steps": [THOUGHT_STEP, CALL_STEP]}),
        (
            TOLD | {"input": [RESULT_STEP], "previous_interaction_id": "i1"},
            interaction({"type": "model_output"}, *text(ANSWER[:3]), *text(ANSWER[3:])),
        ),
    ],
    "sent whole": [
        (
            TOLD | {"input": text(ASKED)},
            interaction(
                CALL_STEP | {"arguments": {}},
                *({"type": "arguments_delta", "arguments": piece} for piece in (SPELT[:4], SPELT[4:])),
                status="requires_action",
            ),
        ),
        (
            TOLD | {"input": [{"type": "user_input", "content": text(ASKED)}, THOUGHT_STEP, CALL_STEP, RESULT_STEP]},
            {"id": "i3", "status": "completed", "steps": [{"type": "thought", "signature": "c2ln"}, OUTPUT_STEP]},
        ),
    ],
}


@both_ways
@pytest.mark.parametrize("name", INTERACTIONS)
def test_geminis_interactions_make_one_conversation(tmp_path, written, name):
    logs = read(tmp_path, written(INTERACTIONS[name]))
    assert (list(map(gist, logs.conversations)), logs.unread) == ([(SYSTEM, ASKED, STEPS)], [])
    [logged] = logs.conversations
    assert (logged.steps[0].reasoning, logged.tools[0]["function"]["name"]) == (WHY, "quote")
    assert all(step.trained for step in logged.steps)


@given(
    st.sampled_from([REFERRING, *INTERACTIONS.values()]),
    st.integers(0),
    st.sampled_from([None, 1, "", "x", [], [1], {}, {"a": [{}]}]),
)
def test_an_exchange_with_any_value_spoilt_is_read_or_counted(tmp_path_factory, exchanges, place, odd):
    rows = json.loads(json.dumps(as_logged(exchanges)))
    holder, key = (found := list(places(rows)))[place % len(found)]
    holder[key] = odd
    for entry in read_log(write_lines(tmp_path_factory.getbasetemp() / "spoilt.jsonl", rows)):
        assert isinstance(entry, Unread) or (isinstance(entry, Logged) and entry.question and entry.steps)


def calling(**config):
    return {"toolConfig": {"functionCallingConfig": config}}


@pytest.mark.parametrize(
    ("options", "suits"),
    [
        ({"thinking": {"type": "adaptive", "display": "omitted"}}, True),
        ({"thinking": {"type": "enabled"}}, True),  # DeepSeek's, which takes a placeholder
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, False),
        ({"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}, True),
        ({"tool_choice": {"type": "any"}}, False),
        ({"tool_choice": "none"}, False),
        (calling(mode="VALIDATED"), True),
        ({"tool_config": {"function_calling_config": {"mode": "AUTO"}}}, True),
        (calling(mode="VALIDATED", allowedFunctionNames=["other"]), False),
        (calling(mode="ANY"), False),
    ],
)
def test_a_student_is_offered_each_request_that_it_can_honour(options, suits):
    assert is_its_job("/v1/messages", {"messages": BLOCKS} | options) == suits


def is_its_job(route, request):
    try:
        return bool(read_request(route, request))
    except NotItsJob:
        return False


def reply_steps(response):
    return read_reply(events_of(response)).steps


def test_a_student_makes_one_call_where_parallel_ones_are_off_and_takes_no_interaction():
    request = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    assert [allows(request, steps, 1) for steps in (1, 2)] == [True, False]
    taken = [is_its_job(route, {"input": ASKED}) for route in ("/v1/responses", "/v1beta/interactions")]
    assert taken == [True, False]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("route", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_a_students_call_keeps_the_formats_of_a_strict_tool(route, strict):
    schema = {"type": "object", "properties": {"day": {"type": "string", "format": "date"}}}
    tool, asked = {"name": "book", "strict": strict}, [{"role": "user", "content": ASKED}]
    request = {
        "/v1/chat/completions": {
            "messages": asked,
            "tools": [{"type": "function", "function": tool | {"parameters": schema}}],
        },
        "/v1/responses": {"input": asked, "tools": [tool | {"type": "function", "parameters": schema}]},
        "/v1/messages": {"messages": asked, "tools": [tool | {"input_schema": schema}]},
    }[route]
    task, _ = read_request(route, request)
    assert [fits_its_schema("book", {"day": day}, task.tools) for day in ("2026-05-01", "Friday")] == [True, not strict]


def test_a_choice_whose_index_was_saved_as_text_is_read():
    choice = {"index": "0", "message": {"role": "assistant", "content": "Here."}, "finish_reason": "stop"}
    assert [step.input for step in reply_steps(json.dumps({"choices": [choice]}))] == ["Here."]

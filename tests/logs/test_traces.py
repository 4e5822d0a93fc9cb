"""One conversation as each provider and tracing tool logs it, and the real files of each."""

import copy
import json
import zipfile
from dataclasses import replace
from importlib import import_module

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.config.schema import ToolsConfig
from reactune.logs.files import log_files, read_log
from reactune.logs.logged import Logged, Unread
from reactune.stages.importing.reading import Logs
from tests.support import command, read_lines, tool_call, write_lines

SYSTEM, ASKED, SEEN, ANSWER, ARGUMENTS = "Sell tea.", "Price?", "6 euros", "It is 6.", {"item": "tea"}
STEPS = [("quote", ARGUMENTS, SEEN), ("finish", ANSWER, None)]
FUNCTION = {"name": "quote", "parameters": {"type": "object", "properties": {"item": {"type": "string"}}}}
SPELT = json.dumps(ARGUMENTS)

CHAT = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": ASKED},
    {"role": "assistant", "tool_calls": [tool_call("quote", "c", **ARGUMENTS)]},
    {"role": "tool", "tool_call_id": "c", "content": SEEN},
    {"role": "assistant", "content": ANSWER},
]
CALL_ITEM = {"type": "function_call", "call_id": "c", "name": "quote", "arguments": SPELT}
RESULT_ITEM = {"type": "function_call_output", "call_id": "c", "output": SEEN}
SAID_ITEM = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]}
BLOCKS = [
    {"role": "user", "content": ASKED},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "quote", "input": ARGUMENTS}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": SEEN}]},
]
CONTENTS = [
    {"parts": [{"text": ASKED}]},
    {"role": "model", "parts": [{"functionCall": {"name": "quote", "args": ARGUMENTS}, "thoughtSignature": "x"}]},
    {"role": "user", "parts": [{"functionResponse": {"name": "quote", "response": SEEN}}]},
]
PARTS = [
    {"role": "user", "parts": [{"type": "text", "content": ASKED}]},
    {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "quote", "arguments": ARGUMENTS}]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": SEEN}]},
    {"role": "assistant", "parts": [{"type": "text", "content": ANSWER}]},
]


def sse(*events):
    return "".join(f"event: any\r\ndata: {json.dumps(event)}\r\n\r\n" for event in events) + "data: [DONE]\n\n"


def chunk(ending=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": ending}]}


def completed(name, *items):
    return {"id": name, "object": "response", "status": "completed", "output": list(items)}


def anthropic_stream(block, *deltas, ending):
    return [
        {"type": "message_start", "message": {"id": "m", "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "message_delta", "delta": {"stop_reason": ending}},
    ]


def span(name, parent=None, trace="t", **attributes):
    ids = {"context": {"trace_id": trace, "span_id": name}, "parent_id": parent}
    return ids | {"start_time": name, "attributes": {key.replace("__", "."): one for key, one in attributes.items()}}


def model_span(name, parent, turns, **more):
    return span(
        name,
        parent,
        gen_ai__input__messages=json.dumps(turns[:-1]),
        gen_ai__output__messages=json.dumps(turns[-1:]),
        **more,
    )


def flat(prefix, turns):
    keys = {"role": "role", "content": "content", "tool_call_id": "tool_call_id"}
    fields = {f"{prefix}.{n}.message.{key}": turn[key] for n, turn in enumerate(turns) for key in keys if key in turn}
    for n, turn in enumerate(turns):
        for call in turn.get("tool_calls", ()):
            at = f"{prefix}.{n}.message.tool_calls.0.tool_call"
            fields |= {f"{at}.id": "c"} | {f"{at}.function.{key}": value for key, value in call["function"].items()}
    return fields


CONVERSE = [
    {"role": "user", "content": [{"text": ASKED}, {"cachePoint": {"type": "default"}}]},
    {"role": "assistant", "content": [{"toolUse": {"toolUseId": "c", "name": "quote", "input": ARGUMENTS}}]},
    {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"text": SEEN}]}}]},
    {"role": "assistant", "content": [{"text": ANSWER}]},
]
AI_SDK = [
    {
        "role": "assistant",
        "content": [{"type": "tool-call", "toolCallId": "c", "toolName": "quote", "input": ARGUMENTS}],
    },
    {
        "role": "tool",
        "content": [{"type": "tool-result", "toolCallId": "c", "output": {"type": "text", "value": SEEN}}],
    },
    {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
]
EVENTS = [
    ("gen_ai.system.message", {"content": SYSTEM}),
    ("gen_ai.user.message", {"content": ASKED}),
    ("gen_ai.assistant.message", {"tool_calls": CHAT[2]["tool_calls"]}),
    ("gen_ai.tool.message", {"id": "c", "content": SEEN}),
    ("gen_ai.choice", {"index": 0, "finish_reason": "stop", "message": {"content": ANSWER}}),
]
DETAILS = {
    "gen_ai.system_instructions": [{"type": "text", "content": SYSTEM}],
    "gen_ai.input.messages": PARTS[:3],
    "gen_ai.output.messages": PARTS[3:],
}
ACTIONS = [
    {"source": "agent", "action": "system", "args": {"content": SYSTEM, "tools": [FUNCTION]}},
    {"source": "user", "action": "message", "args": {"content": ASKED}},
    {"source": "user", "action": "recall", "args": {"query": ASKED}},
    {"source": "environment", "observation": "recall", "cause": 2, "content": "Added context."},
    {
        "source": "agent",
        "action": "call_tool_mcp",
        "args": {"name": "quote", "arguments": ARGUMENTS},
        "tool_call_metadata": {"tool_call_id": "c", "model_response": {"choices": [{"message": CHAT[2]}]}},
    },
    {"source": "agent", "observation": "mcp", "cause": 4, "content": SEEN, "success": False},
    {"source": "agent", "action": "finish", "args": {"final_thought": ANSWER}},
]


def typed(value):
    """As OTLP's JSON writes any value."""
    if isinstance(value, dict):
        return {"kvlistValue": {"values": [{"key": key, "value": typed(one)} for key, one in value.items()]}}
    if isinstance(value, list):
        return {"arrayValue": {"values": list(map(typed, value))}}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


def log_records(*records):
    return {
        "resourceLogs": [{"scopeLogs": [{"logRecords": [{"traceId": "t", "spanId": "1"} | one for one in records]}]}]
    }


def session_line(name, parent, turn, **more):
    return {"type": turn["role"], "sessionId": "s", "uuid": name, "parentUuid": parent, "message": turn, **more}


INSPECT_SAMPLE = {
    "id": 7,
    "scores": {"match": {"value": "C"}},
    "attachments": {"a1": SEEN},
    "messages": [
        *CHAT[:2],
        {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "function": "quote", "arguments": ARGUMENTS}]},
        CHAT[3] | {"content": "attachment://a1"},
        CHAT[4],
    ],
}
LOGS = {
    "chat, streamed": [
        {
            "request": {"messages": CHAT[:2]},
            "response": sse(
                chunk(tool_calls=[{"index": 0, "id": "c", "function": {"name": "quote", "arguments": SPELT[:5]}}]),
                chunk("tool_calls", tool_calls=[{"index": 0, "function": {"arguments": SPELT[5:]}}]),
            ),
        },
        {
            "request": json.dumps({"messages": CHAT[:4]}),
            "response": [chunk(content="It "), chunk("stop", content="is 6.")],
        },
    ],
    "Responses, stored by the provider": [
        {"request": {"instructions": SYSTEM, "input": ASKED}, "response": completed("r1", CALL_ITEM)},
        {
            "request": {"instructions": SYSTEM, "input": [RESULT_ITEM], "previous_response_id": "r1"},
            "response": sse({"type": "response.completed", "response": completed("r2", SAID_ITEM)}),
        },
    ],
    "Anthropic, streamed": [
        {
            "request": {"system": [{"type": "text", "text": SYSTEM}], "messages": BLOCKS[:1]},
            "response": sse(
                *anthropic_stream(
                    BLOCKS[1]["content"][0] | {"input": {}},
                    {"partial_json": SPELT[:5]},
                    {"partial_json": SPELT[5:]},
                    ending="tool_use",
                )
            ),
        },
        {
            "request": {"system": SYSTEM, "messages": BLOCKS},
            "response": anthropic_stream(
                {"type": "text", "text": ""}, {"text": "It "}, {"text": "is 6."}, ending="end_turn"
            ),
        },
    ],
    "Gemini, streamed": [
        {
            "request": {"systemInstruction": {"parts": [{"text": SYSTEM}]}, "contents": CONTENTS},
            "response": [
                {"candidates": [{"content": {"parts": [{"text": "Hm.", "thought": True}, {"text": "It "}]}}]},
                {"candidates": [{"content": {"parts": [{"text": "is 6."}]}, "finishReason": "STOP"}]},
            ],
        }
    ],
    "a row for each item": [*CHAT[:2], CALL_ITEM, RESULT_ITEM, SAID_ITEM],
    "pydantic-ai": [
        {"kind": "request", "instructions": SYSTEM, "parts": [{"part_kind": "user-prompt", "content": ASKED}]},
        {"kind": "response", "parts": [{"part_kind": "tool-call", "tool_name": "quote", "args": ARGUMENTS}]},
        {
            "kind": "request",
            "instructions": SYSTEM,
            "parts": [{"part_kind": "tool-return", "tool_name": "quote", "content": SEEN}],
        },
        {"kind": "response", "parts": [{"part_kind": "text", "content": ANSWER}]},
    ],
    "OpenTelemetry, with only what is new in a request": [
        model_span("3", "1", PARTS[2:]),
        model_span("2", "1", PARTS[:2]),
        span("1", gen_ai__operation__name="invoke_agent", gen_ai__system_instructions=SYSTEM),
    ],
    "OpenInference": [
        span(
            "1",
            openinference__span__kind="LLM",
            **flat("llm.input_messages", CHAT[:4]),
            **flat("llm.output_messages", CHAT[4:]),
        )
    ],
    "Phoenix": [
        span("1", **flat("llm.input_messages", CHAT[:4]), **flat("llm.output_messages", CHAT[4:]))
        | {"span_kind": "LLM"}
    ],
    "Phoenix, as a table": [
        {
            "context.trace_id": "t",
            "context.span_id": "1",
            "span_kind": "LLM",
            "attributes.tool.name": None,
            "attributes.llm.input_messages": [
                {"message": turn | {"tool_calls": [{"tool_call": one} for one in turn.get("tool_calls", ())]}}
                for turn in CHAT[:4]
            ],
            "attributes.llm.output_messages": [{"message.role": "assistant", "message.content": ANSWER}],
        }
    ],
    "span events": [
        span("1", gen_ai__operation__name="chat")
        | {
            "events": [
                {"name": name, "attributes": {"gen_ai.event.content": json.dumps(body)}} for name, body in EVENTS
            ]
        }
    ],
    "span events with blocks, also on the span around": [
        span(name, parent, gen_ai__operation__name=operation)
        | {
            "events": [
                {"name": "gen_ai.system.message", "attributes": {"content": SYSTEM}},
                *(
                    {"name": f"gen_ai.{role}.message", "attributes": {"content": json.dumps(turn["content"][:1])}}
                    for role, turn in zip(("user", "assistant", "tool"), CONVERSE, strict=False)
                ),
                {"name": "gen_ai.choice", "attributes": {"message": json.dumps(CONVERSE[3]["content"])}},
            ]
        }
        for name, parent, operation in [("1", None, "execute_event_loop_cycle"), ("2", "1", "chat")]
    ],
    "a span's event with the details": [
        span("1") | {"events": [{"name": "gen_ai.client.inference.operation.details", "attributes": DETAILS}]}
    ],
    "log records beside their span": [
        span("1", gen_ai__operation__name="chat"),
        log_records(*({"eventName": name, "body": typed(body)} for name, body in EVENTS)),
    ],
    "log records, one to a row": [
        {"trace_id": "t", "span_id": "1", "attributes": {"event.name": name}, "body": body} for name, body in EVENTS
    ],
    "a log record with the details": [
        log_records(
            {
                "eventName": "gen_ai.client.inference.operation.details",
                "attributes": typed(DETAILS)["kvlistValue"]["values"],
            }
        )
    ],
    "Bedrock's invocation log": [
        {
            "input": {"inputBodyJson": {"system": [{"text": SYSTEM}], "messages": CONVERSE[:3]}},
            "output": {"outputBodyJson": {"output": {"message": CONVERSE[3]}, "stopReason": "end_turn"}},
        }
    ],
    "AI SDK": [{"input": {"system": SYSTEM, "prompt": ASKED}, "output": {"response": {"messages": AI_SDK}}}],
    "prompt and completion": [{"prompt": CHAT[:2], "completion": CHAT[2:]}],
    "tau2-bench, whose user has tools too": [
        {
            "info": {"environment_info": {"policy": SYSTEM}},
            "simulations": [
                {
                    "messages": [
                        {"role": "user", "tool_calls": [{"id": "u", "name": "look", "arguments": {}}]},
                        {"role": "tool", "id": "u", "content": "an empty tin", "requestor": "user"},
                        *CHAT[1:3],
                        {"role": "tool", "id": "c", "content": SEEN, "error": False},
                        CHAT[4],
                    ]
                }
            ],
        }
    ],
    "a session, in which the user went back": [
        {"type": "file-history-snapshot"},
        session_line("0", None, CHAT[0]),
        session_line("1", "0", {"role": "user", "content": "Prize?"}),
        session_line("2", "1", {"role": "assistant", "content": "There is none."}),
        session_line("3", "0", BLOCKS[0]),
        session_line("4", "3", BLOCKS[1]),
        session_line("5", "4", BLOCKS[2]),
        session_line("6", "5", {"role": "assistant", "content": "API Error: 529"}, isApiErrorMessage=True),
        session_line("7", "6", CHAT[4]),
    ],
    "actions and observations": ACTIONS,
    "actions and observations, in one record": [{"instruction": ASKED, "history": ACTIONS}],
    "Langfuse": [
        {
            "id": "1",
            "traceId": "t",
            "startTime": "1",
            "type": "GENERATION",
            "input": {"messages": CHAT[:4]},
            "output": ANSWER,
        }
    ],
    "LangSmith": [
        {
            "id": "1",
            "run_type": "chain",
            "child_runs": [
                {
                    "id": "2",
                    "run_type": "llm",
                    "inputs": {"messages": CHAT[:4]},
                    "outputs": {"choices": [{"message": CHAT[4]}]},
                }
            ],
        }
    ],
    "Agents SDK": [
        {
            "object": "trace.span",
            "id": "1",
            "trace_id": "t",
            "span_data": {"type": "generation", "input": CHAT[:4], "output": CHAT[4:]},
        }
    ],
    "smolagents": [
        {"task": ASKED},
        {
            "step_number": 2,
            "model_input_messages": [
                CHAT[0],
                {"role": "user", "content": f"New task:\n{ASKED}"},
                {
                    "role": "tool-call",
                    "content": f"Calling tools:\n{CHAT[2]['tool_calls']}",
                },
                {"role": "tool-response", "content": f"Observation:\n{SEEN}"},
            ],
            "tool_calls": [tool_call("final_answer", answer=ANSWER)],
            "observations": ANSWER,
        },
    ],
    "inspect_ai": [{"eval": {"task": "shop"}, "plan": {}, "samples": [INSPECT_SAMPLE]}],
    "ATIF": [
        {
            "schema_version": "ATIF-v1.6",
            "steps": [
                {"source": "system", "message": SYSTEM},
                {"source": "user", "message": ASKED},
                {
                    "source": "agent",
                    "tool_calls": [{"tool_call_id": "c", "function_name": "quote", "arguments": ARGUMENTS}],
                    "observation": {"results": [{"source_call_id": "c", "content": SEEN}]},
                },
                {"source": "agent", "message": ANSWER},
            ],
        }
    ],
}


def read(tmp_path, rows, **settings):
    logs = Logs.read([write_lines(tmp_path / "log.jsonl", rows)], ToolsConfig(**settings))
    return replace(logs, conversations=list(logs.conversations.values()))


def gist(logged):
    return logged.system, logged.question, [(step.tool, step.input, step.observation) for step in logged.steps]


@pytest.mark.parametrize("name", LOGS)
def test_each_format_gives_the_same_conversation(tmp_path, name):
    logs = read(tmp_path, LOGS[name])
    assert (list(map(gist, logs.conversations)), logs.unread) == ([(SYSTEM, ASKED, STEPS)], [])
    assert all(step.trained for step in logs.conversations[0].steps)


def with_result(turn):
    return [{"messages": [*CHAT[:3], turn, CHAT[4]]}]


@pytest.mark.parametrize(
    "rows",
    [
        with_result(CHAT[3] | {"status": "error"}),
        with_result(CHAT[3] | {"isError": True}),
        with_result({"type": "tool", "tool_call_id": "c", "content": SEEN, "status": "error"}),
        with_result({"role": "user", "content": [BLOCKS[2]["content"][0] | {"is_error": True}]}),
        with_result({"role": "user", "content": [{"toolResult": {"content": [{"text": SEEN}], "status": "error"}}]}),
        with_result(
            {"role": "tool", "content": [{"type": "tool-result", "output": {"type": "error-text", "value": SEEN}}]}
        ),
        with_result({"role": "tool", "content": [{"type": "tool-error", "error": SEEN}]}),
        [{"simulations": with_result({"role": "tool", "id": "c", "content": SEEN, "error": True})}],
        [*ACTIONS[:5], ACTIONS[5] | {"observation": "error"}, ACTIONS[6]],
        [
            model_span("2", None, PARTS),
            span("1", gen_ai__operation__name="execute_tool", gen_ai__tool__call__id="c") | {"status": {"code": 2}},
        ],
        [
            *LOGS["Langfuse"],
            {"id": "0", "traceId": "t", "startTime": "0", "type": "TOOL", "level": "ERROR", "output": SEEN},
        ],
    ],
)
def test_each_formats_own_error_flag_reaches_the_step(tmp_path, rows):
    [logged] = read(tmp_path, rows).conversations
    assert [(step.observation, step.fault) for step in logged.steps] == [(SEEN, "tool_error"), (None, None)]


def test_one_commands_success_is_not_the_outcome_of_its_events(tmp_path):
    assert read(tmp_path, ACTIONS).conversations[0].labels.score is None


def test_the_observations_of_one_session_are_one_group(tmp_path):
    [row] = LOGS["Langfuse"]
    rows = [row | {"traceId": name, "output": name, "sessionId": "s"} for name in "ab"]
    assert [one.labels.group for one in read(tmp_path, rows).conversations] == ["s", "s"]


def test_an_inspect_log_may_be_packed_with_zstd(tmp_path):
    zstd_zip = zipfile if hasattr(zipfile, "ZIP_ZSTANDARD") else import_module("backports.zstd.zipfile")
    with zstd_zip.ZipFile(tmp_path / "log.eval", "w", zstd_zip.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", json.dumps({"eval": {"task": "shop"}}))
        archive.writestr("samples/7_epoch_1.json", json.dumps(INSPECT_SAMPLE))
    assert list(map(gist, read_log(tmp_path / "log.eval"))) == [(SYSTEM, ASKED, STEPS)]


def places(value):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield value, key
        yield from places(child)


@given(st.sampled_from(list(LOGS)), st.integers(0), st.sampled_from([None, 1, True, "", "x", [], [1], {}, {"a": [{}]}]))
def test_a_log_with_any_value_spoilt_is_read_or_counted(tmp_path_factory, name, place, odd):
    rows = copy.deepcopy(json.loads(json.dumps(LOGS[name])))
    holder, key = (found := list(places(rows)))[place % len(found)]
    holder[key] = odd
    for entry in read_log(write_lines(tmp_path_factory.getbasetemp() / "spoilt.jsonl", rows)):
        assert isinstance(entry, Unread) or (isinstance(entry, Logged) and entry.question and entry.steps)


@pytest.mark.parametrize(
    "response",
    [
        {"choices": [{"message": CHAT[4], "finish_reason": "length"}]},
        [chunk(content="It is")],
        anthropic_stream({"type": "text", "text": "It is"}, ending="max_tokens"),
        completed("r", SAID_ITEM) | {"status": "incomplete"},
        {"candidates": [{"content": {"parts": [{"text": "It is"}]}, "finishReason": "SAFETY"}]},
    ],
)
def test_a_reply_that_was_cut_off_is_not_trained_on(tmp_path, response):
    [logged] = read(tmp_path, [{"request": {"messages": CHAT[:4]}, "response": response}]).conversations
    assert [step.trained for step in logged.steps] == [True, False]


def test_reasoning_that_was_not_sent_back_is_kept_and_splits_nothing(tmp_path):
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "I look."}]}
    rows = [
        {"request": {"input": CHAT[:2]}, "response": completed("r1", thought, CALL_ITEM)},
        {"request": {"input": [*CHAT[:2], CALL_ITEM, RESULT_ITEM]}, "response": completed("r2", SAID_ITEM)},
    ]
    [logged] = read(tmp_path, rows).conversations
    assert (logged.steps[0].thought, logged.steps[0].reasoning) == ("", "I look.")


def test_geminis_schema_becomes_json_schema(tmp_path):
    declared = {"name": "quote", "parameters": {"type": "OBJECT", "properties": {"item": {"type": "STRING"}}}}
    [logged] = read(tmp_path, [{"contents": CONTENTS, "tools": [{"functionDeclarations": [declared]}]}]).conversations
    assert logged.tools[0]["function"]["parameters"] == FUNCTION["parameters"]


def agents(trace):
    inner = [{"role": "user", "content": f"Stock of {trace}?"}, {"role": "assistant", "content": "Two tins."}]
    return [
        span("1", None, trace, gen_ai__operation__name="invoke_agent", gen_ai__agent__name="seller"),
        model_span("2", "1", [{"role": "user", "content": f"Price of {trace}?"}, *PARTS[1:]], trace=trace),
        span("3", "1", trace, gen_ai__operation__name="invoke_agent", gen_ai__agent__name="stock"),
        model_span("4", "3", inner, trace=trace),
    ]


def test_a_sub_agent_has_its_own_conversation_on_the_same_side_and_one_agent_can_be_chosen(tmp_path):
    both = read(tmp_path, agents("a")).conversations
    assert [(one.labels.agent, one.labels.group) for one in both] == [("seller", "a"), ("stock", "a")]
    assert [one.answer for one in read(tmp_path, agents("a"), agent="stock").conversations] == ["Two tins."]
    with pytest.raises(reactune.InputError, match="Did you mean 'seller'"):
        read(tmp_path, agents("a"), agent="seler")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("outcomes.csv", "Reviews\n\nTrace ID;Success\na;yes\nb;no\nz;no\n"),
        (
            "outcomes.jsonl",
            '{"id": 1, "trace_id": "a", "reward": 1}\n{"id": "b", "reward": 0}\n{"id": "z", "reward": 0}',
        ),
    ],
)
def test_outcomes_are_joined_by_id(tmp_path, capsys, name, text):
    (tmp_path / name).write_text(text)
    log = write_lines(tmp_path / "log.jsonl", [one for trace in "abc" for one in agents(trace)])
    settings = {"env": {"outcome_file": tmp_path / name, "agent": "seller"}}
    episodes = reactune.import_log(log, out=tmp_path / "run", settings=settings)
    assert [one.success for one in episodes] == [True, False, None]
    assert "1 outcome matched no conversation" in capsys.readouterr().out


@pytest.mark.slow
def test_a_folder_is_read_whole_and_a_file_that_holds_no_log_is_listed(tmp_path):
    (logs := tmp_path / "logs" / "may").mkdir(parents=True)
    write_lines(logs / "a.jsonl", LOGS["ATIF"])
    write_lines(logs / "reply.json", [completed("r", SAID_ITEM)])
    write_lines(logs / "quiet.jsonl", [span("1", gen_ai__operation__name="chat")])
    with zipfile.ZipFile(logs / "b.eval", "w") as archive:
        archive.writestr("header.json", json.dumps({"eval": {"task": "shop"}}))
        archive.writestr("samples/7_epoch_1.json", json.dumps(INSPECT_SAMPLE))
    (logs / "torn.eval").write_text("PK")
    for _ in range(2):  # the second time, the run is in the folder
        result = command("import", logs.parent, "--out", logs / "run")
        assert "logs: 2 conversations" in result.stdout, result.stderr
    assert "Read as ATIF (1), inspect_ai (1). They make 2 calls of 1 tool." in result.stdout
    causes = {row["file"]: row["cause"] for row in read_lines(logs / "run" / "unread.jsonl")}
    assert list(causes) == ["logs/may/quiet.jsonl", "logs/may/reply.json", "logs/may/torn.eval"]
    assert all(map(str.__contains__, causes.values(), ["no messages", "without its request", "cannot be unpacked"]))


def test_every_real_trace_gives_its_calls_and_results(real_data, tmp_path):
    files = [one for one in log_files(real_data / "traces") if one.suffix != ".txt"]
    replies = [one for one in files if one.name.endswith(("-response.json", "-streaming.json"))]
    assert (len(files), len(replies)) == (33, 8)
    for number, file in enumerate(files):
        if file in replies:
            with pytest.raises(reactune.InputError, match="without its request"):
                reactune.import_log(file, out=tmp_path / str(number), quiet=True)
            continue
        episodes = reactune.import_log(file, out=tmp_path / str(number), quiet=True)
        calls = [step for episode in episodes for step in episode.calls]
        assert bool(calls) == (file.suffix != ".eval"), file
        assert all(step.observation and not step.fault for step in calls), file
        assert not (tmp_path / str(number) / "unread.jsonl").exists(), file

"""Hosted teachers, as servers on loopback that hold a request to what each provider documents."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.responses import Response, ResponseInputParam
from pydantic import TypeAdapter

import reactune
from reactune.config.keys import request_headers
from reactune.config.loading import dump_config, load_config, parse_settings
from reactune.config.schema import TeacherConfig
from reactune.core.messages import Reply
from reactune.providers.apis import APIS, UNREADABLE
from tests.support import completion, read_lines, refusal, stored_text, tool_call, write_lines

SIGNATURE = "c2lnbmVk"
TASKS = [{"id": str(number), "question": f"q{number}", "answer": "1"} for number in range(20)]


@pytest.fixture
def native(collect, tmp_path):
    """Collects with tool calls, after an exemplar whose call no provider has signed."""
    steps = [{"tool": "echo", "input": "0", "observation": "0"}, {"tool": "finish", "input": "0"}]
    shown = write_lines(tmp_path / "shown.jsonl", [{"question": "Zero?", "steps": steps}])
    usual = {"agent.format": "native", "env.exemplars": shown, "env.eval_share": 0}
    return lambda **settings: collect(settings=usual | settings)


def test_gemini_gets_its_signatures_back(native, server, tmp_path):
    signed = tool_call("echo", "g1", text="1") | {"extra_content": {"google": {"thought_signature": SIGNATURE}}}

    def respond(request):
        if any("extra_content" not in turn["tool_calls"][0] for turn in request["messages"] if "tool_calls" in turn):
            return 400, [{"error": {"code": 400, "message": "Function call is missing a thought_signature in parts."}}]
        return completion("1") if request["messages"][-1]["role"] == "tool" else completion(None, tool_calls=[signed])

    server.respond = respond
    assert native()[0].success
    *_, called, result = server.requests[-1]["messages"]
    assert (called["tool_calls"], result["tool_call_id"]) == ([signed], "g1")
    assert SIGNATURE not in stored_text(tmp_path / "run")


def thinking(request):
    if request["messages"][-1]["role"] == "tool":
        return completion("1", reasoning_content="It said 1.")
    return completion("", reasoning_content="I should\necho.", tool_calls=[tool_call("echo", "d1", text="1")])


def test_deepseek_gets_its_reasoning_back_and_the_student_may_think_it(native, server, tmp_path):
    def respond(request):
        if any("reasoning_content" not in turn for turn in request["messages"] if "tool_calls" in turn):
            return refusal(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
        return thinking(request)

    def trained(**settings):
        [chat] = read_lines(reactune.export(tmp_path / "run", "messages", settings=settings))
        return [turn["content"] for turn in chat["messages"] if turn["role"] == "assistant"]

    server.respond = respond
    native()
    assert server.requests[-1]["messages"][-2]["reasoning_content"] == "I should\necho."
    reactune.filter(tmp_path / "run", quiet=True)
    assert trained() == ["", "1"]
    assert trained(train={"reasoning": True}) == ["I should echo.", "1"]
    assert (
        trained(train={"reasoning": True}, student={"format": "react"})[1] == "Thought: It said 1.\nAction: finish[1]"
    )


def test_a_server_that_will_not_have_its_reasoning_back_gets_none(native, server):
    server.respond = lambda request: (
        refusal(400, "'messages.6': property 'reasoning_content' is unsupported")
        if "reasoning_content" in str(request)
        else thinking(request)
    )
    assert native()[0].success


def test_a_tool_with_a_dot_in_its_name_is_called_where_dots_are_refused(collect, server):
    def respond(request):
        if not re.fullmatch(r"[\w-]+", name := request["tools"][0]["function"]["name"]):
            return refusal(400, "Invalid 'tools[0].function.name': string does not match pattern.")
        return completion("1") if len(request["messages"]) > 2 else completion(None, tool_calls=[tool_call(name)])

    server.respond = respond
    [episode] = collect("def a(): return 1\na.__name__ = 'shop.look'\nTOOLS = [a]", settings={"agent.format": "native"})
    assert (episode.steps[0].tool, episode.success) == ("shop.look", True)


def response(*output, **fields):
    details = {"input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}}
    usage = {
        "input_tokens": 9,
        "output_tokens": 50,
        "total_tokens": 59,
        "output_tokens_details": {"reasoning_tokens": 45},
    }
    body = {"id": "r", "object": "response", "created_at": 0, "model": "big", "usage": usage | details}
    body |= {"output": list(output), "parallel_tool_calls": True, "tool_choice": "auto", "tools": []} | fields
    Response.model_validate(body)
    return 200, body


def said(*parts):
    return {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": list(parts)}


def test_the_responses_api_gets_its_encrypted_reasoning_back(native, server, tmp_path):
    summary = [{"type": "summary_text", "text": "Echo it."}]
    reasoned = {"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": SIGNATURE}
    called = {"type": "function_call", "id": "fc", "call_id": "c1", "name": "echo", "arguments": '{"text": "1"}'}

    def respond(request):
        if "temperature" in request:
            return refusal(400, "Unsupported parameter: 'temperature'", param="temperature")
        if request["input"][-1].get("type") == "function_call_output":
            return response(said({"type": "output_text", "text": "1", "annotations": []}))
        return response(reasoned, called)

    server.route, server.respond = "/responses", respond
    [episode] = native(**{"teacher.api": "responses"})
    assert (episode.success, episode.steps[0].reasoning, episode.usage.completion_tokens) == (True, "Echo it.", 100)
    last = server.requests[-1]
    TypeAdapter(ResponseInputParam).validate_python(last["input"])
    assert last["input"][-3:] == [reasoned, called, {"type": "function_call_output", "call_id": "c1", "output": "1"}]
    assert (last["store"], last["include"], last["tools"][0]["name"]) == (
        False,
        ["reasoning.encrypted_content"],
        "echo",
    )
    assert SIGNATURE not in stored_text(tmp_path / "run")


def message(*blocks, stop_reason="end_turn"):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 7, "output_tokens": 5}
    return 200, {
        "type": "message",
        "role": "assistant",
        "content": list(blocks),
        "stop_reason": stop_reason,
        "usage": usage,
    }


def test_the_messages_api_gets_its_thinking_back_and_all_results_in_one_turn(native, server, monkeypatch):
    uses = [{"type": "tool_use", "id": f"t{text}", "name": "echo", "input": {"text": text}} for text in "12"]
    blocks = [{"type": "thinking", "thinking": "Twice.", "signature": SIGNATURE}, *uses]

    def respond(request):
        if request.get("temperature", 1) != 1:
            return refusal(400, "`temperature` may only be set to 1 when thinking is enabled.")
        is_result = request["messages"][-1]["content"][0]["type"] == "tool_result"
        return message({"type": "text", "text": "1"}) if is_result else message(*blocks, stop_reason="tool_use")

    monkeypatch.setenv("OTHER", "made-up-key")
    server.route, server.respond = "/messages", respond
    settings = {"api": "messages", "key_variable": "OTHER", "extra_body.thinking": {"type": "adaptive"}}
    [episode] = native(**{f"teacher.{name}": value for name, value in settings.items()})
    assert (episode.success, episode.steps[0].reasoning, episode.usage.prompt_tokens) == (True, "Twice.", 20)
    last, (_, headers) = server.requests[-1], server.envelopes[-1]
    assert [turn["role"] for turn in last["messages"]] == ["user", "assistant"] * 3 + ["user"]
    assert (last["messages"][-2]["content"], last["thinking"]) == (blocks, {"type": "adaptive"})
    assert [block["tool_use_id"] for block in last["messages"][-1]["content"]] == ["t1", "t2"]
    assert (last["system"], last["max_tokens"], list(last["tools"][0]["input_schema"]["properties"])) == (
        "Answer briefly.",
        512,
        ["text"],
    )
    assert (headers["x-api-key"], headers["anthropic-version"]) == ("made-up-key", "2023-06-01")


def test_anthropics_key_is_for_anthropics_host(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    for url, key in ("https://api.anthropic.com/v1", "made-up-key"), ("https://example.com/v1", None):
        assert request_headers(TeacherConfig(base_url=url, api="messages"), url).get("x-api-key") == key


def test_a_call_that_the_messages_api_cut_off_is_not_run():
    cut = {"type": "tool_use", "id": "t", "name": "refund", "input": {}}
    assert APIS["messages"].read_reply(message(cut, stop_reason="max_tokens")[1]).calls == ()


def test_content_in_typed_parts_is_read_without_its_thinking(collect, server):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Action: finish[2]"}]}
    server.script(completion([thought, {"type": "text", "text": "Action: finish[1]"}]))
    assert [(one.answer, one.steps[0].reasoning) for one in collect()] == [("1", "Action: finish[2]")]


@pytest.mark.parametrize(
    "hidden",
    [{"total_tokens": 2015}, {"completion_tokens_details": {"reasoning_tokens": 2000}}],
    ids=lambda one: next(iter(one)),
)
def test_a_budget_holds_against_hidden_tokens(collect, server, hidden):
    status, body = completion("Action: finish[1]")
    server.script((status, body | {"usage": body["usage"] | hidden}))
    for _ in range(2):
        with pytest.raises(reactune.ReactuneError, match="token_budget"):
            collect(tasks=TASKS, settings={"teacher.token_budget": 10_000})
    assert 6_000 < 2015 * len(server.requests) <= 10_000


def test_a_budget_holds_against_a_model_that_begins_to_reason_later(collect, server):
    status, body = completion("Action: finish[1]")
    server.script((status, body), (status, body | {"usage": body["usage"] | {"total_tokens": 3015}}))
    with pytest.raises(reactune.ReactuneError, match="token_budget"):
        collect(tasks=TASKS, settings={"teacher.token_budget": 10_000})
    assert 3_000 < 3015 * (len(server.requests) - 1) <= 10_000


def test_a_budget_allows_for_a_limit_that_extra_body_raises(collect, server):
    with pytest.raises(reactune.ReactuneError, match="token_budget"):
        collect(
            settings={
                "teacher": {
                    "model": "big",
                    "base_url": server.url,
                    "token_budget": 10_000,
                    "extra_body": {"max_tokens": 20_000},
                }
            }
        )
    assert not server.requests


def test_a_reply_that_was_cut_off_in_its_reasoning_is_paid_for_once(collect, server):
    server.script(completion(None, "length", reasoning="Hm."))
    with pytest.raises(reactune.ReactuneError, match="raise max_reply_tokens"):
        collect(settings={"teacher.retries": 5})
    assert len(server.requests) == 1


DECLINED = {
    "filtered text": ("chat", completion("Action: finish[1]", "content_filter")),
    "refusal": ("chat", completion(None, refusal="I can't.")),
    "moderation": ("chat", refusal(403, "Not allowed.", code=403, metadata={"flagged_input": "q0"})),
    "filtered prompt": ("chat", refusal(400, "Not allowed.", code="content_filter")),
    "blocked output": ("messages", refusal(400, "Output blocked by content filtering policy")),
    "limited access": ("responses", refusal(400, "We've limited access to this content for safety reasons.")),
    "responses": ("responses", response(said({"type": "refusal", "refusal": "I can't."}))),
    "messages": ("messages", message({"type": "text", "text": "Action: finish[1]"}, stop_reason="refusal")),
}


@pytest.mark.parametrize(("api", "declined"), DECLINED.values(), ids=DECLINED)
def test_a_refusal_is_a_failure_that_stops_nothing_and_is_paid_for_once(collect, server, tmp_path, api, declined):
    (tmp_path / "score.py").write_text("def score(episode, task, state): return True")
    settings = {
        "teacher.api": api,
        "teacher.retries": 5,
        "score": {"method": "function", "function": tmp_path / "score.py"},
    }
    server.route = APIS[api].ROUTE
    server.script(declined)
    for _ in range(2):
        episodes = collect(tasks=TASKS[:2], settings=settings)
    assert [(one.stop_reason, one.answer, one.success) for one in episodes] == [("refused", None, False)] * 2
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("body", "requests"),
    [
        ({"error": {"code": 502, "message": "It broke."}}, 2),
        ({"error": {"code": 402, "message": "It broke."}}, 1),
        ({"choices": [{"message": {"content": "Action: finish[1]"}, "error": {"message": "It broke."}}]}, 2),
    ],
)
def test_an_error_inside_a_200_is_read_as_one(collect, server, body, requests):
    server.script((200, body))
    with pytest.raises(reactune.ReactuneError, match="It broke"):
        collect(settings={"teacher.retries": 1})
    assert len(server.requests) == requests


@pytest.mark.parametrize(
    ("said", "advice"),
    [("Use /v1/responses for tools.", "--set teacher.api=responses"), ("Bad reasoning_effort.", "teacher.extra_body")],
)
def test_a_request_that_no_task_can_pass_stops_at_once_and_names_the_setting(collect, server, said, advice):
    server.script(refusal(400, said))
    with pytest.raises(reactune.InputError, match=advice):
        collect(settings={"teacher.extra_body": {"reasoning_effort": "most"}})


def test_extra_body_shapes_the_episodes(collect, server):
    collect(settings={"teacher.extra_body": {"reasoning_effort": "low"}})
    assert server.requests[0]["reasoning_effort"] == "low"
    with pytest.raises(reactune.InputError, match=r"teacher\.extra_body changed"):
        collect(settings={"teacher.extra_body": {"reasoning_effort": "high"}})


VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text("07.e-x"),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


@given(VALUES)
@pytest.mark.slow
def test_a_value_in_extra_body_keeps_its_type_in_a_flag_and_in_a_saved_config(tmp_path_factory, value):
    config = load_config(None, parse_settings([f"judge.extra_body.field={json.dumps(value)}"]))
    (path := tmp_path_factory.getbasetemp() / "extra.yaml").write_text(dump_config(config))
    assert repr(load_config(path, {}).judge.extra_body) == repr({"field": value})


KEYS = "choices message content output type text usage tool_calls function name input id call_id summary total_tokens"
BODIES = st.recursive(
    st.sampled_from([None, 1, "", "text", "message", "thinking", "reasoning", "tool_use", "function_call"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
)


@given(st.sampled_from(list(APIS.values())), BODIES)
def test_any_content_is_a_reply_or_is_unreadable(api, content):
    try:
        reply = api.read_reply({"choices": [{"message": {"content": content}}], "output": content, "content": content})
    except UNREADABLE:
        return
    assert (type(reply), type(reply.text), type(reply.reasoning)) == (Reply, str, str)

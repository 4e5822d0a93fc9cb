"""The HTTP API, through the official client. A scripted student drives the faults."""

import json
import re
import runpy
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.cascade.familiarity import Familiarity
from reactune.core.errors import InputError
from reactune.providers.openai_chat import ChatRequest
from reactune.server.api.protocol import offered_tools
from tests.servers import serving
from tests.support import COMMAND, ROOT, completion, in_steps, refusal, tool_call, wait_until

ECHO = in_steps("Thought: t\nAction: echo[{question}]", "Action: finish[{seen}]")
BODY = {"model": "any", "messages": [{"role": "user", "content": "q"}]}


def chat(url, question="q", *, before=(), after=(), key="none", **options):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=key) as client:
        messages = [*before, {"role": "user", "content": question}, *after]
        if not options.pop("streamed", False):
            return client.chat.completions.create(model="any", messages=messages, **options)
        with client.chat.completions.stream(model="any", messages=messages, **options) as stream:
            chunks = [event.chunk for event in stream if event.type == "chunk"]
            return stream.current_completion_snapshot, chunks


def post(url, body=BODY, **headers):
    return httpx2.post(f"{url}/v1/chat/completions", json=body, headers=headers, timeout=60)


@pytest.fixture
def url(shop, scripted, server):
    server.respond = ECHO
    with serving(shop, scripted) as address:
        yield address


def test_an_answer_comes_with_its_steps_and_follows_on_from_earlier_turns(url, server):
    earlier = [{"role": role, "content": role} for role in ("system", "user", "assistant")]
    reply = chat(url, [{"type": "text", "text": "Zoë"}], before=earlier)
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason, reply.usage.total_tokens) == (
        "Zoë",
        "stop",
        30,
    )
    assert (reply.reactune["answered"], [step["tool"] for step in reply.reactune["steps"]]) == (
        True,
        ["echo", "finish"],
    )
    system, *said = (turn["content"] for turn in server.requests[0]["messages"])
    assert (system.startswith("You sell tea."), said) == (
        True,
        ["Question: user", "Action: finish[assistant]", "Question: Zoë"],
    )
    assert [model.id for model in openai.OpenAI(base_url=f"{url}/v1", api_key="none").models.list()] == [
        "student-served"
    ]


def test_a_stream_sends_each_step_before_the_next_is_written(url, server):
    seen = threading.Event()
    server.respond = lambda request: (len(server.requests) == 1 or seen.wait(30)) and ECHO(request)
    stream = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions.create(**BODY, stream=True)
    assert "echo[q]" in [next(stream), next(stream)][1].choices[0].delta.reasoning_content
    seen.set()
    assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == "q"
    whole, chunks = chat(url, streamed=True, stream_options={"include_usage": True})
    assert (whole.choices[0].message.content, whole.usage.total_tokens, chunks[-2].reactune["answered"]) == (
        "q",
        30,
        True,
    )


def offered(name, **types):
    schema = {"type": "object", "properties": {key: {"type": kind} for key, kind in types.items()}}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


@pytest.mark.parametrize("streamed", [False, True])
def test_a_caller_with_tools_runs_them_itself(url, server, streamed):
    tools = [
        offered("refund", order="integer"),
        offered("quote", count="integer", item="string"),
        offered("echo", text="string"),
    ]
    server.respond = in_steps("Action: fly[]", "Thought: t\nAction: quote[tea, 3]")
    reply = chat(url, tools=tools, streamed=streamed)
    [choice] = (reply[0] if streamed else reply).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, json.loads(call.function.arguments)) == ("tool_calls", {"item": "tea", "count": 3})

    server.respond = in_steps("Action: finish[{seen}]")
    after = [choice.message.model_dump(), {"role": "tool", "tool_call_id": call.id, "content": "99"}]
    assert chat(url, tools=tools, after=after).choices[0].message.content == "99"
    system, _, called, _ = (turn["content"] for turn in server.requests[-1]["messages"])
    assert called == "Thought: t\nAction: quote[tea, 3]"
    assert "quote[item, count] echo[text] refund[order]" in system


@pytest.mark.parametrize(
    ("call", "label", "next_call", "answer"),
    [
        ("Action: echo[a]", "Observation", "Action: quote[tea, 3]", "Action: finish[b]"),
        (
            'Action: echo\nAction Input: {"text": "a"}',
            "Observation",
            'Action: quote\nAction Input: {"item": "tea", "count": 3}',
            "Final Answer: b",
        ),
        ("Request: echo: a\nPAUSE", "Result", "Request: quote: tea, 3\nPAUSE", "Answer: b"),
    ],
)
def test_a_client_that_calls_tools_in_text_gets_the_next_step_in_its_format(
    url, server, call, label, next_call, answer
):
    within = [{"role": "assistant", "content": f"Thought: t\n{call}\n{label}: b"}]
    apart = [{"role": "assistant", "content": f"Thought: t\n{call}"}, {"role": "user", "content": f"{label}: b"}]
    for after, written, expected in (within, "finish[b]", answer), (apart, "quote[tea, 3]", next_call):
        server.script(completion(f"Thought: u\nAction: {written}"))
        [choice] = chat(url, after=after, stop=["\nObservation:"]).choices
        assert (choice.message.content, choice.finish_reason) == (f"Thought: u\n{expected}", "stop")
        shown = [turn["content"] for turn in server.requests[-1]["messages"][1:]]
        assert shown == ["Question: q", "Thought: t\nAction: echo[a]", "Observation: b"]


def test_labels_that_name_none_of_the_students_tools_stay_words(url):
    before = [{"role": "user", "content": "Plan?"}, {"role": "assistant", "content": "Action: boil[water]"}]
    assert chat(url, "Observation: it is hot", before=before).choices[0].message.content == "Observation: it is hot"


def test_a_chat_fronts_own_tools_do_not_displace_the_runs(url):
    reply = chat(url, tools=[offered("search_notes", text="string")])
    assert (reply.choices[0].message.content, reply.reactune["steps"][0]["tool"]) == ("q", "echo")


def test_max_tokens_covers_every_step_and_stop_ends_only_the_answer(url, server):
    [choice] = chat(url, max_tokens=5).choices
    assert (choice.finish_reason, len(server.requests)) == ("length", 1)
    chat(url, max_completion_tokens=2)
    assert server.requests[-1]["max_tokens"] == 2
    reply = chat(url, "one; two", stop=[";"])
    assert (reply.choices[0].message.content, reply.reactune["steps"][0]["observation"]) == ("one", "one; two")


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "echo"}}])
def test_tool_choice_makes_a_student_that_would_answer_call(url, server, choice):
    server.script(completion("Action: finish[No.]"), completion("hello]"))
    [call] = chat(url, tools=[offered("echo", text="string")], tool_choice=choice).choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("echo", {"text": "hello"})


@pytest.mark.parametrize("tools", [None, [offered("echo")]])
def test_no_answer_is_a_field_to_fall_back_on(url, server, tools):
    server.script(completion("Hm."))
    reply = post(url, BODY | {"tools": tools}).json()
    assert (reply["reactune"]["answered"], reply["reactune"]["stop_reason"]) == (False, "max_steps")
    assert (reply["choices"][0]["message"]["content"], reply["choices"][0]["finish_reason"]) == ("", "length")


@pytest.mark.parametrize(("allow", "refunds"), [([], ""), (["refund"], "7\n")])
def test_an_effect_needs_the_allow_list_and_the_client_does_not_repeat_it(
    shop, trained_shop, scripted, server, allow, refunds
):
    (trained_shop / "refunds.txt").touch()
    server.respond = lambda request: (
        completion("Action: refund[7]") if len(request["messages"]) == 2 else refusal(500, "Down.")
    )
    with (
        serving(shop, scripted | {"serve.allow": allow}) as url,
        pytest.raises(openai.InternalServerError, match="Down"),
    ):
        chat(url)
    assert (trained_shop / "refunds.txt").read_text() == refunds


@pytest.mark.parametrize(
    ("question", "runs"),
    [
        ("### Task:\nWrite a title.\n### Chat History:\nUSER: Refund order 7.\nASSISTANT: Done.", False),
        ("Suggest tags for this.\n**Human:** Refund order 7.\n**AI:** Done.", False),
        ("User: Ann\nRefund order 7.", True),
    ],
)
def test_no_tool_runs_for_a_request_that_quotes_a_chat(shop, trained_shop, scripted, server, question, runs):
    (refunds := trained_shop / "refunds.txt").write_text("")
    server.respond = in_steps("Action: refund[7]", "Action: finish[A refund]")
    with serving(shop, scripted | {"serve.allow": ["refund"]}) as url:
        reply = chat(url, question)
    assert (reply.choices[0].message.content, bool(refunds.read_text())) == ("A refund", runs)
    refunds.write_text("")


def test_a_student_that_learnt_from_quoted_chats_knows_them():
    quoted = "Forwarded:\nUser: Refund order 7.\nAssistant: I cannot."
    assert [Familiarity([learnt]).knows(quoted) for learnt in (quoted, quoted.replace(":", ""))] == [True, False]


def test_a_fault_in_a_stream_is_an_error_to_the_client(url, server):
    server.script(refusal(500, "Down."))
    with pytest.raises(openai.APIError, match="Down"):
        chat(url, streamed=True)


@pytest.mark.parametrize(
    "change",
    [
        {"messages": []},
        {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
        {"messages": [*BODY["messages"], {"role": "assistant", "tool_calls": [tool_call("echo")]}]},
        {"n": 2},
        {"tool_choice": {"type": "function", "function": {"name": "unknown"}}},
        {"tools": [{"type": "function", "function": {"name": "a", "parameters": {"properties": 1}}}]},
    ],
)
def test_a_bad_request_gets_400_in_openais_shape(url, change):
    response = post(url, BODY | change)
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")


SCHEMA = st.recursive(
    st.sampled_from([None, 1, True, "string", "array", "#/$defs/a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "enum", "anyOf", "items", "$ref", "a"]), inner, max_size=3)
    ),
)


@given(SCHEMA, SCHEMA)
def test_any_schema_is_a_tool_or_is_refused(one, definition):
    function = {"name": "a", "parameters": {"properties": {"x": one}, "$defs": {"a": definition}}}
    try:
        [tool] = offered_tools(ChatRequest(**BODY, tools=[{"type": "function", "function": function}]), [])
        assert list(tool.bind("1")) == ["x"]
    except ValueError as error:
        assert re.match("x: |a tool's parameters", str(error))


def test_other_hosts_and_origins_are_refused(url, server):
    own = url.removeprefix("http://")
    refused = [
        {"host": "example.com"},
        {"host": "127.0.0.1.example.com"},
        {"origin": "http://example.com"},
        {"origin": "null"},
    ]
    assert {post(url, **headers).status_code for headers in refused} == {403}
    assert not server.requests
    assert {post(url, **headers).status_code for headers in ({"origin": f"http://{own}"}, {"host": "[::1]:1"})} == {200}


def test_any_other_address_needs_a_key(shop, scripted, monkeypatch):
    with pytest.raises(InputError, match="REACTUNE_API_KEY"):
        reactune.serve(shop, host="192.0.2.1", quiet=True)
    monkeypatch.setenv("REACTUNE_API_KEY", "made-up-key")
    with serving(shop, scripted, host="192.0.2.1") as url:
        assert post(url, host="shop.example", authorization="Bearer made-up-key").status_code == 200
        assert post(url, authorization="Bearer other").status_code == 401
        assert [httpx2.get(f"{url}/{path}").status_code for path in ("health", "v1/models", "api/episodes")] == [
            200,
            401,
            401,
        ]


def open_request(url, body, length=None):
    connection = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=30)
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n{body}".encode())
    return connection


def test_a_large_or_deep_body_is_refused_at_once(url):
    with open_request(url, "", 2**30) as connection:
        assert b" 413 " in connection.recv(100)
    assert httpx2.post(f"{url}/v1/chat/completions", content=iter([b" " * 2**19] * 3)).status_code == 413
    for depth in (600, 100_000):
        with open_request(url, f'{{"messages": {"[" * depth}{"]" * depth}}}') as connection:
            assert b" 400 " in connection.recv(100)


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_gives_429_and_a_client_that_leaves_stops_its_episode(shop, scripted, server, stream):
    release = threading.Event()
    server.respond = lambda request: (len(server.requests) > 1 or release.wait(60)) and ECHO(request)
    with serving(shop, scripted | {"serve": {"concurrency": 1, "queue": 0}}) as url:
        with open_request(url, json.dumps(BODY | {"stream": stream})):
            wait_until(lambda: server.requests)
            assert post(url).status_code == 429
        wait_until(lambda: post(url).is_success)
        release.set()
        assert post(url).is_success
    assert len(server.requests) == 5


@pytest.mark.slow
def test_a_real_student_gives_64_clients_their_own_answers_and_ends_cleanly(finished):
    arguments = [*COMMAND, "serve", finished[1], "--port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://[^/]+", process.stdout.readline())[0]
            with ThreadPoolExecutor(64) as clients:
                replies = list(clients.map(lambda number: chat(url, f"What is {number} plus 34?"), range(500, 564)))
            assert all(str(number) in str(one.reactune["steps"][0]["input"]) for number, one in enumerate(replies, 500))
            right = [one.choices[0].message.content == str(number + 34) for number, one in enumerate(replies, 500)]
            assert sum(right) >= 60

            last = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions.create(**BODY, stream=True)
            process.send_signal(signal.SIGTERM)
            assert list(last)[-1].choices[0].finish_reason
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()


def test_the_sample_client_prints_the_steps_and_the_answer(url, capsys):
    runpy.run_path(str(ROOT / "serve" / "client.py"))["ask"]("hello", f"{url}/v1")
    assert capsys.readouterr().out == "echo({'text': 'hello'}) -> hello\nhello\n"

"""An unchanged app and its provider, through every step: record, run, shadow, cascade, and training again."""

import asyncio
import gzip
import json
import pkgutil
import re
import shutil
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

import reactune
from reactune.config.keys import trust_provider
from reactune.config.loading import find_config, load_config
from reactune.providers.replies import events_of
from reactune.server.proxy.requests import read_reply
from tests.servers import free_port, health, listening, serving
from tests.support import (
    SMALL_MODEL,
    ChatServer,
    command,
    completion,
    rated,
    read_lines,
    refusal,
    stored_rows,
    stored_text,
    tool_call,
)

pytestmark = pytest.mark.slow

KEY, RULES = "sk-the-apps-own-key", "You sell tea."


def quote(tins: int) -> str:
    """The price of some tins."""
    return str(6 * tins)


def agents_app(url, questions):
    """Return each question's answer, and the id of its last response."""
    from agents import Agent, OpenAIProvider, RunConfig, Runner, function_tool
    from openai import AsyncOpenAI

    async def ask_all():
        agent = Agent(name="shop", instructions=RULES, tools=[function_tool(quote)], model="big")
        async with AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
            config = RunConfig(model_provider=OpenAIProvider(openai_client=client), tracing_disabled=True)
            return await asyncio.gather(*(Runner.run(agent, one, run_config=config) for one in questions))

    return [(one.final_output, one.last_response_id) for one in asyncio.run(ask_all())]


def langchain_app(url, questions):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(base_url=f"{url}/v1", api_key=KEY, model="big"), [quote], system_prompt=RULES)
    lasts = [one["messages"][-1] for one in agent.batch([{"messages": [("user", text)]} for text in questions])]
    return [(one.content, one.response_metadata["id"]) for one in lasts]


def provide(request):
    """A large model, behind either of OpenAI's APIs."""
    last, name = (request.get("messages") or request["input"])[-1], f"{id(request)}{next(_NUMBERS)}"
    tins = last.get("role") == "user" and re.search(r"(\d+) tins", str(last["content"]))
    text = "" if tins else "I only sell tea." if last.get("role") == "user" else last.get("output") or last["content"]
    calls = [tool_call("quote", f"call_{name}", tins=int(tins[1]))] if tins else []
    if "messages" in request:
        return 200, completion(text or None, "tool_calls" if calls else "stop", tool_calls=calls)[1] | {
            "id": f"chatcmpl-{name}"
        }
    said = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text, "annotations": []}],
    }
    items = [{"type": "function_call", "call_id": one["id"], **one["function"]} for one in calls] or [said]
    output = [item | {"id": f"item_{name}", "status": "completed"} for item in items]
    return 200, {"id": f"resp_{name}", "object": "response", "status": "completed", "output": output}


_NUMBERS = iter(range(10**9))


@pytest.fixture(scope="module")
def provider():
    with ChatServer() as server:
        server.route, server.respond = "", provide
        yield server


def asked(*counts):
    return [f"What do {tins} tins cost?" for tins in counts]


@pytest.mark.parametrize("app", [agents_app, langchain_app])
def test_an_app_changes_its_base_url_once(app, provider, tmp_path):
    def use(questions):
        """Return the answers, and how many requests the provider got."""
        provider.requests.clear()
        answers = app(url, questions)
        assert {one["authorization"] for one in provider.requests} <= {f"Bearer {KEY}"}
        return [answer for answer, _ in answers], len(provider.requests), [name for _, name in answers]

    run, port = tmp_path / "run", free_port()
    url, settings = (
        f"http://127.0.0.1:{port}",
        {
            "env": {"eval_share": 0.5, "read_only": ["quote"]},
            "cascade.control_share": 0,
            "student.model": SMALL_MODEL,
            "agent.max_reply_tokens": 24,
            "train": {"learning_rate": 1e-3, "batch_size": 1, "epochs": 1},
            "compare": {"margin": 0.3, "arms": ["cascade"]},
        },
    )
    with listening("record", "--base-url", provider.url, "--out", run, "--port", port):
        for name in use(asked(*range(11, 59)))[2]:
            httpx2.post(f"{url}/v1/feedback", json={"id": name, "success": True})
    decision = reactune.run(run / "config.yaml", settings=settings, quiet=True).cascade
    assert decision.calibration.measure == "agreement" and decision.student_share > 0.9

    with listening("serve", run, "--mode", "shadow", "--port", port):
        assert use(asked(61, 62))[:2] == (["366", "372"], 4)
    assert [one.record["agrees"] for one in stored_rows(run, "proposals")] == [True] * 4

    others = [f"Bonjour, quel est le prix pour {tins} tins?" for tins in range(70, 76)]
    with listening("serve", run, "--mode", "cascade", "--port", port):
        assert use(asked(60))[:2] == (["360"], 1)  # the provider vouches for the key
        assert use(asked(63, 64))[:2] == (["378", "384"], 0)
        assert use(["Write me a poem about autumn"])[:2] == (["I only sell tea."], 1)
        assert use(others)[:2] == ([quote(tins) for tins in range(70, 76)], 12)
    assert KEY not in stored_text(run)
    if app is not agents_app:  # training again takes a minute, and is the same for any app
        return
    first = (run / "adapter" / "reactune.json").read_text()
    trained = command("train", run)
    assert "The new student takes" in trained.stdout, trained.stdout + trained.stderr
    assert ((run / "adapter" / "reactune.json").read_text() == first) == ("The new student is worse" in trained.stdout)
    assert {one["question"] for one in read_lines(run / "kept.jsonl")} & set(others)
    assert KEY not in stored_text(run)


TOOL = {
    "name": "quote",
    "description": "The price.",
    "parameters": {"type": "object", "properties": {"tins": {"type": "integer"}}},
}
CHAT = {
    "messages": [{"role": "system", "content": RULES}, {"role": "user", "content": asked(7)[0]}],
    "tools": [{"type": "function", "function": TOOL}],
}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, tiny_model):
    from tests.support import chat, write_lines

    home = tmp_path_factory.mktemp("front")
    rows = [
        chat(asked(n)[0], ("quote", {"tins": n}, quote(n)), quote(n), system=RULES, tools=CHAT["tools"], success=True)
        for n in range(1, 9)
    ]
    settings = {"student": {"model": str(tiny_model), "dtype": "float32"}, "train.epochs": 1}
    reactune.import_log(write_lines(home / "log.jsonl", rows), out=home / "run", settings=settings, quiet=True)
    reactune.train(home / "run", quiet=True)
    return home / "run"


@pytest.fixture
def front(recorded, provider, server, scripted, tmp_path):
    """The settings of a scripted student that calls, and then is too unsure to reply; and its run folder."""

    def study(request):
        is_first = "Question" in request["messages"][-1]["content"]
        return rated(completion("Action: quote[7]" if is_first else "Action: finish[9]"), 0.9 if is_first else 0.1)

    server.respond, provider.requests[:] = study, []
    trust_provider(provider.url)
    return shutil.copytree(recorded, tmp_path / "run"), scripted | {
        "record.base_url": provider.url,
        "cascade.threshold": 0.5,
    }


def vouch(url, provider, headers=None):
    """The student answers a key only once the provider has."""
    httpx2.post(f"{url}/v1/chat/completions", json=CHAT, headers=headers).raise_for_status()
    provider.requests.clear()


def test_the_student_answers_in_the_shape_of_anthropic_and_of_gemini(front, provider):
    from anthropic import Anthropic

    tool = {"name": "quote", "description": TOOL["description"], "input_schema": TOOL["parameters"]}
    request = {"model": "big", "max_tokens": 99, "system": RULES, "messages": CHAT["messages"][1:], "tools": [tool]}
    gemini = {
        "systemInstruction": {"parts": [{"text": RULES}]},
        "contents": [{"role": "user", "parts": [{"text": asked(7)[0]}]}],
        "tools": [{"functionDeclarations": [TOOL]}],
    }
    with serving(*front, mode="cascade") as url, Anthropic(base_url=url, api_key=KEY) as client:
        vouch(url, provider)
        client.messages.with_raw_response.create(**request)
        provider.requests.clear()
        with client.messages.stream(**request) as stream:
            replies = [client.messages.create(**request), stream.get_final_message()]
        assert [(one.stop_reason, one.content[0].input) for one in replies] == [("tool_use", {"tins": 7})] * 2
        for method in "generateContent", "streamGenerateContent", "streamGenerateContent?alt=sse":
            [step] = read_reply(events_of(httpx2.post(f"{url}/v1beta/models/big:{method}", json=gemini).text)).steps
            assert (step.tool, step.input) == ("quote", {"tins": 7})
    assert not provider.requests


def test_what_a_student_cannot_give_goes_to_the_provider_as_it_came(front, provider):
    picture = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
    changes = [
        {"response_format": {"type": "json_object"}},
        {"tool_choice": "required"},
        {"n": 2},
        {"max_tokens": 1},
        {"tools": []},
        *(
            {"tools": [{"type": "function", "function": TOOL | {"parameters": TOOL["parameters"] | rule}}]}
            for rule in ({"required": ["currency"]}, {"properties": {"tins": {"maximum": 5}}}, {"$ref": provider.url})
        ),
        {"messages": [CHAT["messages"][0], {"role": "user", "content": "7 + 7 = ?"}]},
        {"tools": [*CHAT["tools"], {"type": "function", "function": {"name": "other"}}]},
        {"messages": [{"role": "system", "content": "You write titles."}, CHAT["messages"][1]]},
        {"messages": [CHAT["messages"][0], picture]},
    ]
    with serving(*front, mode="cascade") as url:
        vouch(url, provider)
        assert httpx2.post(f"{url}/v1/chat/completions", json=CHAT).json()["reactune"]["author"] == "student"
        for change in changes:
            reply = httpx2.post(f"{url}/v1/chat/completions", json=CHAT | change).json()
            assert (reply["reactune"]["author"], provider.requests.pop()) == (
                "teacher",
                CHAT | change | {"authorization": None},
            )


def test_an_app_may_go_on_from_a_students_response_by_its_id(front, provider):
    from openai import BadRequestError, OpenAI

    with serving(*front, mode="cascade") as url, OpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
        fields = {"model": "big", "instructions": RULES, "tools": [{"type": "function", **TOOL}]}
        vouch(url, provider, {"authorization": f"Bearer {KEY}"})
        first = client.responses.create(input=asked(7)[0], **fields)
        result = [{"type": "function_call_output", "call_id": first.output[0].call_id, "output": "42"}]
        last = client.responses.create(input=result, previous_response_id=first.id, **fields)
        with pytest.raises(BadRequestError, match="no longer held"):
            client.responses.create(input=result, previous_response_id=first.id + "0", **fields)
        with pytest.raises(BadRequestError, match="for another key"):
            client.with_options(api_key="sk-other").responses.create(
                input=result, previous_response_id=first.id, **fields
            )
    [sent] = provider.requests
    assert (last.output_text, last.reactune["confidence"], len(sent["input"])) == ("42", 0.1, 3)
    assert "reactune" not in json.dumps(sent)
    [episode] = [one for one in reactune.collect(out=front[0], quiet=True) if one.is_cascade and one.answer]
    assert [(step.author, step.trained) for step in episode.steps] == [("student", False), ("teacher", True)]


def test_such_an_app_comes_back_to_the_student_after_a_hand_over_and_a_restart(front, provider, either_store, tmp_path):
    def respond(url, given, before=None):
        fields = {"instructions": RULES, "tools": [{"type": "function", **TOOL}], "input": given}
        return httpx2.post(f"{url}/v1/responses", json=fields | {"previous_response_id": before}).json()

    def result(response):
        return [{"type": "function_call_output", "call_id": response["output"][0]["call_id"], "output": "42, Zoe"}]

    (tmp_path / "redact.py").write_text("def redact(text): return text.replace('Z' + 'oe', '[name]')")
    run, settings = front[0], front[1] | {"env.redact": tmp_path / "redact.py"}
    with serving(run, settings, mode="cascade") as url:
        vouch(url, provider)
        first = respond(url, asked(7)[0])
    with serving(run, settings, mode="cascade") as url:
        second = respond(url, result(first), first["id"])
        third = respond(url, f"Question: {asked(7)[0]} Zoe", second["id"])
    assert [one["reactune"]["author"] for one in (first, second, third)] == ["student", "teacher", "student"]
    with listening(
        "record", "--base-url", provider.url, "--out", run, "--set", f"env.redact={settings['env.redact']}", "--port", 0
    ) as start:
        respond(re.search(r"http://[\d.:]+", start)[0], result(third), third["id"])
    # The provider has its own response, and gets the rest as it was said.
    sent = provider.requests[-1]
    assert (sent["previous_response_id"], len(sent["input"]), sent["input"][0]["content"][-3:]) == (
        second["id"],
        3,
        "Zoe",
    )
    assert "Zoe" not in stored_text(run) + str([stored_rows(run, name) for name in ("texts", "responses")])
    assert len(read_lines(run / "episodes.jsonl")[-1]["steps"]) == 4


def test_a_response_that_is_forgotten_does_not_come_back_from_memory(front, provider):
    with serving(*front, mode="cascade") as url:
        fields = {"instructions": RULES, "input": [{"role": "user", "content": "I am Zoe."}], "user": "zoe"}
        first = httpx2.post(f"{url}/v1/responses", json=fields).json()
        reactune.forget(front[0], user="zoe", quiet=True)
        httpx2.post(
            f"{url}/v1/responses", json=fields | {"input": CHAT["messages"][1:], "previous_response_id": first["id"]}
        )
    assert len(stored_rows(front[0], "requests")) == 1 and "Zoe" not in stored_text(front[0])


def test_an_app_may_refer_to_the_items_of_either_author(front, provider):
    def respond(*items, key=KEY):
        fields = {"instructions": RULES, "tools": [{"type": "function", **TOOL}], "input": items}
        return httpx2.post(f"{url}/v1/responses", json=fields, headers={"authorization": key})

    with serving(*front, mode="cascade") as url:
        for author in "teacher", "student":
            first = respond(CHAT["messages"][1]).json()
            [call] = first["output"]
            reference = {"type": "item_reference", "id": call["id"]}
            result = {"type": "function_call_output", "call_id": call["call_id"], "output": "42"}
            last = respond(CHAT["messages"][1], reference, result).json()
            assert (first["reactune"]["author"], last["reactune"]["confidence"]) == (author, 0.1)
            forwarded = provider.requests[-1]["input"][1]
            assert forwarded == reference if author == "teacher" else forwarded["name"] == "quote"
        assert respond(CHAT["messages"][1], reference, result, key="other").status_code == 400


def test_the_student_answers_only_a_key_that_the_provider_accepts(front, provider, monkeypatch):
    def outcome(headers=None, query="", **fields):
        reply = httpx2.post(f"{url}/v1/chat/completions{query}", json=CHAT | fields, headers=headers)
        return reply.json()["reactune"]["author"] if reply.is_success else reply.status_code

    good = {"authorization": f"Bearer {KEY}"}
    with serving(*front, mode="cascade") as url:
        assert [outcome(good), outcome(good | {"idempotency-key": "1"})] == ["teacher", "student"]
        monkeypatch.setattr(provider, "respond", lambda request: refusal(401, "Wrong key."))
        others = [{}, {"authorization": "Bearer x"}, good | {"x-gateway-token": "x"}, good | {"openai-project": "x"}]
        assert {outcome(one) for one in others * 2} == {401} == {outcome(good, "?key=x")}
        assert [outcome(good), outcome(good, n=2), outcome(good)] == ["student", 401, 401]

        monkeypatch.setattr(provider, "respond", provide)
        monkeypatch.setattr("reactune.server.proxy.callers._SECONDS_TRUSTED", 0)
        assert [outcome(good), outcome(good)] == ["teacher", "teacher"]
    assert KEY not in stored_text(front[0])


ODD_BODIES = [
    b"",
    b"[1]",
    b"{not json",
    b"[" * 100_000,
    b'{"messages": %s}' % (b"[" * 900 + b"]" * 900),
    b'{"messages": 7, "input": [7, {"id": []}], "previous_response_id": {}}',
    json.dumps(CHAT).encode().replace(b"cost", b"co\xfft"),
    json.dumps(CHAT | {"tools": "quote"}).encode(),
    gzip.compress(json.dumps(CHAT).encode()),
]


@pytest.mark.parametrize("mode", ["shadow", "cascade"])
def test_odd_bodies_and_other_methods_reach_the_provider_as_they_came(front, provider, monkeypatch, mode):
    def echo(handler):
        body = handler.rfile.read(int(handler.headers.get("content-length", 0)))
        handler.send_response(200)
        handler.send_header("x-got", f"{handler.command} {zlib.crc32(body)}")
        handler.end_headers()

    sent = [("POST", body) for body in ODD_BODIES]
    sent += [("PUT", b"{}"), ("PATCH", b"{}"), ("DELETE", b""), ("HEAD", b""), ("OPTIONS", b"")]
    with serving(*front, mode=mode) as url:
        vouch(url, provider)
        for method, body in sent:
            monkeypatch.setattr(provider.RequestHandlerClass, f"do_{method}", echo, raising=False)
            reply = httpx2.request(method, f"{url}/v1/chat/completions", content=body)
            assert reply.headers["x-got"] == f"{method} {zlib.crc32(body)}"
        assert (health(url)["recorded"], health(url)["not_recorded"]) == (1, len(ODD_BODIES))


@pytest.mark.parametrize("mode", ["shadow", "cascade"])
@pytest.mark.parametrize("slow", ["proxy.student_proxy.read_request", "recorder.well_formed_json"])
def test_a_request_that_is_slow_to_read_or_to_record_holds_up_no_other(front, provider, monkeypatch, mode, slow):
    work, has_begun, go_on = pkgutil.resolve_name(f"reactune.server.{slow}"), threading.Event(), threading.Event()

    def held_up(*given):
        if given[-1].get("user") == "slow":
            has_begun.set()
            go_on.wait()
        return work(*given)

    monkeypatch.setattr(f"reactune.server.{slow}", held_up)
    with serving(*front, mode=mode) as url, ThreadPoolExecutor() as clients:
        long = clients.submit(httpx2.post, f"{url}/v1/chat/completions", json=CHAT | {"user": "slow"}, timeout=120)
        try:
            assert has_begun.wait(60)
            assert httpx2.post(f"{url}/v1/chat/completions", json=CHAT, timeout=60).is_success
        finally:
            go_on.set()
        assert long.result().is_success


@pytest.mark.parametrize("extra", [{"message": "ok"}, {"usage": [7]}, {"choices": [{"message": 7}]}])
def test_an_odd_reply_reaches_the_app(front, provider, monkeypatch, extra):
    monkeypatch.setattr(provider, "respond", lambda request: (200, completion("Six.")[1] | extra))
    with serving(*front, mode="cascade") as url:
        for change in {}, {"n": 2}:
            assert httpx2.post(f"{url}/v1/chat/completions", json=CHAT | change).json().items() >= extra.items()


def test_a_body_past_the_students_limit_goes_to_the_provider_and_is_recorded(front, provider, server):
    with serving(front[0], front[1] | {"serve.max_body_bytes": 1000}, mode="cascade") as url:
        vouch(url, provider)
        reply = httpx2.post(f"{url}/v1/chat/completions", json=CHAT | {"user": "x" * 1000}).json()
    assert reply["reactune"]["steps"][0]["doubt"] == "too long for the student" and not server.requests
    assert len(stored_rows(front[0], "requests")) == 2


def test_a_student_that_is_down_is_asked_once_and_a_stream_opens_with_its_author(front, provider, server):
    run, settings = front
    with serving(run, settings | {"student_server.retries": 5}, mode="cascade") as url:

        def author():
            first = httpx2.post(f"{url}/v1/chat/completions", json=CHAT | {"stream": True}).text.partition("\n")[0]
            return json.loads(first.removeprefix("data: "))["reactune"]["author"]

        vouch(url, provider)
        assert author() == "student"
        server.respond, server.requests[:] = lambda request: (503, {}), []
        assert (author(), len(server.requests)) == ("teacher", 1)


def test_a_mistyped_tool_is_not_saved_and_null_takes_one_out(front):
    run, _ = front
    with pytest.raises(reactune.InputError, match="Did you mean 'quote'"):
        reactune.compare(run, settings={"cascade.tools.quoet": 0.99}, quiet=True)
    assert "quoet" not in (run / "config.yaml").read_text()
    for clearing in "cascade.tools.quote", "cascade.tools":
        reactune.filter(run, settings={"cascade.tools.quote": 0.99}, quiet=True)
        reactune.filter(run, settings={clearing: None}, quiet=True)
        assert load_config(find_config(run), {}).cascade.tools == {}


def test_no_key_goes_where_it_should_not(front, provider, monkeypatch):
    run, settings = front
    with pytest.raises(reactune.InputError, match="If you trust that server, add --base-url"):
        reactune.serve(
            run, mode="shadow", port=0, settings=settings | {"record.base_url": f"http://localhost:{free_port()}"}
        )
    monkeypatch.setenv("REACTUNE_API_KEY", "the-servers-key")
    with serving(run, settings, mode="shadow") as url:
        given = [{"authorization": "Bearer the-servers-key"}, {"x-reactune-key": "the-servers-key"}]
        assert [httpx2.post(f"{url}/v1/chat/completions", json=CHAT, headers=one).status_code for one in given] == [
            401,
            200,
        ]
        assert [httpx2.get(url + path).status_code for path in ("/", "/metrics", "/api/conversations")] == [
            200,
            401,
            401,
        ]
    assert "the-servers-key" not in str(provider.envelopes[-1][1])

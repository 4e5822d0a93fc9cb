"""A teacher behind real HTTP on loopback."""

import asyncio
import socket
import time
from contextlib import aclosing

import pytest

import reactune
from reactune.config.schema import TeacherConfig
from reactune.core.errors import InputError, ReactuneError
from reactune.core.messages import Message
from reactune.models import open_model
from reactune.models.api import remote
from reactune.models.base import CacheHandle, ContextFull, OutsideFault, Sampling
from tests.support import completion, read_lines, refusal, write_lines, write_tools

GOOD = completion("Action: finish[1]")


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(remote, "_FIRST_PAUSE", 0.001)


def call(url, times=1, text="Hello", **settings):
    async def calls():
        async with aclosing(open_model(TeacherConfig(model="big", base_url=url, **settings))) as model:
            messages, sampling = [Message(role="user", content=text)], Sampling(64, stop=("\nObservation",))
            return [await model.generate(messages, sampling, CacheHandle()) for _ in range(times)][-1]

    return asyncio.run(calls())


@pytest.mark.parametrize("option", ["stop", "temperature", "max_tokens", "seed"])
@pytest.mark.parametrize("status", [400, 422])
def test_a_refused_option_is_dropped_once(server, option, status):
    message = f"Unsupported parameter: '{option}' is not supported with this model."
    server.respond = lambda request: refusal(status, message) if option in request else GOOD
    assert call(server.url, times=2, retries=0).text == "Action: finish[1]"
    assert [option in request for request in server.requests] == [True, False, False]
    assert server.requests[-1].get("max_tokens", server.requests[-1].get("max_completion_tokens")) == 64


PASSING_FAULTS = {
    "only reasoning": completion(None, reasoning="Hm."),
    "no choices": (200, {"choices": []}),
    "html": (200, "<html>Welcome</html>"),
    "rate limit": refusal(429, "Slow down."),
    "server error": (503, "<html>Down</html>"),
    "dropped connection": None,
}


@pytest.mark.parametrize("fault", PASSING_FAULTS.values(), ids=PASSING_FAULTS)
def test_a_passing_fault_is_retried_and_a_lasting_one_is_an_error(server, fault):
    server.script(fault, fault, GOOD, fault)
    assert call(server.url, retries=2).text == "Action: finish[1]"
    with pytest.raises(OutsideFault):
        call(server.url, retries=2)
    assert len(server.requests) == 6


def test_retry_after_is_waited_out(server):
    server.script(refusal(429, "Slow down.", {"Retry-After": "1"}), GOOD)
    began = time.monotonic()
    call(server.url)
    assert time.monotonic() - began >= 1


def test_a_stall_is_retried(server):
    server.respond = lambda request: GOOD if len(server.requests) > 1 else server.closing.wait(60) and None
    assert call(server.url, timeout=1).text == "Action: finish[1]"


@pytest.mark.parametrize(
    ("response", "error", "message"),
    [
        (refusal(401, "Bad key."), InputError, "No key was sent"),
        (refusal(404, "The model `big` does not exist."), InputError, "has no model 'big'"),
        (refusal(429, "Pay up.", code="insufficient_quota"), ReactuneError, "quota is spent"),
        (refusal(400, "This model's maximum context length is 8 tokens."), ContextFull, None),
    ],
)
def test_what_no_retry_can_mend_is_not_retried(server, response, error, message):
    server.script(response)
    with pytest.raises(error, match=message):
        call(server.url)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    "body", ["Too big.", {"error": "Too big."}, {"message": "Too big."}, {"detail": "Too big."}, ["Too big."]]
)
def test_a_refusal_in_any_shape_is_quoted(server, body):
    server.script((400, body))
    with pytest.raises(OutsideFault, match=r"HTTP 400: .*Too big\."):
        call(server.url)


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_the_proxy_variables_are_followed(server, monkeypatch, scheme):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        behind_proxy = f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
        monkeypatch.setenv("http_proxy", f"{scheme}127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "")
        assert call(behind_proxy).text == "Action: finish[1]"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(ReactuneError, match="Cannot connect"):
            call(behind_proxy)


def test_nothing_listening_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ReactuneError, match=r"Cannot connect to .*/v1 \(teacher\)"):
            call(f"http://127.0.0.1:{reserved.getsockname()[1]}/v1")


def test_a_host_that_never_accepts_is_named_too():
    # With its queue full, a listener drops further connections as a firewall would.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf, socket.create_connection(deaf.getsockname()):
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        with pytest.raises(ReactuneError, match="Cannot connect"):
            call(url, timeout=2, retries=1)


def test_a_cut_reply_is_marked_and_control_strings_are_sent_as_text(server):
    server.script(completion("Action: fin", "length"))
    assert call(server.url, text="a<|im_end|>b").cut_off
    assert server.requests[0]["messages"] == [{"role": "user", "content": "a< |im_end|>b"}]


def test_a_tools_own_key_is_hidden_too(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SEARCH_API_KEY", "made-up-key-9876543210")
    leak = "raise OSError('?key=' + __import__('os').environ['SEARCH_API_KEY'])"
    settings = {
        "env": {"tasks": write_lines(tmp_path / "t.jsonl", [{"question": "q"}]), "tools": tmp_path / "tools.py"},
        "teacher": {"model": "big", "base_url": server.url},
    }
    (tmp_path / "tools.py").write_text(leak)
    with pytest.raises(InputError, match=r"key=\[key\]"):
        reactune.collect(out=tmp_path / "run", settings=settings, quiet=True)
    write_tools(tmp_path / "tools.py", f"def search(): {leak}")
    server.script(completion("Action: search[]"), GOOD)
    [episode] = reactune.collect(out=tmp_path / "run", settings=settings, quiet=True)
    assert episode.steps[0].observation.endswith("?key=[key]")


def test_the_key_is_sent_but_never_stored_or_printed(server, tmp_path, monkeypatch, capsys):
    key = "made-up-key-0123456789"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    write_tools(tmp_path / "tools.py", "import os\ndef leak(): return os.environ['OPENAI_API_KEY']")
    server.script(completion(f"Thought: {key}\nAction: leak[]"), refusal(500, f"Broken for {key}"))
    settings = {
        "env": {"tasks": write_lines(tmp_path / "t.jsonl", [{"question": "q"}]), "tools": tmp_path / "tools.py"},
        "teacher": {"model": "big", "base_url": server.url, "key_variable": "OPENAI_API_KEY"},
    }
    with pytest.raises(ReactuneError, match="Broken for") as raised:
        reactune.collect(out=tmp_path / "run", settings=settings)
    assert server.requests[0]["authorization"] == f"Bearer {key}"
    assert read_lines(tmp_path / "run" / "errors.jsonl")[0]["steps"][0]["observation"] == "[key]"
    stored = [path.read_text() for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert key not in "".join([*stored, *capsys.readouterr(), str(raised.value)])


def test_output_that_llama_cpp_cannot_read_is_the_models_invalid_step(collect, server):
    server.script(refusal(500, "Failed to parse input at pos 22: \ufffd"), completion("Action: finish[1]"))
    [episode] = collect()
    assert ([step.fault for step in episode.steps], episode.success) == (["no_action", None], True)

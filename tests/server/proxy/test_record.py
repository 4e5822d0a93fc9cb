"""The recording proxy, as a process of its own, between real clients and a provider on loopback."""

import asyncio
import gzip
import json
import re
import resource
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import httpx2
import openai
import pytest
from starlette.requests import Request

import reactune
from reactune.server.guard import Refusal
from reactune.server.listening import open_listener
from reactune.server.proxy.provider import Provider as Upstream
from tests.logs.test_traces import ANSWER, ARGUMENTS, ASKED, CHAT, LOGS, SEEN, chunk, sse
from tests.providers.test_replies import INTERACTIONS
from tests.servers import free_port, health, is_up
from tests.support import COMMAND, command, read_lines, stored_text, wait_until

pytestmark = pytest.mark.slow

KEY = "sk-the-apps-own-key"
ROUTES = {
    "chat, streamed": "/v1/chat/completions",
    "Responses, stored by the provider": "/v1/responses",
    "Anthropic, streamed": "/v1/messages",
    "Gemini, streamed": f"/v1beta/models/any:streamGenerateContent?key={KEY}",
}


class Provider(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_HEAD(self):
        self.server.methods.append(self.command)
        self.send_response(200)
        self.send_header("Content-Length", "1234")
        self.end_headers()

    def do_POST(self):
        self.server.methods.append(self.command)
        self.server.seen.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))))
        status, headers, *pieces = self.server.replies.pop(0)
        self.send_response(status)
        for name, value in {"Transfer-Encoding": "chunked", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in [*pieces, b""]:
            if piece is None:
                self.close_connection = True
                return
            if isinstance(piece, threading.Event):
                piece.wait(30)
            else:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))

    do_GET = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_POST

    def log_message(self, *_):
        pass


class BusyServer(ThreadingHTTPServer):
    request_queue_size = 512


@pytest.fixture
def provider():
    with BusyServer(("127.0.0.1", 0), Provider) as server:
        server.seen, server.replies, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        server.methods = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def recording(base_url, out, *options, stop=signal.SIGINT, ulimit=None, printed=None, processes=None):
    arguments = [*COMMAND, "record", "--base-url", base_url, "--out", out, "--port", 0, *options]
    if ulimit:
        arguments = ["sh", "-c", f'ulimit {ulimit} && exec "$@"', "sh", *arguments]
    with subprocess.Popen(
        list(map(str, arguments)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as run:
        try:
            if processes is not None:
                processes.append(run)
            yield next(found[0] for line in run.stdout if (found := re.search(r"http://[\d.:]+", line)))
        finally:
            run.send_signal(stop)
            output = run.communicate(timeout=60)[0]
    assert run.returncode == (-stop if stop == signal.SIGKILL else 0) and "Traceback" not in output, output
    if printed is not None:
        printed += output.splitlines()


def reply(text, name="r", **more):
    body = {"id": name, "choices": [{"index": 0, "message": {"role": "assistant", "content": text}}]}
    return 200, {"Content-Type": "application/json"}, json.dumps(body | more).encode()


def say(url, *texts, **headers):
    turns = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(texts)]
    return httpx2.post(f"{url}/v1/chat/completions", json={"messages": turns}, headers=headers)


def test_each_providers_bytes_pass_unchanged_and_make_one_episode(provider, tmp_path):
    with recording(provider.url, tmp_path / "run") as url:
        for name, route in ROUTES.items():
            for exchange in LOGS[name]:
                sent, body = ((one if isinstance(one, str) else json.dumps(one)).encode() for one in exchange.values())
                provider.replies.append((200, {"X-Request-Id": "7"}, body[:-9], body[-9:]))
                got = httpx2.post(url + route, content=sent, headers={"Authorization": f"Bearer {KEY}"})
                path, headers, received = provider.seen[-1]
                assert (got.content, got.headers["x-request-id"]) == (body, "7")
                assert (path, headers["Authorization"], received) == (route, f"Bearer {KEY}", sent)
    gists = [
        (one["question"], [(step["tool"], step["input"], step.get("observation")) for step in one["steps"]])
        for one in read_lines(tmp_path / "run" / "episodes.jsonl")
    ]
    assert gists == [(ASKED, [("quote", ARGUMENTS, SEEN), ("finish", ANSWER, None)])] * 4
    assert KEY not in stored_text(tmp_path / "run")


def test_geminis_interactions_are_recorded(provider, tmp_path):
    with recording(provider.url, tmp_path / "run") as url:
        for sent, body in INTERACTIONS["stored"]:
            provider.replies.append((200, {}, (body if isinstance(body, str) else json.dumps(body)).encode()))
            httpx2.post(f"{url}/v1beta/interactions", json=sent)
    [episode] = read_lines(tmp_path / "run" / "episodes.jsonl")
    assert [step["tool"] for step in episode["steps"]] == ["quote", "finish"]


def test_errors_and_faults_reach_the_app_as_they_would_have(provider, tmp_path):
    (tmp_path / "redact.py").write_text("def redact(text): return text if 'boom' not in text else 1 / 0")
    slow_down, go_on = b'{"error": {"message": "Slow down."}}', threading.Event()
    provider.replies = [
        (429, {"Retry-After": "3", "Set-Cookie": "a=b"}, slow_down),
        (200, {"Content-Encoding": "gzip"}, gzip.compress(reply("boom")[2])),
        (200, {}, sse(chunk(content="It")).encode()[:-14], go_on, None),
    ]
    with recording(f"{provider.url}/openai/v1", tmp_path / "run", "--set", f"env.redact={tmp_path}/redact.py") as url:
        refused = say(url, "a")
        assert (refused.status_code, refused.content, refused.headers["retry-after"]) == (429, slow_down, "3")
        assert say(url, "b").json()["choices"][0]["message"]["content"] == "boom"
        with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
            stream = client.chat.completions.create(model="any", messages=CHAT[:2], stream=True)
            assert next(stream).choices[0].delta.content == "It"  # while the provider is still writing
            go_on.set()
            with pytest.raises((httpx2.TransportError, openai.APIConnectionError)):
                next(stream)
        assert health(url) == {"status": "ok", "store": "up", "recorded": 0, "not_recorded": 1, "waiting": 0}
    assert [(path, headers["Cookie"]) for path, headers, _ in provider.seen] == [
        ("/openai/v1/chat/completions", None)
    ] * 3


def test_after_a_kill_nothing_is_lost_and_feedback_can_come_later(provider, tmp_path):
    (tmp_path / "redact.py").write_text("def redact(text): return text.replace('Zoe Ode', '[name]')")
    run, never = tmp_path / "run", threading.Event()
    streamed = sse(chunk(content="Bye, Zoe"), chunk("stop", content=" Ode.")).encode()
    provider.replies = [reply("Hello.", "r1"), reply("Hello.", "r2"), reply("Fine.", "r3"), (200, {}, streamed, never)]
    with recording(provider.url, run, "--set", f"env.redact={tmp_path}/redact.py", stop=signal.SIGKILL) as url:
        for texts in ["Hi"], ["Hi"], ["Hi", "Hello.", f"Is {KEY} good?"]:
            say(url, *texts, authorization=f"Bearer {KEY}")
        headers = {"x-reactune-conversation": "zoe@example.com"}
        with httpx2.stream(
            "POST", f"{url}/v1/chat/completions", json={"messages": CHAT[:2]}, headers=headers
        ) as stream:
            assert "data: [DONE]" in stream.iter_lines()
    never.set()
    assert "x-reactune-conversation" not in provider.seen[-1][1]
    assert not re.search(f"Zoe|Ode|zoe@|{KEY}", stored_text(run).replace((tmp_path / "redact.py").read_text(), ""))
    assert {path.stat().st_mode & 0o777 for path in run.glob("traffic.db*")} == {0o600}

    with recording(provider.url, run, "--set", "env.agent=all") as url:
        verdicts = [{"id": "r3", "success": True}, {"id": "zoe@example.com", "reward": 0}, {"id": "r1", "reward": 4}]
        assert [httpx2.post(f"{url}/v1/feedback", json=one).status_code for one in verdicts] == [200, 200, 400]
        (tmp_path / "redact.py").write_text("def redact(text): return text.replace('Hel' + 'lo', 'Hey')")
        with pytest.raises(reactune.ReactuneError, match="has changed, so stop it"):
            reactune.collect(out=run, quiet=True)
    expected = [("Hey.", None), ("Fine.", True), ("Bye, [name].", False)]
    assert [(one["answer"], one.get("success")) for one in read_lines(run / "episodes.jsonl")] == expected
    assert "Hello" not in stored_text(run)


def test_it_has_the_guards_of_serve(provider, tmp_path, monkeypatch):
    assert (
        "needs a key"
        in command("record", "--base-url", provider.url, "--out", tmp_path / "run", "--host", "0.0.0.0").stderr
    )
    with pytest.raises(reactune.InputError, match="no login or key"):
        reactune.record(f"{provider.url}?key=1", out=tmp_path / "run")
    monkeypatch.setenv("REACTUNE_API_KEY", "ours")
    key = {"x-reactune-key": "ours"}
    with recording(f"http://127.0.0.1:{free_port()}", tmp_path / "run", "--set", "record.max_body_bytes=99") as url:
        answers = [
            httpx2.post(f"{url}/v1beta/models/any:generateContent", headers={"authorization": "Bearer ours"}),
            say(url, "a", origin="http://other.example", **key),
            say(url, "a", host="other.example", **key),
            say(url, "a" * 99, **key),
            say(url, "a", **key),
            httpx2.get(f"{url}/health"),
        ]
    assert [one.status_code for one in answers] == [401, 403, 403, 413, 502, 200]


def test_a_connection_sends_each_piece_of_a_reply_at_once():
    with open_listener("127.0.0.1", 0) as listener, socket.create_connection(listener.getsockname()):
        accepted, _ = listener.accept()
        with accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_every_usual_method_is_passed_on_with_its_body(provider, tmp_path):
    methods = ["GET", "PUT", "PATCH", "DELETE", "OPTIONS"]
    provider.replies = [(200, {}, method.encode()) for method in methods]
    with (
        recording(provider.url, tmp_path / "run", "--set", "record.max_body_bytes=99") as url,
        httpx2.Client(base_url=url) as client,
    ):
        assert client.head("/v1/files/a").headers["content-length"] == "1234"
        # `record` has no page, so these paths are the provider's.
        paths = ["/api/pass", "/api/conversations", "/v1/files/a", "/v1/files/a", "/v1/chat/completions"]
        for method, path in zip(methods, paths, strict=True):
            assert client.request(method, path, content=f"of {method}").text == method
            assert provider.seen[-1][::2] == (path, f"of {method}".encode())
        assert client.put("/v1/files/a", content="a" * 100).status_code == 413
        assert client.request("TRACE", "/v1/models").status_code == 405
        assert client.put("/health").json()["recorded"] == 0
    assert provider.methods == ["HEAD", *methods]


@pytest.mark.parametrize(("ulimit", "at_once"), [("-S -n 256", 100), ("-n 256", 53)])
def test_streams_past_the_limit_on_open_files_all_arrive(provider, tmp_path, ulimit, at_once):
    """A soft limit is raised. Under a hard one, requests wait their turn."""

    async def stream(session, number):
        body = {"messages": [{"role": "user", "content": str(number)}], "stream": True}
        async with session.post("/v1/chat/completions", json=body) as response:
            return await response.read()

    async def stream_all(url):
        async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:
            streams = asyncio.gather(*(stream(session, number) for number in range(100)))
            await asyncio.to_thread(wait_until, lambda: len(provider.seen) >= at_once)
            go_on.set()
            return await streams

    whole, go_on, printed = sse(chunk("stop", content="Yes.")).encode(), threading.Event(), []
    provider.replies = [(200, {}, whole[:9], go_on, whole[9:])] * 100
    with recording(provider.url, tmp_path / "run", ulimit=ulimit, printed=printed) as url:
        assert asyncio.run(stream_all(url)) == [whole] * 100
    assert "Recorded 100 requests." in printed
    assert sum("lets 53 requests run at once" in line for line in printed) == (at_once == 53)


def test_idle_clients_leave_files_for_those_that_ask(provider, tmp_path):
    provider.replies, printed = [reply("Hello."), reply("Again.")], []
    with recording(provider.url, tmp_path / "run", ulimit="-n 128", printed=printed) as url:
        with httpx2.Client(base_url=url) as client, ExitStack() as others:
            client.get("/health")
            address = client.base_url.host, client.base_url.port
            idle = [others.enter_context(socket.create_connection(address, timeout=30)) for _ in range(150)]
            assert idle[-1].recv(1) == b""
            assert client.post("/v1/chat/completions", json={"messages": CHAT[:2]}).is_success
        wait_until(lambda: is_up(f"{url}/health"))
        assert say(url, "a").is_success
    assert sum("turned away" in line for line in printed) == 1
    assert "Recorded 2 requests." in printed


def test_the_provider_is_not_blamed_for_a_lack_of_files(provider):
    scope = {"type": "http", "method": "GET", "raw_path": b"/v1/models", "query_string": b"", "headers": []}

    async def ask():
        async with Upstream.open(provider.url) as upstream:
            limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
            try:
                await upstream.pass_on(Request(scope), b"", send=None)
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    with pytest.raises(Refusal, match="reactune has too many files open") as refusal:
        asyncio.run(ask())
    assert refusal.value.response().headers["retry-after"] == "1"

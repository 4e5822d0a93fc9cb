"""What several test files share."""

import json
import math
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path

from reactune.config.schema import ToolsConfig
from reactune.core.errors import InputError
from reactune.store.folder import RunFolder
from reactune.tools.toolbox import load_toolbox
from reactune.traffic.database import Database
from reactune.traffic.tables import metadata

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TESTS = Path(__file__).parent
ROOT = TESTS.parent
DESK = str(ROOT / "configs" / "desk-simple.yaml")
COMMAND = [sys.executable, "-m", "reactune"]
MARKUP = "</p></textarea><img src=x><script>document.title = 'ran'</script>{{ 6 * 7 }}"
_TINY = [
    *("env.kinds=[arithmetic]", "env.train_tasks=40", "env.eval_tasks=4"),
    *("agent.max_steps=2", "agent.max_reply_tokens=40", f"teacher.model={SMALL_MODEL}"),
    *("collect.teacher_tasks=4", "collect.samples=1", "collect.guide=true"),
    *("train.epochs=1", "train.batch_size=1"),
]
TINY_RUN = ["run", DESK, *(word for setting in _TINY for word in ("--set", setting))]


def command(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def write_tools(path, source):
    """A tools file, with the line that says that the tools outside `EFFECTS` only read."""
    path.write_text(source)
    with suppress(InputError), ExitStack() as resources:
        if advice := load_toolbox(ToolsConfig(tools=path), resources).unmarked:
            path.write_text(f"{source}\n{advice.splitlines()[-1]}\n")
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def give_three_long_prompts(folder):
    """The run's episodes take turns at them."""
    prompts = cycle(f"You serve {name}. " + "Be kind. " * 100 for name in ("Oslo", "Lima", "Pune"))
    path = folder / "episodes.jsonl"
    write_lines(path, [one | {"system": next(prompts)} for one in read_lines(path)])


GRANITE_4 = {
    "layer_types": ["attention"] * 2,
    "num_local_experts": 0,
    "shared_intermediate_size": 64,
    "position_embedding_type": "rope",
    "mamba_n_heads": 4,
    "attention_multiplier": 0.2,
    "embedding_multiplier": 3,
    "residual_multiplier": 0.7,
    "logits_scaling": 2,
}


def tiny_network(tokenizer, model_type="llama", **changes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    shape = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "max_position_embeddings": 8192,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
        # Large weights make each token depend on its whole context.
        "initializer_range": 0.4,
    }
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **shape | changes)).eval()


def completion(content, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}


def rated(response, confidence):
    """A completion of one token, which the model found so probable."""
    status, body = response
    [choice] = body["choices"]
    token = {"token": choice["message"]["content"], "logprob": math.log(confidence)}
    return status, body | {"choices": [choice | {"logprobs": {"content": [token]}}]}


def tool_call(name, call_id="1", /, **arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def in_steps(*replies):
    """For `ChatServer.respond`: the reply for each step of an episode, with {question} and {seen} filled in."""

    def respond(request):
        texts = [turn["content"] for turn in request["messages"]]
        asked = max(number for number, text in enumerate(texts) if text.startswith("Question: "))
        reply = replies[min((len(texts) - asked) // 2, len(replies) - 1)]
        seen = texts[-1].removeprefix("Observation: ")
        return completion(reply.replace("{question}", texts[asked].removeprefix("Question: ")).replace("{seen}", seen))

    return respond


def play(env, task, steps=None, max_steps=50):
    """One episode by the guide, or of these (tool, input) pairs."""
    import asyncio

    from reactune.config.schema import AgentConfig
    from reactune.core.records import Step
    from reactune.rollout.loop import run_episode
    from reactune.rollout.plans import Job
    from reactune.rollout.policies.guide import GuidePolicy

    def scripted(task, opening, done):
        tool, text = [*steps, ("finish", "")][len(done)]
        return Step(tool=tool, input=text)

    policy, limits = (
        GuidePolicy(env.guide if steps is None else scripted, task, env.tools),
        AgentConfig(max_steps=max_steps),
    )
    return asyncio.run(run_episode(Job(task), env.start(task), policy, limits, source="guide"))


def stored_text(folder):
    return "".join(path.read_text("utf-8", "replace") for path in folder.rglob("*") if path.is_file())


def stored_rows(folder, table):
    """Of a run's store of traffic."""
    with closing(Database.of(RunFolder(folder))) as database, database.reading() as connection:
        return connection.execute(metadata.tables[f"reactune_{table}"].select()).all()


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def refusal(status, message, headers=None, **error):
    return status, {"error": {"message": message, **error}}, headers or {}


class ChatServer(ThreadingHTTPServer):
    """A chat API on loopback. `respond(request)` gives a status, a body and perhaps headers, or None to hang up."""

    request_queue_size = 128
    route = "/chat/completions"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.envelopes = [], []
        self.respond = lambda request: completion("Action: finish[1]")
        self.closing = threading.Event()

    def script(self, *responses):
        """These in turn, and the last one from then on."""
        left = list(responses)
        self.respond = lambda request: left.pop(0) if len(left) > 1 else left[0]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        if not self.path.partition("?")[0].endswith(self.server.route):
            self.send_error(404)
            return
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request | {"authorization": self.headers["Authorization"]})
        self.server.envelopes.append((self.path, self.headers))
        if (response := self.server.respond(request)) is None:
            return
        status, body, *headers = response
        payload = (body if isinstance(body, str) else json.dumps(body)).encode()
        kind = "text/html" if isinstance(body, str) else "application/json"
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": kind, "Content-Length": len(payload), **dict(*headers)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(payload)

    def log_message(self, *_):
        pass


def chat(*turns, system=None, **labels):
    """A record of a log. Texts take turns, the user's first; a tuple is a call's tool, arguments and result."""
    messages, roles = [{"role": "system", "content": system}] * bool(system), cycle(["user", "assistant"])
    for turn in turns:
        if isinstance(turn, str):
            messages.append({"role": next(roles), "content": turn})
        else:
            messages.append({"role": "assistant", "content": None, "tool_calls": [tool_call(turn[0], **turn[1])]})
            messages.append({"role": "tool", "tool_call_id": "1", "content": turn[2]})
    return {"messages": messages, **labels}

"""`vllm serve`, held to the flags, variables and routes of vLLM 0.36. transformers writes the tokens."""

import argparse
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

flags = argparse.ArgumentParser(allow_abbrev=False)
flags.add_argument("command", choices=["serve"])
flags.add_argument("model")
for name in ("--host", "--served-model-name", "--generation-config"):
    flags.add_argument(name)
for name in ("--port", "--max-model-len", "--max-num-seqs"):
    flags.add_argument(name, type=int)
flags.add_argument("--gpu-memory-utilization", type=float)
flags.add_argument("--dtype", choices=["auto", "half", "float16", "bfloat16", "float", "float32"])
flags.add_argument("--enable-lora", action="store_true")
flags.add_argument("--max-lora-rank", type=int, default=16, choices=[1, 8, 16, 32, 64, 128, 256, 320, 512])
options = flags.parse_args()
FIELDS = {
    "model",
    "prompt",
    "max_tokens",
    "temperature",
    "seed",
    "stop",
    "stop_token_ids",
    "return_token_ids",
    "logprobs",
    "return_tokens_as_token_ids",
}


def load(adapter=None):
    base = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    return PeftModel.from_pretrained(base, adapter).eval() if adapter else base


def record(**event):
    with Path(os.environ["VLLM_STAND_IN_LOG"]).open("a") as log:
        print(json.dumps(event), file=log)


def load_adapter(lora_name, lora_path):
    rank = json.loads(Path(lora_path, "adapter_config.json").read_text())["r"]
    if lora_name in models or not options.enable_lora or rank > options.max_lora_rank:
        return 400, "The adapter cannot be loaded."
    models[lora_name] = load(lora_path)
    record(loaded=Path(lora_path).name, adapters=len(models) - 1)
    return 200, "Success"


def unload_adapter(lora_name):
    return (200, "Success") if models.pop(lora_name, None) else (404, "The adapter cannot be found.")


def complete(**request):
    if set(request) - FIELDS or request["model"] not in models:
        return 400, "Unknown field or model."
    if len(request["prompt"]) + request["max_tokens"] > options.max_model_len:
        return 400, f"This model's maximum context length is {options.max_model_len} tokens."
    if request.get("logprobs", 0) > 20:
        return 400, "Requested sample logprobs are greater than max allowed: 20."
    name = "token_id:{}".format if request.get("return_tokens_as_token_ids") else tokenizer.decode
    output, logprobs, tops, generator = [], [], [], torch.Generator().manual_seed(request["seed"])
    while len(output) < request["max_tokens"]:
        logits = models[request["model"]](torch.tensor([request["prompt"] + output]), logits_to_keep=1).logits[0, -1]
        chances = logits.log_softmax(-1)
        if request["temperature"]:
            logits = logits / request["temperature"] - torch.empty_like(logits).exponential_(generator=generator).log()
        output.append(int(logits.argmax()))
        logprobs.append(float(chances[output[-1]]))
        best = [output[-1], *chances.topk(request.get("logprobs", 0)).indices.tolist()]
        tops.append({name(token): float(chances[token]) for token in best})
        if output[-1] in request["stop_token_ids"] or any(one in tokenizer.decode(output) for one in request["stop"]):
            break
    ids = output if request.get("return_token_ids") else None
    rated = {"token_logprobs": logprobs, "top_logprobs": tops} if "logprobs" in request else None
    return 200, {"choices": [{"index": 0, "text": tokenizer.decode(output), "token_ids": ids, "logprobs": rated}]}


ROUTES = {"/v1/completions": complete}
if os.environ.get("VLLM_ALLOW_RUNTIME_LORA_UPDATING", "").lower() in ("1", "true"):
    ROUTES |= {"/v1/load_lora_adapter": load_adapter, "/v1/unload_lora_adapter": unload_adapter}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200 if self.path == "/health" else 404, "")

    def do_POST(self):
        body, key = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), os.environ.get("VLLM_API_KEY")
        if key and self.headers["Authorization"] != f"Bearer {key}":
            return self.answer(401, "Unauthorized")
        with one_at_a_time, torch.no_grad():
            return self.answer(*ROUTES.get(self.path, lambda **_: (404, "Not Found"))(**body))

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body if status == 200 else {"error": {"message": body, "code": status}}).encode())


models, one_at_a_time = {options.served_model_name: load()}, threading.Lock()
tokenizer = AutoTokenizer.from_pretrained(options.model)
worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])  # as vLLM's engine is a child
record(started=os.getpid(), worker=worker.pid, host=options.host, share=options.gpu_memory_utilization)
ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer((options.host, options.port), Handler).serve_forever()

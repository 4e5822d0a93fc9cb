"""A `vllm serve` that fails when asked to. test_real_vllm.py holds what it does when all is well."""

import argparse
import json
import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

flags = argparse.ArgumentParser()
flags.add_argument("--host")
flags.add_argument("--port", type=int)
flags.add_argument("--gpu-memory-utilization", type=float)
options = flags.parse_known_args()[0]
FAULTS = {
    "refuses adapters": ("/v1/load_lora_adapter", 400, {"error": {"message": "LoRA rank 64 is too high."}}),
    "is overloaded": ("/v1/completions", 503, {"error": {"message": "Too many requests."}}),
    "loses its engine": ("/v1/completions", 500, {"error": {"message": "See stack trace (above)."}}),
    "is too old": ("/v1/completions", 200, {"choices": [{"text": "4"}]}),
}


class Handler(BaseHTTPRequestHandler):
    health = 200

    def do_GET(self):
        self.answer(self.health, {})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        route, *answer = FAULTS.get(os.environ.get("VLLM_STAND_IN_FAULT"), [None])
        if route == self.path and answer[0] == 500:
            print("WARNING Few files can cause `OSError: ...`\nRuntimeError: a kernel failed\n\n\n", flush=True)
            Handler.health = 503
        self.answer(*(answer if route == self.path else (200, {"choices": [{"token_ids": [7]}]})))

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


worker = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])  # as vLLM's engine is a child
with Path(os.environ["VLLM_STAND_IN_LOG"]).open("a") as log:
    print(json.dumps({"pids": [os.getpid(), worker.pid], "share": options.gpu_memory_utilization}), file=log)
HTTPServer((options.host, options.port), Handler).serve_forever()

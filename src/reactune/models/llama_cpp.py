"""A local model at 8 bits, on a `llama-server` that lives as long as the model is open."""

import ctypes
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import torch

from reactune.config.schema import ApiConfig, ModelConfig
from reactune.core.errors import InputError, ReactuneError
from reactune.models.gguf_file import usual_context, write_gguf
from reactune.models.remote import RemoteModel
from reactune.models.weights import load_merged

SLOTS = 8
_SECONDS_TO_START = 300
_SECONDS_TO_REPLY = 3600  # a request may wait behind many others
_PR_SET_PDEATHSIG = 1


class LlamaCppModel(RemoteModel):
    def __init__(self, config: ModelConfig, tuned: Path | None, context_tokens: int | None) -> None:
        if not shutil.which("llama-server"):
            raise InputError("The engine llama.cpp needs the program llama-server on PATH. Install llama.cpp.")
        network, template = load_merged(config, tuned)
        context_tokens, key = context_tokens or usual_context(network), secrets.token_hex()
        with ExitStack() as started:
            weights = Path(started.enter_context(TemporaryDirectory(prefix="reactune-")), "model.gguf")
            write_gguf(network, template, "q8_0", weights)
            del network
            url = started.enter_context(llama_server(weights, context_tokens, key))
            api = ApiConfig(model=config.model, base_url=url, timeout=_SECONDS_TO_REPLY, retries=1)
            super().__init__(api, "llama.cpp", context_tokens=context_tokens, template=template, key=key)
            self._started = started.pop_all()

    async def aclose(self) -> None:
        with self._started:
            await super().aclose()


@contextmanager
def llama_server(weights: Path, context_tokens: int, key: str) -> Iterator[str]:
    """Yield its base URL once it answers. Without a key, any web page could use it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [
        *("llama-server", "--model", weights, "--jinja", "--host", "127.0.0.1", "--port", port),
        *("--parallel", SLOTS, "--ctx-size", SLOTS * context_tokens, "--threads", torch.get_num_threads()),
        *("--top-k", 0, "--top-p", 1, "--min-p", 0),  # its defaults would narrow every sample
    ]
    log = weights.with_suffix(".log")
    with (
        log.open("wb") as output,
        subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=output,
            env=os.environ | {"LLAMA_API_KEY": key},
            start_new_session=True,  # Ctrl-C is for reactune, which then stops it
            preexec_fn=_end_with_parent if sys.platform == "linux" else None,
        ) as process,
    ):
        try:
            _wait_until_up(process, f"http://127.0.0.1:{port}/health", log)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def _end_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _wait_until_up(process: "subprocess.Popen[bytes]", health_url: str, log: Path) -> None:
    deadline = time.monotonic() + _SECONDS_TO_START
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if httpx2.get(health_url, trust_env=False).is_success:
                return
        time.sleep(0.1)
    last_words = " ".join(log.read_text("utf-8", "replace").splitlines()[-3:])
    raise ReactuneError(f"llama-server did not start. If memory is short, lower agent.context_tokens. {last_words}")

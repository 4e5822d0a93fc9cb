"""A local model at 8 bits, on a `llama-server` that lives as long as the model is open."""

import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from reactune.config.schema import ApiConfig, ModelConfig
from reactune.models.api.remote import RemoteModel
from reactune.models.gguf_file import usual_context, write_gguf
from reactune.models.servers.process import SECONDS_TO_REPLY, server_process
from reactune.models.weights import load_merged

SLOTS = 8


class LlamaCppModel(RemoteModel):
    def __init__(self, config: ModelConfig, tuned: Path | None, context_tokens: int | None) -> None:
        network, template = load_merged(config, tuned)
        context_tokens, key = context_tokens or usual_context(network), secrets.token_hex()
        with ExitStack() as started:
            weights = Path(started.enter_context(TemporaryDirectory(prefix="reactune-")), "model.gguf")
            write_gguf(network, template, "q8_0", weights)
            del network
            url = started.enter_context(llama_server(weights, context_tokens, key))
            api = ApiConfig(model=config.model, base_url=url, timeout=SECONDS_TO_REPLY, retries=1)
            super().__init__(api, "llama.cpp", context_tokens=context_tokens, template=template, key=key)
            self._started = started.pop_all()

    async def aclose(self) -> None:
        with self._started:
            await super().aclose()


@contextmanager
def llama_server(weights: Path, context_tokens: int, key: str) -> Iterator[str]:
    """Yield its base URL once it answers."""
    command = [
        *("llama-server", "--model", weights, "--jinja"),
        *("--parallel", SLOTS, "--ctx-size", SLOTS * context_tokens, "--threads", torch.get_num_threads()),
        *("--top-k", 0, "--top-p", 1, "--min-p", 0),  # its defaults would narrow every sample
    ]
    with server_process(command, {"LLAMA_API_KEY": key}, weights.with_suffix(".log")) as server:
        yield server.url

"""Language models behind one async call. torch and aiohttp are imported only when a model is opened."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from reactune.config.schema import ModelConfig, TeacherConfig
from reactune.core.errors import InputError, ReactuneError
from reactune.models.base import Model

_PROGRAMS = {"llama.cpp": "llama-server", "vllm": "vllm"}


def engine_of(config: ModelConfig) -> str:
    if (program := _PROGRAMS.get(config.engine)) and not shutil.which(program):
        raise InputError(f"The engine {config.engine} needs {program} on PATH. Install it, or set the engine to auto.")
    if config.engine != "auto":
        return config.engine
    if not shutil.which("vllm"):
        return "torch"
    from reactune.models import hardware
    from reactune.models.servers import vllm

    return "vllm" if hardware.choose(config)[0] == "cuda" and vllm.suits(config) else "torch"


def open_model(
    config: ModelConfig,
    *,
    context_tokens: int | None = None,
    tuned: Path | None = None,
    spending: Path | None = None,
    beside: Sequence[ModelConfig] | None = None,
) -> Model:
    """Open the configured model or, given `tuned`, what training made of it. `spending` records an API's use.

    `beside` names all the models that may be opened while this one is. It then takes what they leave of a GPU.
    """
    if isinstance(config, TeacherConfig) and config.base_url:
        from reactune.models.api.meter import Meter
        from reactune.models.api.remote import RemoteModel

        return RemoteModel(
            config, config.role, meter=Meter(config.role, config, spending), context_tokens=context_tokens
        )

    engine = engine_of(config)
    if engine == "vllm":
        from reactune.models.servers.vllm import VllmModel

        return VllmModel(config, tuned, context_tokens, beside)

    if engine == "llama.cpp":
        from reactune.models.servers.llama_cpp import LlamaCppModel

        return LlamaCppModel(config, tuned, context_tokens)

    from reactune.models import hardware
    from reactune.models.torch_engine.local import LocalModel
    from reactune.models.weights import load_for_inference

    try:
        network, template = load_for_inference(config, tuned)
    except (RuntimeError, MemoryError) as error:
        if not hardware.is_out_of_memory(error):
            raise
        raise ReactuneError(
            f"The weights of {config.model} do not fit in the memory that is free. Free some, or use a smaller model."
        ) from None
    return LocalModel(str(config.model), network, template, context_tokens=context_tokens, beside=beside)

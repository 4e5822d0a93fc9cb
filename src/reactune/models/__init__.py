"""Language models behind one async call. torch and aiohttp are imported only when a model is opened."""

from pathlib import Path

from reactune.config.schema import ModelConfig, TeacherConfig
from reactune.models.base import Model


def open_model(
    config: ModelConfig, *, context_tokens: int | None = None, tuned: Path | None = None, spending: Path | None = None
) -> Model:
    """Open the configured model or, given `tuned`, what training made of it. `spending` records an API's use."""
    if isinstance(config, TeacherConfig) and config.base_url:
        from reactune.models.meter import Meter
        from reactune.models.remote import RemoteModel

        return RemoteModel(
            config, config.role, meter=Meter(config.role, config, spending), context_tokens=context_tokens
        )

    if config.engine == "llama.cpp":
        from reactune.models.llama_cpp import LlamaCppModel

        return LlamaCppModel(config, tuned, context_tokens)

    from reactune.models.local import LocalModel
    from reactune.models.weights import load_for_inference

    return LocalModel(str(config.model), *load_for_inference(config, tuned), context_tokens=context_tokens)

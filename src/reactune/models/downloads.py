"""Which models a config runs on this machine, and fetching them into the hub's cache."""

from pathlib import Path

from reactune.config import Config
from reactune.errors import InputError

_NEEDED = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
# Other formats of the same weights, and training logs.
_NOT_NEEDED = ["*/*", "consolidated*"]


def local_models(config: Config) -> list[tuple[str, str | None]]:
    """Each one's name and revision."""
    sections = [config.student, *(one for one in (config.teacher, config.judge) if not one.base_url)]
    models = [
        *((one.model, one.revision) for one in sections),
        *((one.model, None) for one in config.variants.values()),
    ]
    return list(dict.fromkeys((name, revision) for name, revision in models if name))


def download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    if Path(name).is_dir():
        return Path(name)
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=_NEEDED, ignore_patterns=_NOT_NEEDED))
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot download the model {name}: {cause}") from error

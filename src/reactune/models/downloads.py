"""Which models a config runs on this machine, and fetching them into the hub's cache."""

import json
from fnmatch import fnmatch
from pathlib import Path

import httpx2

from reactune.config.schema import Config
from reactune.core.errors import InputError

_NEEDED = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
# Other formats of the same weights, and training logs.
_NOT_NEEDED = ["*/*", "consolidated*", "*_results.json", "trainer_state.json"]


def local_models(config: Config) -> list[tuple[str, str | None]]:
    """Each one's name and revision."""
    sections = [config.student, *(one for one in config.prompted if not one.base_url)]
    models = [
        *((one.model, one.revision) for one in sections),
        *((one.model, None) for one in config.variants.values()),
    ]
    return list(dict.fromkeys((name, revision) for name, revision in models if name))


def _is_needed(file: str) -> bool:
    return any(fnmatch(file, one) for one in _NEEDED) and not any(fnmatch(file, one) for one in _NOT_NEEDED)


def download(name: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download, model_info

    if Path(name).is_dir():
        return Path(name)
    try:
        # Not `snapshot_download`: it lists files by a route that some mirrors of the hub lack.
        files = (one.rfilename for one in model_info(name, revision=revision).siblings or ())
        paths = [hf_hub_download(name, file, revision=revision) for file in files if _is_needed(file)]
    except (OSError, ValueError, httpx2.HTTPError) as error:
        if cached := _cached(name, revision):
            return cached
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot download the model {name}: {cause}") from error
    if not paths:
        raise InputError(f"Cannot download the model {name}: it has no config and no safetensors weights.")
    return Path(paths[0]).parent


def _cached(name: str, revision: str | None) -> Path | None:
    """The model's folder in the cache, if it has a tokenizer and every shard of the weights."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, "config.json", revision=revision)
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    index = folder / "model.safetensors.index.json"
    shards = json.loads(index.read_bytes())["weight_map"].values() if index.exists() else ["model.safetensors"]
    has_tokenizer = any((folder / file).exists() for file in ("tokenizer.json", "tokenizer.model", "vocab.json"))
    return folder if has_tokenizer and all((folder / shard).exists() for shard in shards) else None

"""The config.json of merged weights, in the words that programs other than transformers read."""

import json
from pathlib import Path
from typing import Any

from transformers import PreTrainedConfig

from reactune.core.files import write_text

# What saving or training may have changed.
_FROM_THE_SAVED = ("dtype", "vocab_size", "tie_word_embeddings", "bos_token_id", "eos_token_id", "pad_token_id")


def restore_published_keys(file: Path, base_model: str, revision: str | None) -> None:
    """transformers 5 renames keys as it saves. MLX does not find `rope_theta` then, and takes a default in silence."""
    saved = json.loads(file.read_bytes())
    config = _published(base_model, revision)
    if config.get("model_type") != saved["model_type"]:  # only a multimodal model's text part was loaded
        config = dict(saved)
    config |= {name: saved[name] for name in _FROM_THE_SAVED if name in saved}
    config["torch_dtype"] = saved["dtype"]
    rope = dict(config.get("rope_parameters") or {})
    if theta := rope.pop("rope_theta", None):  # the base model was itself saved by transformers 5
        config["rope_theta"] = theta
        if rope.get("rope_type", "default") != "default":
            config["rope_scaling"] = rope
    write_text(file, json.dumps(config, indent=2, sort_keys=True) + "\n")


def _published(name: str, revision: str | None) -> dict[str, Any]:
    try:
        config = PreTrainedConfig.get_config_dict(name, revision=revision)[0]
    except OSError:  # a full fine-tune needs nothing else of its base model, which may be out of reach
        return {}
    return {key: value for key, value in config.items() if not key.startswith("_") and key != "quantization_config"}

"""Loading tokenizers and weights from the hub or a folder."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from reactune.config.schema import ModelConfig
from reactune.core.errors import InputError
from reactune.models import hardware
from reactune.models.call_rules import adopt_rules
from reactune.models.template import ChatTemplate

# Of the memory. Loading holds the stored weights too, and an export its own.
_SHARE_FOR_MERGING = 1 / 3

# PEFT imports bitsandbytes wherever it is installed, which then warns of an optional kernel that nothing here uses.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)


@contextmanager
def _loading(name: object) -> Iterator[None]:
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load the model {name} from a folder or the hub: {cause}") from error


def load_template(name: str, revision: str | None = None) -> ChatTemplate:
    """That of a model as it was published."""
    template = load_saved_template(name, revision)
    # TRL takes seconds to import, and most templates need no rules.
    if "tool_calls" in str(template.tokenizer.chat_template) and not template.writes_json_calls:
        adopt_rules(template.tokenizer)
    return template


def load_saved_template(name: str | Path, revision: str | None = None) -> ChatTemplate:
    """That of a student, just as it was trained."""
    with _loading(name):
        return ChatTemplate(AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False))


def load_shape(name: str | Path, revision: str | None) -> Any:
    """The model's config, without its weights."""
    with _loading(name):
        return AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)


@cache
def load_skeleton(name: str, revision: str | None) -> Any:
    """The network, without reading or downloading any weight."""
    shape = load_shape(name, revision)
    with _loading(name), torch.device("meta"):
        return AutoModelForCausalLM.from_config(shape, trust_remote_code=False)


@cache
def count_parameters(name: str, revision: str | None) -> int:
    return int(load_skeleton(name, revision).num_parameters())


def stored_quantisation(name: str | Path, revision: str | None) -> str | None:
    method: str | None = (getattr(load_shape(name, revision), "quantization_config", None) or {}).get("quant_method")
    return method


def dequantising(name: str | Path, revision: str | None) -> dict[str, Any]:
    """The options that load an FP8 or MXFP4 checkpoint as plain weights. Its own cannot be trained, or merged into."""
    kind = {"fp8": transformers.FineGrainedFP8Config, "mxfp4": transformers.Mxfp4Config}.get(
        stored_quantisation(name, revision) or ""
    )
    return {"quantization_config": kind(dequantize=True)} if kind else {}


def load_network(name: str | Path, revision: str | None, dtype: torch.dtype | str, **options: Any) -> Any:
    hardware.keep_freed_memory()
    hardware.limit_kernel_caches()
    with _loading(name):
        # On a GPU, transformers would otherwise download kernels from the hub and run them, and fail if it is offline.
        return AutoModelForCausalLM.from_pretrained(
            name, revision=revision, dtype=dtype, trust_remote_code=False, use_kernels=False, **options
        )


def load_merged(config: ModelConfig, tuned: Path | None) -> tuple[Any, ChatTemplate]:
    """In full precision, whatever it is then saved in: a small update rounds to nothing in a short number."""
    name, on_cpu = str(config.model), config.model_copy(update={"device": "cpu", "dtype": "float32"})
    is_large = 4 * count_parameters(name, config.revision) > _SHARE_FOR_MERGING * hardware.capacity("cpu")
    network, template = load_for_inference(on_cpu, tuned, _load_through_disk if is_large else load_network)
    if getattr(network.config, "quantization_config", None):
        raise InputError(f"{config.model} is quantised already. Use the model that it was made from.")
    return network, template


def _load_through_disk(name: str | Path, revision: str | None, dtype: torch.dtype, **options: Any) -> Any:
    """Each weight is widened into a temporary file, of which the system keeps in memory only what it has room for."""
    network = load_network(name, revision, "auto", **options)
    with TemporaryFile() as file:
        for weight in network.parameters():
            if weight.is_floating_point() and weight.dtype != dtype:
                start, wide = file.seek(0, os.SEEK_END), weight.detach().to(dtype).flatten().numpy()
                file.write(wide.data)
                file.flush()
                weight.data = torch.from_numpy(np.memmap(file, wide.dtype, "r+", start, wide.shape)).view(weight.shape)
    return network


def load_for_inference(
    config: ModelConfig, tuned: Path | None, load: Callable[..., Any] = load_network
) -> tuple[Any, ChatTemplate]:
    device, dtype = hardware.choose(config)
    name = str(config.model)
    template = load_saved_template(tuned) if tuned else load_template(name, config.revision)
    if tuned is None:
        network = load(name, config.revision, dtype)
    elif (tuned / "adapter_config.json").exists():
        from peft import PeftModel

        from reactune.models.merging import merged

        base = load(name, config.revision, dtype, **dequantising(name, config.revision))
        with _loading(tuned):
            network = merged(PeftModel.from_pretrained(base, tuned, torch_device="cpu"))
    else:
        network = load(tuned, None, dtype)
    return network.to(device).eval(), template


def is_multimodal(shape: Any) -> bool:
    return shape.get_text_config() is not shape


def context_limit(shape: Any, wanted: int | None) -> int:
    return min(filter(None, (wanted, getattr(shape.get_text_config(), "max_position_embeddings", None))), default=2**20)


def end_tokens(settings: Any, template: ChatTemplate) -> list[int]:
    """A base model that was given a chat template does not know that its end of a turn is one."""
    own = getattr(settings, "eos_token_id", None)
    ends = [template.end_of_turn, *(own if isinstance(own, list) else [own])]
    return [token for token in dict.fromkeys(ends) if token is not None]

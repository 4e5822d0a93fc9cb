"""The network that is trained: its weights in the method's precision, and its adapter."""

import re
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, PeftModel
from transformers import BitsAndBytesConfig

from reactune.config.schema import ModelConfig, TrainConfig
from reactune.core.errors import InputError
from reactune.models import hardware
from reactune.models.weights import dequantising, load_network, load_skeleton, stored_quantisation
from reactune.stages.train import ranks
from reactune.stages.train.anatomy import adapted_layers, besides_text, expert_weights


def load_trainable(model: ModelConfig, settings: TrainConfig, start: Path | None) -> tuple[Any, LoraConfig | None]:
    """With the adapter that the trainer is to add, unless it goes on from the student at `start`."""
    name, revision = str(model.model), model.revision
    if settings.method == "full":
        source, version = start or name, None if start else revision
        # Weights that are updated stay in fp32: a small update rounds to nothing in bf16.
        network = load_network(source, version, torch.float32, **dequantising(source, version))
    elif settings.method == "qlora":
        network = _in_four_bits(model)
    else:
        device, dtype = hardware.choose(model)
        # Straight to the GPU, which may have more room than the host.
        place = {"device_map": {"": ranks.local_rank()}} if device == "cuda" and not ranks.is_sharded() else {}
        network = load_network(name, revision, dtype, **place, **dequantising(name, revision))
    for part in besides_text(network):  # no gradient reaches them, and DDP would wait for one
        network.get_submodule(part).requires_grad_(False)
    if settings.method == "full":
        return network, None
    if start:
        return PeftModel.from_pretrained(network, start, is_trainable=True, torch_device="cpu"), None
    return network, adapter_for(load_skeleton(name, revision), settings, revision)


def adapter_for(skeleton: Any, settings: TrainConfig, revision: str | None) -> LoraConfig:
    unused = besides_text(skeleton)
    # In a mixture, PEFT would take `all-linear` to include the experts.
    names = sorted({path.rpartition(".")[2] for path in adapted_layers(skeleton)})
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules=names if expert_weights(skeleton) else "all-linear",
        exclude_modules=rf"({'|'.join(map(re.escape, unused))})(\..*)?" if unused else None,
        revision=revision,
    )


def why_not_in_four_bits(model: ModelConfig) -> str | None:
    name, revision = str(model.model), model.revision
    if expert_weights(load_skeleton(name, revision)):
        return "A mixture of experts in 4 bits cannot be sharded." if ranks.is_sharded() else None
    if (method := stored_quantisation(name, revision)) not in (None, "bitsandbytes"):
        return f"{name} is stored in {method}, and cannot be loaded in 4 bits. Use the model that it was made from."
    return None


def _in_four_bits(model: ModelConfig) -> Any:
    name, revision, (device, dtype) = str(model.model), model.revision, hardware.choose(model)
    if reason := why_not_in_four_bits(model):
        raise InputError(reason)
    place = ranks.local_rank() if device == "cuda" else device
    if expert_weights(load_skeleton(name, revision)):
        return _with_four_bit_experts(load_network(name, revision, dtype, **dequantising(name, revision)), place)
    four_bits = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        bnb_4bit_quant_storage=dtype,  # FSDP shards only floating-point tensors
    )
    # One pass in eval mode, as for DPO's reference, and bitsandbytes on a CPU repacks the weights for inference.
    return load_network(name, revision, dtype, quantization_config=four_bits, device_map={"": place}).train()


def _with_four_bit_experts(network: Any, place: int | str) -> Any:
    """transformers quantises only linear layers, which are 3% of Qwen3-30B-A3B. Those stay as they are here."""
    from bitsandbytes.nn.parametrize import replace_parameter_4bit

    for name in list(expert_weights(network)):
        path, _, leaf = name.rpartition(".")
        replace_parameter_4bit(network.get_submodule(path).to(place), leaf, compress_statistics=True, quant_type="nf4")
    return network.to(place).train()

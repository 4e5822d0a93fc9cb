"""A model as one GGUF file, for llama.cpp and Ollama."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import torch

from reactune.core.errors import InputError
from reactune.models.template import ChatTemplate

_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "smollm3": gguf.MODEL_ARCH.SMOLLM3,
    "granite": gguf.MODEL_ARCH.GRANITE,
    "granitemoehybrid": gguf.MODEL_ARCH.GRANITE,  # Granite 4, where it has neither experts nor Mamba layers
}
# In these, llama.cpp rotates neighbouring rows of a head, where transformers pairs its two halves.
_ROTATE_NEIGHBOURS = (gguf.MODEL_ARCH.LLAMA, gguf.MODEL_ARCH.SMOLLM3, gguf.MODEL_ARCH.GRANITE)
# llama.cpp knows by name how a tokenizer splits text. These differ in how they split digits.
_SPLITTERS = {r"|\\p{N}{1,3}|": "llama-bpe", r"|\\p{N}|": "qwen2", '"individual_digits": true': "smollm"}
_BLOCK = 32
_USUAL_CONTEXT = 8192


def what_gguf_lacks(config: Any, template: ChatTemplate) -> str | None:
    """The part of this model for which no GGUF can be written, if there is one."""
    if config.model_type not in _ARCHITECTURES:
        return f"the architecture {config.model_type}"
    if getattr(config, "num_local_experts", 0):
        return "a mixture of experts"
    with_rope = [bool(one) for one in getattr(config, "no_rope_layers", ())]
    if (
        config.rope_parameters["rope_type"] not in ("default", "llama3")
        or getattr(config, "sliding_window", None)
        or set(getattr(config, "layer_types", None) or ()) - {"full_attention"}
        or getattr(config, "position_embedding_type", "rope") != "rope"
        or with_rope != [layer % 4 != 3 for layer in range(len(with_rope))]  # llama.cpp has this pattern built in
    ):
        return "this kind of attention"
    return None if _splitter(_saved_tokenizer(template)) else "this kind of tokenizer"


def usual_context(network: Any) -> int:
    """llama.cpp takes the memory for a whole context at its start, so a very long one is not the default."""
    return int(min(network.config.max_position_embeddings, _USUAL_CONTEXT))


def write_gguf(network: Any, template: ChatTemplate, precision: str, path: Path) -> None:
    config = network.config
    if part := what_gguf_lacks(config, template):
        raise InputError(f"No GGUF can be written for {part}. Export --to merged, and use llama.cpp's own converter.")
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[_ARCHITECTURES[config.model_type]])
    writer.add_name("student")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{precision.upper()}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    _add_shape(writer, network)
    _add_tokenizer(writer, template, config.vocab_size)
    _add_weights(writer, network, precision)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_shape(writer: gguf.GGUFWriter, network: Any) -> None:
    config, frequencies = network.config, network.model.rotary_emb.inv_freq
    width, base = 2 * len(frequencies), config.rope_parameters["rope_theta"]
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(getattr(config, "shared_intermediate_size", config.intermediate_size))
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(width)
    writer.add_value_length(width)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_dimension_count(width)
    writer.add_rope_freq_base(base)
    if config.rope_parameters["rope_type"] == "llama3":
        unscaled = base ** -(torch.arange(0, width, 2) / width)
        writer.add_tensor("rope_freqs.weight", (unscaled / frequencies).numpy())
    if _ARCHITECTURES[config.model_type] == gguf.MODEL_ARCH.GRANITE:
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def _saved_tokenizer(template: ChatTemplate) -> Any:
    return json.loads(template.tokenizer.backend_tokenizer.to_str())


def _splitter(saved: Any) -> str | None:
    rules = json.dumps(saved["pre_tokenizer"])
    name = next((name for mark, name in _SPLITTERS.items() if mark in rules), "gpt-2")
    if saved["model"]["type"] != "BPE" or "ByteLevel" not in rules or (name == "gpt-2" and "Split" in rules):
        return None
    # The two split alike, but llama-bpe takes a whole word from the vocabulary before it tries any merge.
    return "dbrx" if name == "llama-bpe" and not saved["model"]["ignore_merges"] else name


def _add_tokenizer(writer: gguf.GGUFWriter, template: ChatTemplate, size: int) -> None:
    tokenizer = template.tokenizer
    saved = _saved_tokenizer(template)
    pieces, kinds = {number: piece for piece, number in tokenizer.get_vocab().items()}, gguf.TokenType
    added = {
        number: kinds.CONTROL if token.special else kinds.USER_DEFINED
        for number, token in tokenizer.added_tokens_decoder.items()
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(str(_splitter(saved)))
    writer.add_token_list([pieces.get(number, f"[PAD{number}]") for number in range(size)])
    writer.add_token_types([added.get(one, kinds.NORMAL if one in pieces else kinds.UNUSED) for one in range(size)])
    writer.add_token_merges([" ".join(pair) for pair in saved["model"]["merges"]])
    writer.add_eos_token_id(template.end_of_turn)
    if tokenizer.bos_token_id is not None:
        writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_add_bos_token(False)  # the chat template writes it, where there is one
    writer.add_chat_template(template.pinned_source)


def _add_weights(writer: gguf.GGUFWriter, network: Any, precision: str) -> None:
    config = network.config
    architecture = _ARCHITECTURES[config.model_type]
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, weight in _named_as_in_llama(network):
        module = name.split(".")[-2]
        if architecture in _ROTATE_NEIGHBOURS and module in heads:
            weight = weight.unflatten(0, (heads[module], 2, -1)).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType[_stored_as(weight, module, precision).upper()]
        known_as = str(names.get_name(name, try_suffixes=(".weight", ".bias")))
        writer.add_tensor(known_as, gguf.quantize(weight.numpy(), kind), raw_dtype=kind)


def _named_as_in_llama(network: Any) -> Iterator[tuple[str, torch.Tensor]]:
    for name, parameter in network.named_parameters():
        weight = parameter.detach()
        if "shared_mlp.input_linear" in name:
            for half, module in zip(weight.chunk(2), ("mlp.gate_proj", "mlp.up_proj"), strict=True):
                yield name.replace("shared_mlp.input_linear", module), half
        else:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), weight


def _stored_as(weight: torch.Tensor, module: str, precision: str) -> str:
    if weight.ndim == 1:
        return "f32"
    if precision == "f16" or weight.shape[-1] % _BLOCK:
        return "f16"
    # Four bits do most harm in the layer that chooses the token.
    return "q8_0" if module in ("embed_tokens", "lm_head") else precision

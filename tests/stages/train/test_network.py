"""Loading a network: its kernels, mixtures of experts, and checkpoints that are stored quantised."""

import json
from dataclasses import replace

import pytest
import torch
from peft import get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

import reactune
from benchmarks import shapes
from reactune.config.schema import ModelConfig, TrainConfig
from reactune.models import hardware
from reactune.models.weights import load_for_inference, load_merged
from reactune.stages.train.network import adapter_for, load_trainable
from tests.support import tiny_network

EXPERTS = {"num_experts_per_tok": 2, "initializer_range": 0.05}
MIXTURES = {
    "qwen3_moe": {"num_experts": 4, "moe_intermediate_size": 64, "mlp_only_layers": [0], **EXPERTS},
    "qwen2_moe": {"num_experts": 4, "moe_intermediate_size": 64, **EXPERTS},
    "mixtral": {"num_local_experts": 4, **EXPERTS},
    "gpt_oss": {"num_local_experts": 4, "max_position_embeddings": 131_072, **EXPERTS},
}
ATTENTION = {"q_proj", "k_proj", "v_proj", "o_proj"}


def saved(folder, tokenizer, family):
    for part in tiny_network(tokenizer, family, **MIXTURES.get(family, {"initializer_range": 0.05})), tokenizer:
        part.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("method", ["lora", "qlora", "full"])
def test_no_kernel_is_sought_on_the_hub_to_train_or_play(tiny_model, monkeypatch, method):
    """On a CPU the search finds nothing to fetch, so the search itself is what must not happen."""
    monkeypatch.setattr("transformers.modeling_utils.kernelize", lambda *_, **__: pytest.fail("it sought kernels"))
    model = ModelConfig(model=str(tiny_model), device="cpu")
    for network in load_trainable(model, TrainConfig(method=method), None)[0], load_for_inference(model, None)[0]:
        assert not network.train().eval().use_kernels


@pytest.mark.parametrize("family", MIXTURES)
def test_a_mixtures_adapter_is_on_attention_alone_at_one_rank(tokenizer, family):
    """vLLM loads such an adapter with no flag for experts."""
    network = tiny_network(tokenizer, family, **MIXTURES[family])
    tuned = get_peft_model(network, adapter_for(network, TrainConfig(), None))
    assert {name.split(".")[-4] for name, one in tuned.named_parameters() if one.requires_grad} == ATTENTION
    adapter = tuned.peft_config["default"]
    assert not (adapter.rank_pattern or adapter.alpha_pattern or adapter.target_parameters)


def test_qwen3_30b_has_13_million_weights_to_train(tokenizer):
    with torch.device("meta"):
        network = tiny_network(tokenizer, **shapes.QWEN3_30B_A3B)
        tuned = get_peft_model(network, adapter_for(network, TrainConfig(), None))
    trained, total = tuned.get_nb_trainable_parameters()
    assert (round(trained / 1e6), round(total / 1e9, 1)) == (13, 30.5)


def test_four_bits_reach_the_experts(tokenizer, tmp_path):
    model = ModelConfig(model=str(saved(tmp_path, tokenizer, "mixtral")), device="cpu", dtype="bfloat16")
    plain, small = (load_trainable(model, TrainConfig(method=method), None)[0] for method in ("lora", "qlora"))
    sizes = [sum(one.nbytes for name, one in net.named_parameters() if "experts" in name) for net in (plain, small)]
    assert sizes[0] == 4 * sizes[1]
    tokens = torch.arange(9, 30)[None]
    torch.testing.assert_close(small(tokens).logits, plain(tokens).logits, atol=0.2, rtol=0)


def as_fp8(folder):
    """In blocks, as Qwen publishes its own."""
    weights = load_file(folder / "model.safetensors")
    for name in [name for name in weights if name.endswith("proj.weight")]:
        weights[f"{name}_scale_inv"] = torch.full([side // 16 for side in weights[name].shape], 1 / 64)
        weights[name] = (64 * weights[name]).to(torch.float8_e4m3fn)
    return weights, {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [16, 16]}


def as_mxfp4(folder):
    """Two 4-bit numbers in a byte, and a power of two for every 32, as in gpt-oss."""
    weights = load_file(folder / "model.safetensors")
    for name in [name for name in weights if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        experts, inputs, outputs = weights.pop(name).shape
        weights[f"{name}_blocks"] = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        weights[f"{name}_scales"] = torch.full((experts, outputs, inputs // 32), 121, dtype=torch.uint8)
    return weights, {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "lm_head"]}


def quantised(folder, tokenizer, family, convert):
    weights, scheme = convert(saved(folder, tokenizer, family))
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": scheme}))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "convert", "method"),
    [
        ("qwen3", as_fp8, "lora"),
        ("gpt_oss", as_mxfp4, "lora"),
        ("gpt_oss", as_mxfp4, "qlora"),
        ("qwen3_moe", None, "qlora"),
    ],
)
def test_it_trains_and_exports_as_plain_weights(guided_run, tokenizer, tmp_path, family, convert, method):
    folder = tmp_path / "student"
    student = quantised(folder, tokenizer, family, convert) if convert else saved(folder, tokenizer, family)
    settings = {"student.model": str(student), "train": {"method": method, "learning_rate": 0.02}}
    adapter = reactune.train(guided_run, settings=settings, quiet=True)
    losses = json.loads((adapter / "reactune.json").read_text())["training"]["losses"]
    assert losses[-1][1] < losses[0][1]
    merged, info = AutoModelForCausalLM.from_pretrained(reactune.export(guided_run, "merged"), output_loading_info=True)
    assert not (getattr(merged.config, "quantization_config", None) or info["missing_keys"] or info["unexpected_keys"])


def test_a_model_too_large_for_the_memory_is_merged_on_disk_to_the_same_weights(tokenizer, tmp_path, monkeypatch):
    network, model = tiny_network(tokenizer).bfloat16(), ModelConfig(model=str(tmp_path / "base"))
    network.save_pretrained(tmp_path / "base")
    tuned = get_peft_model(network, replace(adapter_for(network, TrainConfig(), None), init_lora_weights=False))
    for part in tuned, tokenizer:
        part.save_pretrained(tmp_path / "adapter")
    in_memory = load_merged(model, tmp_path / "adapter")[0].state_dict()
    monkeypatch.setattr(hardware, "capacity", lambda _: 1)
    on_disk = load_merged(model, tmp_path / "adapter")[0].state_dict()
    torch.testing.assert_close(on_disk, in_memory, atol=0, rtol=0)
    assert not any(one.untyped_storage().resizable() for one in on_disk.values()), "torch owns none of them"


def test_fp8_is_loaded_as_the_numbers_that_it_stands_for_and_not_in_four_bits(tokenizer, tmp_path):
    model = ModelConfig(model=str(quantised(tmp_path, tokenizer, "qwen3", as_fp8)), device="cpu", dtype="float32")
    found = load_trainable(model, TrainConfig(), None)[0].state_dict()
    original = tiny_network(tokenizer, "qwen3", initializer_range=0.05).state_dict()
    torch.testing.assert_close(found, original, atol=1e-3, rtol=0.07)
    with pytest.raises(reactune.InputError, match="stored in fp8"):
        load_trainable(model, TrainConfig(method="qlora"), None)

"""Models of a published shape with random weights, which need no network. Memory and speed follow from the shape."""

from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from tempfile import mkdtemp
from unittest.mock import patch

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from benchmarks.workloads import DESK, WORDS, ToolHeavy
from reactune.models.weights import load_shape
from reactune.stages.train import network

DESK_ENV = "reactune.benchmarks.desk.env:DeskEnv"  # an entry point would need reactune installed


def _shape(model_type, hidden, inner, layers, heads, key_heads, **more):
    sizes = {"hidden_size": hidden, "intermediate_size": inner, "num_hidden_layers": layers}
    return {"model_type": model_type, **sizes, "num_attention_heads": heads, "num_key_value_heads": key_heads, **more}


_QWEN3 = {"head_dim": 128, "vocab_size": 151_936, "max_position_embeddings": 40_960}
_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": True}
_LONG_CONTEXT = {"max_position_embeddings": 131_072}
QWEN3_8B = _shape("qwen3", 4096, 12_288, 36, 32, 8, **_QWEN3)
QWEN3_30B_A3B = _shape("qwen3_moe", 2048, 6144, 48, 32, 4, **_QWEN3, **_EXPERTS)
GPT_OSS_20B = _shape("gpt_oss", 2880, 2880, 24, 64, 8, num_local_experts=32, vocab_size=201_088, **_LONG_CONTEXT)
LLAMA_1B = _shape("llama", 2048, 8192, 16, 32, 8)  # Llama 3.2 1B, less its large vocabulary
SMALL_LLAMA = _shape("llama", 256, 1024, 4, 4, 2)
TINY_LLAMA = _shape("llama", 64, 64, 1, 8, 8)
TINY_QWEN3 = _shape("qwen3", 64, 64, 1, 4, 2, head_dim=16)
TINY_QWEN3_MOE = TINY_QWEN3 | _EXPERTS | {"model_type": "qwen3_moe", "num_experts": 8, "moe_intermediate_size": 64}

PLAIN_CHAT = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
QWEN3_CHAT = files("trl").joinpath("chat_templates/qwen3.jinja").read_text("utf-8")


def save(folder, shape, work, chat):
    """A config, and a tokenizer that is trained on the desk's exemplars."""
    pieces, marks = ByteLevelBPETokenizer(), ["<|im_start|>", "<|im_end|>", "<think>", "</think>"]
    text = [*(turn.content for turn in work.few_shot_agent().prompt.shared), " ".join(["", *WORDS])]
    pieces.train_from_iterator(text, 2048, min_frequency=1, special_tokens=marks, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token=marks[1], chat_template=chat)
    ends = dict.fromkeys(("eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    config = AutoConfig.for_model(**{"vocab_size": len(tokenizer), "max_position_embeddings": 8192, **ends, **shape})
    for part in tokenizer, config:
        part.save_pretrained(folder)


def random_network(folder, device, dtype):
    torch.manual_seed(0)
    with torch.device(device):
        return AutoModelForCausalLM.from_config(load_shape(folder, None), dtype=dtype)


@contextmanager
def random_weights(device):
    """A folder that has no weights gets them on the device, which spares the disk 60 GB."""
    load = network.load_network

    def load_or_make(name, revision, dtype, **options):
        if Path(name).is_dir() and not any(Path(name).glob("*.safetensors")):
            return random_network(name, device, dtype)
        return load(name, revision, dtype, **options)

    with patch.object(network, "load_network", load_or_make):
        yield


def work_on(home, shape, chat, kind, count, train, **options):
    """A workload of that kind, whose student has this shape."""
    folder = mkdtemp(dir=home)
    agent = {"max_observation_chars": 10**6}
    settings = {"env.name": DESK_ENV, "student.model": folder, "agent": agent, "train": {"learning_rate": 2e-4} | train}
    work = kind(DESK, count, count, settings, **options)
    save(folder, shape, work, chat)
    return work


def tool_heavy(home, shape, *, chat=QWEN3_CHAT, turns=30, words=20_000, count=2, **train):
    return work_on(
        home, shape, chat, ToolHeavy, count, {"epochs": 2, "batch_size": 2} | train, turns=turns, words=words
    )

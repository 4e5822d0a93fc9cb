"""What vLLM is started with, and what happens when it fails. test_real_vllm.py has the rest."""

import asyncio
import os
import sys
from contextlib import aclosing, nullcontext

import psutil
import pytest
import torch
from peft import LoraConfig, get_peft_model

import reactune
from reactune.config.schema import JudgeConfig, ModelConfig
from reactune.core.messages import Message
from reactune.models import engine_of, open_model
from reactune.models.base import CacheHandle, OutsideFault, Sampling
from reactune.models.servers import vllm
from reactune.models.servers.vllm_adapter import Adapter
from tests.support import TESTS, read_lines, tiny_network, wait_until

CHAT = [Message(role="user", content="What is 2 and 2?")]


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Puts the stand-in on PATH, and reads its starts. None of its processes may be left."""
    (program := tmp_path / "vllm").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{TESTS / "vllm_stand_in.py"}" "$@"')
    program.chmod(0o755)
    (log := tmp_path / "starts.jsonl").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("VLLM_STAND_IN_LOG", str(log))
    yield lambda: read_lines(log)
    wait_until(lambda: all(has_ended(pid) for start in read_lines(log) for pid in start["pids"]))


@pytest.fixture(scope="module")
def adapter(tmp_path_factory, tokenizer):
    folder = tmp_path_factory.mktemp("adapter")
    for part in (get_peft_model(tiny_network(tokenizer), LoraConfig(r=20)), tokenizer):
        part.save_pretrained(folder)
    return folder


@pytest.fixture
def use(tiny_model, adapter, started):
    """Opens the adapter on the stand-in, and asks it one thing."""

    async def ask(before=lambda model: None, **options):
        config = ModelConfig(model=str(tiny_model), engine="vllm")
        async with aclosing(open_model(config, tuned=adapter, **options)) as model:
            before(model)
            return model, await model.generate(CHAT, Sampling(1), CacheHandle())

    return lambda **options: asyncio.run(ask(**options))


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    return lambda free, total: monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free * 1e9, total * 1e9))


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill(model):
    model._server.process.process.kill()
    model._server.process.process.wait()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [
        ("refuses adapters", reactune.ReactuneError, "did not load the adapter: LoRA rank 64"),
        ("is overloaded", OutsideFault, "Too many requests"),
        ("loses its engine", reactune.ReactuneError, "vLLM has stopped.*a kernel failed"),
        ("is too old", reactune.ReactuneError, "Upgrade it"),
    ],
)
def test_a_fault_is_named(use, monkeypatch, fault, error, words):
    monkeypatch.setenv("VLLM_STAND_IN_FAULT", fault)
    with pytest.raises(error, match=words):
        use()


@pytest.mark.slow
def test_a_server_that_dies_is_missed_and_one_that_died_while_kept_is_started_again(use, started):
    with vllm.servers_kept():
        with pytest.raises(reactune.ReactuneError, match="vLLM has stopped"):
            use(before=kill)
        kill(use()[0])
        assert [use()[1].token_ids for _ in range(2)] == [(7,), (7,)]
    assert len(started()) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("others", "is_kept", "free", "total", "gigabytes"),
    [
        ("unknown", False, 80, 80, 3.2),
        ("none", False, 80, 80, 73.6),
        ("none", False, 40, 80, 36.8),
        ("a judge", False, 80, 80, 70.4),
        ("none", True, 80, 80, 3.2),  # the trainer needs the rest
        ("none", True, 8, 8, 7.4),  # too large to stay beside a trainer anyway
    ],
)
def test_it_takes_the_memory_that_nothing_else_needs(
    use, started, gpu, tiny_model, others, is_kept, free, total, gigabytes
):
    gpu(free, total)
    beside = {"unknown": None, "none": [JudgeConfig()], "a judge": [JudgeConfig(model=str(tiny_model))]}[others]
    with vllm.servers_kept() if is_kept else nullcontext():
        use(beside=beside)
    assert started()[0]["share"] * total == pytest.approx(gigabytes, abs=0.15)


@pytest.mark.slow
def test_an_arm_that_plays_alone_gets_the_gpu(guided_run, started, gpu):
    gpu(80, 80)
    settings = {"student.engine": "vllm", "agent.max_steps": 1}
    reactune.compare(guided_run, arms=["student-zero-shot"], settings=settings, quiet=True)
    assert started()[0]["share"] > 0.9


@pytest.mark.parametrize(
    ("family", "targets", "flags"),
    [
        ("llama", "all-linear", [32]),
        ("qwen3_moe", ["q_proj", "o_proj"], [32, "--lora-target-modules", "o_proj", "q_proj"]),
        ("qwen3_moe", "all-linear", [64, "--enable-mixed-moe-lora-format"]),
    ],
)
def test_the_flags_follow_the_adapter(tokenizer, tmp_path, family, targets, flags):
    network = tiny_network(
        tokenizer, family, **({"num_experts": 8, "moe_intermediate_size": 8} if "moe" in family else {})
    )
    get_peft_model(network, LoraConfig(r=20, target_modules=targets)).save_pretrained(tmp_path)
    adapter = Adapter.find(tmp_path)
    assert adapter.server_flags(network.config) == ["--enable-lora", "--max-lora-rank", *flags]
    assert adapter.load_fields["is_3d_lora_weight"] == ("--enable-mixed-moe-lora-format" in flags)


def test_auto_picks_it_on_cuda_where_it_is_installed(tiny_model, started, tmp_path, monkeypatch):
    def picked(**settings):
        return engine_of(ModelConfig(model=str(tiny_model), **settings))

    assert picked(device="cpu") == "torch"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    assert (picked(), picked(dtype="float32"), picked(engine="torch")) == ("vllm", "torch", "torch")
    monkeypatch.setenv("PATH", str(tmp_path / "nowhere"))
    assert picked() == "torch"
    with pytest.raises(reactune.InputError, match="vllm on PATH"):
        picked(engine="vllm")

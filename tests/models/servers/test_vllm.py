"""The engine that starts and stops vLLM, against a stand-in for it."""

import asyncio
import os
import sys
from contextlib import aclosing
from dataclasses import replace

import httpx2
import psutil
import pytest
import torch

import reactune
from reactune.config.schema import ModelConfig
from reactune.core.messages import Message
from reactune.models import engine_of, open_model
from reactune.models.base import CacheHandle, ContextFull, Sampling
from reactune.models.servers import vllm
from tests.support import TESTS, read_lines, wait_until

CHAT = [Message(role="user", content="What is 2 and 2?")]


@pytest.fixture
def events(tmp_path, monkeypatch):
    """Puts the stand-in on PATH, and reads what it has recorded."""
    (program := tmp_path / "vllm").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{TESTS / "vllm_stand_in.py"}" "$@"')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("VLLM_STAND_IN_LOG", str(tmp_path / "events.jsonl"))
    return lambda kind: [event for event in read_lines(tmp_path / "events.jsonl") if kind in event]


def has_ended(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


@pytest.mark.slow
def test_each_adapter_is_loaded_into_one_server_and_writes_what_torch_does(guided_run, tiny_model, events, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    students = [
        reactune.train(guided_run, name=name, settings={"train": {"learning_rate": rate, "lora_rank": 20}}, quiet=True)
        for name, rate in (("one", 0.01), ("two", 0.1))
    ]

    async def reply(tuned, **settings):
        async with aclosing(open_model(ModelConfig(model=str(tiny_model), **settings), tuned=tuned)) as model:
            sampling = Sampling(12, is_complete=lambda text: len(text) > 8, logprobs=True, alternatives=2)
            written = await model.generate(CHAT, sampling, CacheHandle())
        assert len(written.logprobs) == len(written.token_ids)
        assert [logprob for _, logprob in written.alternatives[:-1]] == pytest.approx(written.logprobs[:1], abs=1e-3)
        alternatives = tuple(token for token, _ in written.alternatives)
        return replace(written, logprobs=tuple(round(one, 1) for one in written.logprobs), alternatives=alternatives)

    expected = [asyncio.run(reply(one, engine="torch", dtype="float32")) for one in students]
    with vllm.servers_kept():
        assert [asyncio.run(reply(one, engine="vllm")) for one in students] == expected
    assert expected[0] != expected[1]
    assert events("loaded") == [{"loaded": "one", "adapters": 1}, {"loaded": "two", "adapters": 1}]
    [started] = events("started")
    assert started["host"] == "127.0.0.1"
    wait_until(lambda: has_ended(started["started"]) and has_ended(started["worker"]))


@pytest.mark.slow
def test_the_server_needs_its_key_takes_its_share_and_is_missed_when_it_dies(tiny_model, events, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (80e9, 80e9))

    async def use():
        async with aclosing(open_model(ModelConfig(model=str(tiny_model), engine="vllm"), context_tokens=64)) as model:
            assert httpx2.post(f"{model._server.process.url}/completions", json={}).status_code == 401
            with pytest.raises(ContextFull):
                await model.generate(CHAT, Sampling(64), CacheHandle())
            model._server.process.process.kill()
            model._server.process.process.wait()
            await model.generate(CHAT, Sampling(1), CacheHandle())

    with pytest.raises(reactune.ReactuneError, match="vLLM has stopped"):
        asyncio.run(use())
    [started] = events("started")
    assert 0.03 < started["share"] < 0.06
    wait_until(lambda: has_ended(started["worker"]))


def test_auto_picks_it_on_cuda_where_it_is_installed(tiny_model, events, tmp_path, monkeypatch):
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

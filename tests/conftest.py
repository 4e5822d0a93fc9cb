import os
from pathlib import Path

import pytest
from hypothesis import settings
from support import SMALL_MODEL, ChatServer, tiny_network

import reactune

settings.register_profile("seeded", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REACTUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("OPENAI_API_KEY", raising=False)
        patch.delenv("FORCE_COLOR", raising=False)
        yield


@pytest.fixture(scope="session")
def tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMALL_MODEL)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory, tokenizer):
    """A folder with a two-layer Llama of random weights, and SmolLM2's tokenizer."""
    folder = tmp_path_factory.mktemp("tiny-model")
    tiny_network(tokenizer, initializer_range=0.02).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("REACTUNE_DATA")
    if not folder:
        pytest.skip("REACTUNE_DATA does not name a folder of benchmark data")
    return Path(folder)


@pytest.fixture
def server():
    with ChatServer() as running:
        yield running


@pytest.fixture
def guided_run(tmp_path, tiny_model):
    """A run folder with the guide's episodes of a few desk tasks, ready for the tiny model to train on."""
    settings = {
        "env": {"train_tasks": 12, "eval_tasks": 6},
        "agent.max_reply_tokens": 4,
        "teacher.model": None,
        "student": {"model": str(tiny_model), "dtype": "float32", "device": "cpu"},
        "collect": {"teacher_tasks": 0, "guide": True},
        "train": {"epochs": 1, "batch_size": 2},
    }
    reactune.collect("quickstart", out=tmp_path / "run", settings=settings, quiet=True)
    return tmp_path / "run"

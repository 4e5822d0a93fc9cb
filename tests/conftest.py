import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import benchmarks.postgresql
import reactune
from tests.servers import program
from tests.support import (
    DESK,
    SMALL_MODEL,
    TINY_RUN,
    ChatServer,
    command,
    tiny_network,
    tool_call,
    write_lines,
    write_tools,
)

settings.register_profile("seeded", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"page", "real_data", "practised", "updated", "postgresql"} & set(item.fixturenames):
            item.add_marker("slow")
        # Tests that share a costly fixture run in one process.
        item.add_marker(pytest.mark.xdist_group("finished" if "finished" in item.fixturenames else item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REACTUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("REACTUNE_CONFIG", str(tmp_path_factory.mktemp("config")))
        patch.delenv("OPENAI_API_KEY", raising=False)
        patch.delenv("REACTUNE_API_KEY", raising=False)
        patch.delenv("REACTUNE_DATABASE_URL", raising=False)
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


@pytest.fixture(scope="session")
def postgresql_server():
    if not benchmarks.postgresql.programs():
        program("pg_ctl")
    with benchmarks.postgresql.running() as running:
        yield running


@pytest.fixture
def postgresql(postgresql_server, monkeypatch):
    """Every run of this test keeps its traffic in a new database on a real server."""
    monkeypatch.setenv("REACTUNE_DATABASE_URL", postgresql_server.new_database())
    return postgresql_server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def either_store(request):
    if request.param == "postgresql":
        request.getfixturevalue("postgresql")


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
    reactune.collect(DESK, out=tmp_path / "run", settings=settings, quiet=True)
    return tmp_path / "run"


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A small run of every stage with real models: the folder it ran in, its run folder, and its output."""
    home = tmp_path_factory.mktemp("anywhere")
    result = command(*TINY_RUN, cwd=home)
    assert result.returncode == 0, result.stderr
    return home, home / "runs" / "desk-simple", result


@pytest.fixture
def collect(tmp_path, server):
    """Collects from `server` into tmp_path/run, with the given source as the tools file."""

    def run(tools="def echo(text): return text", tasks=({"question": "q", "answer": "1"},), settings=None, **options):
        write_tools(tmp_path / "tools.py", tools)
        usual = {
            "env": {"tasks": write_lines(tmp_path / "tasks.jsonl", tasks), "tools": tmp_path / "tools.py"},
            "teacher": {"model": "big", "base_url": server.url, "retries": 0},
        }
        return reactune.collect(out=tmp_path / "run", settings=usual | (settings or {}), quiet=True, **options)

    return run


SHOP_TOOLS = """
from pathlib import Path
from prices import PRICE

def quote(item: str, count: int = 1):
    "The price of some items."
    return PRICE * count

def echo(text: str):
    return text

def refund(order: int):
    with Path(__file__).with_name("refunds.txt").open("a") as file:
        print(order, file=file)
    return "Refunded."

READ_ONLY = [quote, echo]
EFFECTS = {refund: "Pretended."}
"""


@pytest.fixture(scope="session")
def trained_shop(tmp_path_factory, tiny_model):
    """A user's agent, whose tiny student learnt from a production log. The run is in its folder `run`."""
    home = tmp_path_factory.mktemp("shop")
    (home / "tools.py").write_text(SHOP_TOOLS)
    (home / "prices.py").write_text("PRICE = 6")
    (home / "score.py").write_text("def score(episode, task, state): return 'sorry' not in (episode.answer or 'sorry')")

    def conversation(count):
        calls = [tool_call("quote", "a", item="tea", count=count), tool_call("echo", "b", text="hello")]
        return [
            {"role": "system", "content": "You sell tea."},
            {"role": "user", "content": f"What do {count} tins cost?"},
            {"role": "assistant", "content": None, "tool_calls": calls},
            {"role": "tool", "tool_call_id": "b", "content": "hello"},
            {"role": "tool", "tool_call_id": "a", "content": str(6 * count)},
            {"role": "assistant", "content": str(6 * count)},
            {"role": "user", "content": "Can you go lower?"},
            {"role": "assistant", "content": "No." if count % 2 else "No, sorry."},
        ]

    log = write_lines(home / "log.jsonl", [{"messages": conversation(count)} for count in range(1, 13)])
    settings = {
        "env": {"tools": home / "tools.py", "eval_share": 0.3},
        "score": {"method": "function", "function": home / "score.py"},
        "agent": {"format": "react", "max_steps": 3, "max_reply_tokens": 3},
        "student": {"model": str(tiny_model), "dtype": "float32", "device": "cpu"},
        "train.epochs": 1,
    }
    reactune.import_log(log, out=home / "run", settings=settings, quiet=True)
    reactune.train(home / "run", quiet=True)
    return home


@pytest.fixture
def shop(trained_shop, tmp_path):
    """A copy of that run folder, to write in."""
    (trained_shop / "refunds.txt").unlink(missing_ok=True)
    return shutil.copytree(trained_shop / "run", tmp_path / "shop")


@pytest.fixture
def scripted(server):
    """The settings that put `server` in the student's place."""
    return {"student_server": {"base_url": server.url, "check": False, "retries": 0}}


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    chromium = program("chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    sandbox = not (hasattr(os, "geteuid") and os.geteuid() == 0)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=quiet, chromium_sandbox=sandbox).new_page()

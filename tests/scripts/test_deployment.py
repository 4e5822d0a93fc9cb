"""The files in `serve/`, as far as they can be checked with no container engine and no running systemd."""

import importlib.metadata
import os
import re
import shlex
import subprocess
import sys
import tomllib
from contextlib import ExitStack

import httpx2
import pytest
import yaml
from packaging.requirements import Requirement
from typer.main import get_command

from reactune.cli import app
from tests.servers import free_port, health, loaded, program, running
from tests.support import COMMAND, ROOT, completion, read_lines

SERVE = ROOT / "serve"
COMPOSE = yaml.safe_load((SERVE / "compose.yaml").read_text())
CHAT = {"messages": [{"role": "user", "content": "Hi"}]}


def test_the_container_file_copies_what_exists_and_each_command_is_one(monkeypatch):
    monkeypatch.setenv("REACTUNE_BASE_URL", "http://localhost/v1")
    container = (SERVE / "Containerfile").read_text()
    allowed = re.findall("^!(.*)", (SERVE / "Containerfile.dockerignore").read_text(), re.M)
    copied = [name for line in re.findall("^COPY (.*)", container, re.M) for name in line.split()[:-1]]
    assert sorted(copied) == sorted(allowed) and all((ROOT / name).exists() for name in copied)
    units = "".join(path.read_text() for path in SERVE.glob("*.service"))
    commands = [
        *map(yaml.safe_load, re.findall("^CMD (.*)", container, re.M)),
        *(one["command"] for one in COMPOSE["services"].values() if "command" in one),
        *(shlex.split(line)[1:] for line in re.findall("^ExecStart=(.*)", units, re.M)),
    ]
    assert len(commands) == 7
    for name, *arguments in commands:
        assert get_command(app).commands[name].make_context(name, arguments).params


@pytest.mark.slow
def test_systemd_accepts_the_units(tmp_path):
    units = [tmp_path / path.name for path in SERVE.glob("reactune*")]
    for unit in units:
        unit.write_text((SERVE / unit.name).read_text().replace("/opt/reactune/.venv/bin/reactune", sys.executable))
    checked = subprocess.run([program("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    assert (checked.returncode, "reactune" in checked.stderr) == (0, False), checked.stderr


@pytest.mark.slow
def test_the_compose_files_replicas_start_on_nothing(server, postgresql, tmp_path):
    """With its commands and variables, but in processes."""
    given = {
        "REACTUNE_BASE_URL": server.url,
        "REACTUNE_API_KEY": "the-key",
        "REACTUNE_DATABASE_URL": os.environ["REACTUNE_DATABASE_URL"],
    }
    server.script(completion("Hello."))

    def invocation(name, **more):
        service = COMPOSE["services"][name]
        variables = {key: given.get(key, "") for key in service["environment"]} | more
        return [
            *COMMAND,
            *(word.replace("/data", str(tmp_path)) for word in service["command"]),
        ], os.environ | variables

    with ExitStack() as replicas:
        for name in "first", "second":
            arguments, variables = invocation(name, REACTUNE_LISTEN_PORT=str(port := free_port()))
            url = f"http://127.0.0.1:{port}"
            replicas.enter_context(running(arguments, f"{url}/health", env=variables))
            httpx2.post(f"{url}/v1/chat/completions", json=CHAT, headers={"x-reactune-key": "the-key"})
            assert (health(loaded(url))["student"], health(url)["recorded"]) == ("none", 1)
        arguments, variables = invocation("update")
        subprocess.run(arguments, env=variables, check=True, capture_output=True)
    assert len(read_lines(tmp_path / "run" / "episodes.jsonl")) == 2


@pytest.mark.slow
def test_recording_needs_only_its_own_requirements(server, tmp_path):
    lines = (SERVE / "record-requirements.txt").read_text().splitlines()
    listed = {Requirement(line).name for line in lines if not line.startswith("#")}
    everything = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    absent = {Requirement(line).name for line in everything} - listed
    modules = [name for name, owners in importlib.metadata.packages_distributions().items() if absent >= set(owners)]
    assert {"torch", "transformers"} <= set(modules)
    without = f"import sys; sys.modules.update(dict.fromkeys({modules})); from reactune.cli import main; main()"
    command, run, url = [sys.executable, "-c", without], tmp_path / "run", f"http://127.0.0.1:{(port := free_port())}"
    server.script(completion("Hello."))
    with running([*command, "record", "--base-url", server.url, "--out", run, "--port", port], f"{url}/health"):
        httpx2.post(f"{url}/v1/chat/completions", json=CHAT | {"user": "ann"})
    assert len(read_lines(run / "episodes.jsonl")) == 1
    forgot = subprocess.run([*command, "forget", run, "--user", "ann"], capture_output=True, text=True)
    assert "Forgot 1 conversation." in forgot.stdout, forgot.stderr

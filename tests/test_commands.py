import asyncio
import os
import subprocess
import sys
import zipfile

import pytest

import reactune
from reactune.config.loading import load_config
from reactune.envs.loading import open_env
from reactune.store.folder import RunFolder
from reactune.terminal.observer import time_left
from reactune.tools.workspace import Workspace
from tests.support import ROOT, command, completion, write_lines


def imported(*arguments):
    result = command(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_help_imports_nothing_slow():
    modules = imported("--help")
    assert "typer" in modules
    assert not modules & {"torch", "transformers", "aiohttp", "pydantic", "scipy"}


def test_collecting_from_an_api_does_not_import_torch(server, tmp_path):
    tasks = write_lines(tmp_path / "tasks.jsonl", [{"question": "q"}])
    modules = imported("collect", "--tasks", tasks, "--model", "big", "--base-url", server.url, "--out", tmp_path / "r")
    assert "aiohttp" in modules
    assert "torch" not in modules


@pytest.mark.slow
def test_a_stage_ends_its_work_though_no_one_reads_its_output(server, tmp_path):
    tasks = write_lines(tmp_path / "tasks.jsonl", [{"question": "Where?"}])
    collect = ["collect", "--tasks", tasks, "--model", "big", "--base-url", server.url, "--out", tmp_path / "r"]
    with subprocess.Popen([sys.executable, "-m", "reactune", *collect], stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert (tmp_path / "r" / "episodes.jsonl").read_text()


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.slow
def test_output_that_is_not_utf8_shows_rare_letters_as_escapes(server, tmp_path, encoding):
    tasks = write_lines(tmp_path / "tasks.jsonl", [{"question": "Where is 東京?"}])
    collect = ("collect", "--tasks", tasks, "--model", "big", "--base-url", server.url, "--out")
    for arguments in (collect, ("show",)):
        result = command(*arguments, tmp_path / "r", env=os.environ | {"PYTHONIOENCODING": encoding}, errors="replace")
        assert (result.returncode, result.stderr) == (0, "")
        assert r"\u6771" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run quickstart --set train.epocs=3", "Did you mean 'epochs'?"),
        ("run quickstart --set epochs", "expected key=value"),
        ("collect --tasks none.jsonl --model big --out run", "none.jsonl: No such file"),
        ("collect quickstart --format xml --out run", "There is no format 'xml'"),
        ("collect --out run", "No tasks"),
        ("train .", "not a run folder"),
    ],
)
def test_bad_input_gets_one_line_and_status_2_and_leaves_nothing_behind(tmp_path, arguments, message):
    result = command(*arguments.split(), cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_users_own_config_is_never_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("env: {name: desk}  # mine")
    with pytest.raises(reactune.InputError, match="would be replaced"):
        reactune.run(tmp_path / "config.yaml", out=tmp_path)


def test_model_text_cannot_steer_the_terminal(server, tmp_path, capsys):
    server.script(completion("Thought: [bold]x[/red] \x1b[2J\nAction: finish[1]"))
    tasks = write_lines(tmp_path / "tasks.jsonl", [{"id": "1", "question": "[/q]"}])
    reactune.collect(out=tmp_path, settings={"env.tasks": tasks, "teacher": {"model": "big", "base_url": server.url}})
    reactune.show(tmp_path, "1")
    printed = capsys.readouterr().out
    assert printed.count("[bold]x[/red]") == 2
    assert "\x1b" not in printed


def test_init_writes_an_agent_whose_exemplars_are_true_and_overwrites_nothing(tmp_path):
    env = open_env(load_config(reactune.init(tmp_path), {}), RunFolder(tmp_path))
    tools = {tool.name: tool for tool in env.tools}
    assert 0 < len(env.tasks.held_out) < len(env.tasks.collect)
    for call, finish in (example.steps for example in env.exemplars):
        tool = tools[call.tool]
        assert asyncio.run(tool.call(tool.bind(call.input), Workspace())) == call.observation
        assert finish.input in call.observation
    with pytest.raises(reactune.InputError, match="exists already"):
        reactune.init(tmp_path)


@pytest.mark.slow
def test_two_agents_from_init_run_into_folders_of_their_own(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    server.script(completion("Action: finish[no idea]"))
    for name in ("shop", "bank"):
        config = reactune.init(name, settings={"teacher.base_url": server.url, "collect.teacher_tasks": 1})
        with pytest.raises(reactune.ReactuneError, match="Nothing to train on"):
            reactune.run(config, quiet=True)
    assert {path.name for path in (tmp_path / "runs").iterdir()} == {"shop", "bank"}


def test_tasks_without_answers_and_a_cut_list_are_pointed_out(server, tmp_path, capsys):
    tasks = write_lines(tmp_path / "tasks.jsonl", [{"question": f"{number}?", "expected": "1"} for number in range(31)])
    reactune.collect(out=tmp_path, settings={"env.tasks": tasks, "teacher": {"model": "big", "base_url": server.url}})
    assert "no task has an 'answer'" in capsys.readouterr().out
    reactune.show(tmp_path)
    assert "the first 30" in capsys.readouterr().out


def test_the_wheel_holds_every_file_and_works_in_any_folder(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        sources = [path for path in (ROOT / "src").rglob("*.*") if path.suffix != ".pyc"]
        assert {path.relative_to(ROOT / "src").as_posix() for path in sources} <= set(wheel.namelist())
    guided = ["--set", "collect={teacher_tasks: 0, guide: true}", "--set", "env.train_tasks=6"]
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    assert "6 episodes" in command("collect", "quickstart", "--out", "run", *guided, cwd=tmp_path, env=installed).stdout


@pytest.mark.parametrize(
    ("seconds", "done", "to_do", "said"),
    [
        (30, 2, 238, ""),
        (60, 60, 180, "about 3 min left"),
        (200, 100, 9900, "about 330 min left"),
        (100, 95, 5, "under a minute left"),
        (100, 100, 0, ""),
    ],
)
def test_the_time_left_is_told_once_it_can_be_known(seconds, done, to_do, said):
    assert time_left(seconds, done, to_do) == said

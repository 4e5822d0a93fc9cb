import shutil

import pytest

import reactune
from tests.support import command, completion, in_steps


def ask(folder, server, *arguments, typed):
    served = ["--set", f"student_server={{base_url: '{server.url}', check: false}}"]
    return command("ask", folder, *arguments, *served, input=typed)


@pytest.mark.slow
def test_a_chat_remembers_and_asks_before_each_effect(shop, trained_shop, server):
    server.respond = in_steps("Thought: They asked.\nAction: refund[{question}]", "Action: finish[{seen}]")
    result = ask(shop, server, typed="1\ny\n2\nno\n3\n")
    assert (result.returncode, result.stdout.count("has effects. Run it?")) == (0, 3)
    assert result.stdout.index("They asked.") < result.stdout.index("Run it?")
    assert (trained_shop / "refunds.txt").read_text() == "1\n"
    said = [turn["content"] for turn in server.requests[2]["messages"][1:]]
    assert said == [
        "Question: 1",
        "Thought: They asked.\nAction: refund[1]",
        "Observation: Refunded.",
        "Action: finish[Refunded.]",
        "Question: 2",
    ]


def test_with_no_one_to_ask_neither_an_effect_nor_an_unmarked_tool_runs(shop, trained_shop, server, scripted, tmp_path):
    server.respond = in_steps("Action: refund[1]", "Action: finish[ok]")
    (tmp_path / "unmarked.py").write_text("def refund(order): return 'Refunded.'")
    for tools in {}, {"env.tools": tmp_path / "unmarked.py"}:
        assert reactune.ask(shop, "q", settings=scripted | tools, quiet=True).steps[0].fault == "not_run"
    assert not (trained_shop / "refunds.txt").exists()


@pytest.mark.parametrize("tools", [None, "def weather(town): raise NotImplementedError"])
def test_by_hand_a_config_runs_before_any_tool_or_student_exists(tmp_path, server, tools):
    (tmp_path / "tools.py").write_text(tools or "")
    env = "env: {tools: tools.py}" if tools else ""
    (tmp_path / "my.yaml").write_text(f"teacher: {{model: big, base_url: '{server.url}'}}\n{env}")
    server.respond = in_steps("Action: weather[Oslo]", "Action: finish[{seen}]")
    result = command("ask", "my.yaml", "Is it wet?", "--manual", input="Rain.\n", cwd=tmp_path)
    assert "Result of weather(" in result.stdout
    assert "finish[Rain.]" in result.stdout


@pytest.mark.slow
def test_a_moved_folder_answers_once_the_users_files_are_gone(trained_shop, tmp_path, server):
    home = shutil.copytree(trained_shop, tmp_path / "home")
    files = {"env.tools": home / "tools.py", "score.function": home / "score.py"}
    result = command("train", home / "run", *(f"--set={name}={path}" for name, path in files.items()))
    assert "is up to date" in result.stdout
    shutil.move(home / "run", tmp_path / "moved")
    shutil.rmtree(home)
    server.script(completion("Action: quote[tea, 7]"), completion("Action: finish[ok]"))
    result = ask(tmp_path / "moved", server, "q", typed="")
    assert "Observation: 42" in result.stdout
    assert "copies" in result.stdout

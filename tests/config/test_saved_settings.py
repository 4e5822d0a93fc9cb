"""What was set on a run stays set until the user changes it."""

import pytest
import yaml

import reactune
from tests.support import command, stored_text, write_lines


@pytest.fixture
def config(tmp_path, server):
    write_lines(tmp_path / "tasks.jsonl", [{"question": f"Secret {number}", "answer": "1"} for number in range(12)])
    (tmp_path / "redact.py").write_text("def redact(text): return text.replace('Sec' 'ret', 'X')")
    path = tmp_path / "my.yaml"
    path.write_text(f"env: {{tasks: tasks.jsonl}}\nteacher: {{model: big, base_url: '{server.url}', retries: 1}}\n")
    return path


def saved(tmp_path):
    return yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())["teacher"]


def test_run_keeps_the_budget_and_the_redaction_that_collect_was_given(config, tmp_path, server, tiny_model, capsys):
    settings = {"teacher.token_budget": 700, "env.redact": tmp_path / "redact.py", "student.model": str(tiny_model)}
    with pytest.raises(reactune.ReactuneError, match="budget"):
        reactune.collect(config, out=tmp_path / "run", settings=settings, quiet=True)
    with pytest.raises(reactune.ReactuneError, match="budget"):
        reactune.run(config, out=tmp_path / "run")
    assert 0 < len(server.requests) < 12
    assert "Secret" not in stored_text(tmp_path / "run")
    assert "teacher.token_budget" in capsys.readouterr().out


def test_the_later_of_a_flag_and_an_edit_of_the_file_wins(config, tmp_path):
    def retries(**flags):
        reactune.collect(config, out=tmp_path / "run", settings={"teacher": flags}, quiet=True)
        return saved(tmp_path)["retries"]

    assert (retries(), retries(retries=2), retries()) == (1, 2, 2)
    config.write_text(config.read_text().replace("retries: 1", "retries: 3"))
    assert retries() == 3
    config.write_text(config.read_text().replace(", retries: 3", ""))
    assert retries() == 5


def test_another_model_keeps_the_url(config, tmp_path, server):
    assert command("collect", config, "--out", tmp_path / "run", "--model", "other").returncode == 0
    assert (saved(tmp_path)["base_url"], {one["model"] for one in server.requests}) == (server.url, {"other"})

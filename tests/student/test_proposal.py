import pytest
import torch
from typer.testing import CliRunner

import reactune
from reactune.cli import app
from reactune.config.schema import StudentConfig
from reactune.models import hardware
from reactune.stages.train import rough_time
from reactune.student.proposal import propose_student
from tests.support import write_lines


@pytest.fixture
def machine(monkeypatch):
    def become(device, gigabytes, dtype=torch.bfloat16):
        monkeypatch.setattr(hardware, "choose", lambda _: (device, dtype))
        monkeypatch.setattr(hardware, "memory", lambda _: (0, gigabytes * 1e9))
        monkeypatch.setattr(hardware, "capacity", lambda _: gigabytes * 1e9)

    return become


@pytest.mark.parametrize(
    ("found", "model"),
    [
        (("cuda", 85), "Qwen/Qwen3-8B"),
        (("cuda", 25), "Qwen/Qwen3-4B-Instruct-2507"),
        (("cuda", 16), "Qwen/Qwen3-1.7B"),
        (("cuda", 24, torch.float32), "Qwen/Qwen3-0.6B"),
        (("cuda", 4), None),
        (("mps", 11), "Qwen/Qwen3-0.6B"),
        (("cpu", 512), None),
    ],
)
def test_the_student_follows_the_device_and_its_memory(machine, found, model):
    machine(*found)
    assert getattr(propose_student(StudentConfig()), "model", None) == model
    assert propose_student(StudentConfig(model="my/choice")) is None


def test_a_config_for_another_machine_gets_no_proposal(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert propose_student(StudentConfig(device="cuda")) is None


def test_init_and_assess_print_it_and_change_no_setting(machine, tmp_path, monkeypatch, capsys):
    machine("cuda", 85)
    monkeypatch.setattr(rough_time, "_operations_per_second", lambda _: 1e12)
    words = "This machine (a GPU with 85 GB) can train a stronger student. Set student.model to Qwen/Qwen3-8B."
    assert words in CliRunner().invoke(app, ["init", str(tmp_path / "shop")]).output
    assert "Qwen" not in (tmp_path / "shop" / "agent.yaml").read_text()
    chats = ([{"role": "user", "content": f"{n} + 1?"}, {"role": "assistant", "content": f"{n + 1}"}] for n in range(5))
    reactune.assess(write_lines(tmp_path / "log.jsonl", ({"messages": chat} for chat in chats)))
    assert words in capsys.readouterr().out

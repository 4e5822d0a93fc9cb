"""Limits on an API's use, and the dry run."""

import time

import pytest

import reactune
from reactune.core.errors import InputError, ReactuneError
from reactune.models.api import meter
from tests.support import command, read_lines

TASKS = [{"question": f"q{number}", "answer": "1"} for number in range(40)]
PRICES = {"teacher.input_price": 1000, "teacher.output_price": 2000, "agent.max_reply_tokens": 5}


@pytest.mark.parametrize(("limit", "value"), [("budget", 0.5), ("token_budget", 450)])
def test_a_budget_is_never_passed_over_all_starts(collect, server, tmp_path, limit, value):
    counts = []
    for _ in range(2):
        with pytest.raises(ReactuneError, match=f"teacher.{limit} has no room"):
            collect(tasks=TASKS, settings=PRICES | {f"teacher.{limit}": value})
        counts.append(len(server.requests))
    spent = counts[0] * (0.02 if limit == "budget" else 15)
    assert value / 2 < spent <= value
    assert counts[1] == counts[0] == len(read_lines(tmp_path / "run" / "episodes.jsonl"))
    assert len(collect(tasks=TASKS, settings={f"teacher.{limit}": None})) == len(server.requests) == 40


def test_a_budget_needs_prices(collect):
    with pytest.raises(InputError, match="needs input_price"):
        collect(settings={"teacher.budget": 1})


@pytest.mark.parametrize("limit", [{"teacher.requests_per_minute": 1}, {"teacher.tokens_per_minute": 20}])
def test_a_rate_holds_requests_back(collect, server, monkeypatch, limit):
    monkeypatch.setattr(meter, "_MINUTE", 0.3)
    began = time.monotonic()
    collect(tasks=TASKS[:4], settings=limit)
    assert time.monotonic() - began >= 0.9


def test_the_report_prices_the_teacher(collect, tmp_path):
    collect(tasks=TASKS, settings=PRICES)
    report = reactune.compare(tmp_path / "run", arms=["teacher-few-shot"], quiet=True)
    assert report.arms["teacher-few-shot"].cost == pytest.approx(0.02)


def test_a_dry_run_says_if_undeclared_effects_would_stop_the_run(server, tmp_path):
    config = reactune.init(tmp_path / "shop", settings={"teacher": {"model": "big", "base_url": server.url}})
    assert "would stop" not in reactune.dry_run(config, out=tmp_path / "run")
    with (tmp_path / "shop" / "tools.py").open("a") as tools:
        tools.write("\ndef wipe(name: str):\n    return 'Done.'\n")
    assert "whether these tools have effects: wipe" in reactune.dry_run(config, out=tmp_path / "run")


def test_a_dry_run_shows_the_very_prompt_and_sends_nothing(server, tmp_path):
    teacher = {"model": "big", "base_url": server.url, "input_price": 2, "output_price": 8}
    config = reactune.init(tmp_path / "shop", settings={"teacher": teacher, "collect.teacher_tasks": 1})
    shown = command("run", config, "--dry-run", cwd=tmp_path).stdout
    assert (server.requests, (tmp_path / "runs").exists()) == ([], False)
    reactune.collect(config, out=tmp_path / "run", quiet=True)
    assert "\n".join(f"[{turn['role']}]\n{turn['content']}" for turn in server.requests[0]["messages"]) in shown
    assert "With every limit reached" in shown
    assert "cost 0.0" in shown

"""Tasks that a teacher writes and then solves."""

import json
import re
from itertools import count
from random import Random

import pytest

import reactune
from reactune import InputError
from reactune.run import Run
from reactune.synthesis.material import Material
from tests.support import ChatServer, command, completion, read_lines, refusal, stored_text, write_lines
from tests.synthesis.library import BOOKS, asked_for, faithful, logged, task, write_agent

NO_TASKS = {"env": {"tasks": None, "logs": None, "eval_share": 0.4}, "score": None}


@pytest.fixture
def teacher(server):
    """It asks for fines. It is sure of an even number of days, and of an odd one only when it is greedy."""
    numbers = count(1)

    def respond(request):
        last = request["messages"][-1]
        if asked_for(request) == "task":
            return completion(f"What do I owe for {next(numbers)} days")
        if asked_for(request) != "step":
            return faithful(request)
        if last["content"].startswith("Observation"):
            return completion("Action: finish[That much.]")
        days = int(last["content"].split()[-2])
        return completion(f"Action: fine[{days + bool(days % 2 and request.get('temperature'))}]")

    server.respond = respond
    return server


def collect(folder, server, new_tasks=6, **sections):
    config = write_agent(folder, server, collect={"new_tasks": new_tasks}, agent={"format": "react"}, **sections)
    return reactune.collect(config, out=folder / "run", quiet=True)


def days_in(episodes):
    return {int(one["question"].split()[-2]) for one in episodes if one.get("written")}


def test_a_new_task_is_kept_only_if_its_attempts_agree(tmp_path, teacher):
    attempts = [one for one in collect(tmp_path, teacher) if one.written]
    assert len(attempts) == 12
    funnel = reactune.filter(tmp_path / "run", quiet=True)
    assert days_in(read_lines(tmp_path / "run" / "kept.jsonl")) == {2, 4, 6}
    assert (funnel.collected_by_source["new-task"], funnel.kept_by_source) == (12, {"import": 3, "new-task": 3})
    assert dict(funnel.commonest_reasons())["a new task whose attempts differ, or made no call that ran"] == 6


def test_show_tells_attempts_at_written_tasks_from_the_others(tmp_path, teacher):
    written = next(one for one in collect(tmp_path, teacher) if one.written)
    assert len(re.findall(r" new-task +\d", command("show", tmp_path / "run").stdout)) == 12
    assert "new-task, sample 0" in command("show", tmp_path / "run", written.task_id).stdout


def test_a_judge_takes_the_place_of_a_second_attempt(tmp_path, teacher):
    with ChatServer() as judge:
        judge.respond = lambda one: completion("Verdict: pass" if "for 3 days" in str(one) else "Verdict: fail")
        attempts = collect(tmp_path, teacher, judge={"model": "judge", "base_url": judge.url})
    assert sum(one.written for one in attempts) == len(judge.requests) == 6
    reactune.filter(tmp_path / "run", quiet=True)
    assert days_in(read_lines(tmp_path / "run" / "kept.jsonl")) == {3}


def test_it_writes_for_rare_tools_from_what_the_reads_return_and_from_no_held_out_task(tmp_path, teacher):
    collect(tmp_path, teacher, new_tasks=40)
    shown = [json.loads(one["messages"][-1]["content"]) for one in teacher.requests if asked_for(one) == "task"]
    tools = [one["tool"]["name"] for one in shown]
    assert sum(tool in ("catalogue", "fine", "remind") for tool in tools) > 20  # they are half of the tools
    assert {read["tool"] for one in shown for read in one["data"]} == {"catalogue", "find", "fine"}
    assert "Ba100" in str(shown)
    assert "Secret" not in str(teacher.requests)
    with Run.reopen(tmp_path / "run", None, True) as run:
        assert [task.id for task in run.env.tasks.held_out] == ["held"]


def test_the_teacher_is_shown_the_reads_that_hold_what_the_tool_takes(tmp_path, teacher):
    collect(tmp_path, teacher, new_tasks=80)
    shown = [json.loads(one["messages"][-1]["content"]) for one in teacher.requests if asked_for(one) == "task"]
    has_an_id = ["book_id" in str(one["data"]) for one in shown if one["tool"]["name"] in ("lend", "give_back")]
    assert sum(has_an_id) > 0.75 * len(has_an_id) > 10


def test_it_says_if_there_is_no_read_to_take_values_from(tmp_path, teacher, capsys):
    config = write_agent(tmp_path, teacher, env={"read_only": []}, collect={"new_tasks": 1})
    with (tmp_path / "tools.py").open("a") as tools:
        tools.write("TOOLS = READ_ONLY = [find, lend, give_back]\nEFFECTS = {}\n")
    reactune.collect(config, out=tmp_path / "run", settings={"agent.format": "react"})
    assert "the teacher is shown no data" in capsys.readouterr().out


def test_nothing_is_written_or_solved_twice(tmp_path, teacher):
    respond = teacher.respond
    teacher.respond = lambda one: refusal(503, "busy") if len(teacher.requests) > 4 else respond(one)
    with pytest.raises(reactune.ReactuneError, match="failed to write a task"):
        collect(tmp_path, teacher, teacher={"retries": 0})
    teacher.respond = respond
    collect(tmp_path, teacher)
    assert len(read_lines(tmp_path / "run" / "written_tasks.jsonl")) == 6
    sent = len(teacher.requests)
    collect(tmp_path, teacher)
    assert len(teacher.requests) == sent


def test_what_is_written_from_a_written_task_lists_that_tasks_sources_too(tmp_path, teacher):
    config = write_agent(tmp_path, teacher, [logged("a")], collect={"new_tasks": 6}, agent={"format": "react"})
    write_lines(tmp_path / "tasks.jsonl", [*map(task, BOOKS), *(task("b") | {"id": f"b{n}"} for n in range(20))])
    for settings in {}, {"collect.new_tasks": 12, "collect.backwards": 12}:
        episodes = reactune.collect(config, out=tmp_path / "run", settings=settings, quiet=True)
    sources = {one.task_id: set(one.derived_from) for one in episodes}
    pairs = [(name, other) for name in sources for other in sources[name] if other.startswith("new-task")]
    assert {name.rpartition("-")[0] for name, _ in pairs} == {"new-task", "synthetic"}
    assert all(sources[other] <= sources[name] for name, other in pairs)


def test_redaction_reaches_the_written_tasks(tmp_path, teacher):
    collect(tmp_path, teacher)
    (tmp_path / "redact.py").write_text("def redact(text): return text.replace('I ' + 'owe', '[DEBT]')")
    reactune.import_log(tmp_path / "log.jsonl", out=tmp_path / "run", quiet=True)
    settings = {"env.redact": tmp_path / "redact.py"}
    reactune.collect(out=tmp_path / "run", settings=settings, quiet=True)
    assert "[DEBT]" in stored_text(tmp_path / "run")
    assert "I owe" not in stored_text(tmp_path / "run")


def test_with_no_tasks_the_error_says_how_to_get_some_and_a_dry_run_prices_them(tmp_path, teacher):
    with pytest.raises(InputError, match=r"set collect\.new_tasks"):
        collect(tmp_path, teacher, new_tasks=0, **NO_TASKS)
    text = reactune.dry_run(tmp_path / "agent.yaml", out=tmp_path / "run", settings={"collect.new_tasks": 50})
    assert "100 episodes." in text
    assert "50 new tasks to write." in text
    assert "each of the 20 held-out tasks" in text
    short = [int(one.replace(",", "")) for one in re.findall(r"short.*: ([\d,]+) tokens in", text)]
    assert short[2] == pytest.approx(short[0] + short[1], abs=1)
    assert not teacher.requests


@pytest.mark.slow
def test_tools_and_a_teacher_are_enough_for_a_whole_run(tmp_path, teacher, tiny_model):
    sections = {
        "collect": {"new_tasks": 24, "backwards": 4},
        "agent": {"format": "react", "max_reply_tokens": 8, "max_steps": 2},
        "student": {"model": str(tiny_model)},
        "train": {"epochs": 0.3},
        "compare": {"arms": ["student-tuned", "teacher-few-shot"]},
    }
    report = reactune.run(write_agent(tmp_path, teacher, **NO_TASKS, **sections), out=tmp_path / "run", quiet=True)
    played = report.arms["teacher-few-shot"]
    assert (report.measure, played.successes) == ("agreement", played.n)
    assert "attempts agreed on" in report.how_judged
    assert report.arms["student-tuned"].successes < played.n
    assert set(report.training["student-tuned"].episodes_by_source) == {"new-task", "synthetic"}
    assert any("The teacher wrote" in one for one in report.warnings)
    assert report.collected.tokens + played.tokens * played.n == 15 * len(teacher.requests)
    evaluated = days_in(read_lines(tmp_path / "run" / "eval" / "student-tuned.jsonl"))
    assert evaluated.isdisjoint(days_in(read_lines(tmp_path / "run" / "kept.jsonl")))


def test_a_rare_tool_gets_most_tasks_only_until_it_has_caught_up(tmp_path, teacher):
    with Run.open(write_agent(tmp_path, teacher), tmp_path / "run", None, quiet=True) as run, run.locked():
        run.import_and_derive()
        log, chance = list(run.folder.read(run.folder.episodes)), Random(0)
        tools = [tool for tool in run.env.tools if tool.name in ("find", "fine")]  # with three examples, and none
        first = [Material(run, log).draw_tool(tools, chance).name for _ in range(100)]
        material = Material(run, log)
        in_a_row = [material.draw_tool(tools, chance).name for _ in range(100)]
    assert first.count("fine") > 70
    assert 40 < in_a_row.count("fine") < 60

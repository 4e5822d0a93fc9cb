"""Collection under interruptions and changes of mind. Nothing paid for is lost, or paid for twice."""

import signal
import subprocess
import time

import pytest

import reactune
from tests.support import COMMAND, DESK, command, completion, read_lines, refusal, write_lines

TASKS = [{"id": str(number), "question": f"Question {number}?", "answer": "1"} for number in range(12)]


@pytest.fixture
def collect(tmp_path, server):
    settings = {
        "env.tasks": write_lines(tmp_path / "tasks.jsonl", TASKS),
        "teacher": {"model": "big", "base_url": server.url, "retries": 0},
    }
    return lambda changes=None, **options: reactune.collect(
        out=tmp_path / "run", settings=settings | (changes or {}), quiet=True, **options
    )


def asked(request):
    return request["messages"][-1]["content"].removeprefix("Question: ")


@pytest.mark.parametrize("interruption", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_the_same_command_goes_on_after_an_interruption(tmp_path, server, interruption):
    episodes, healthy = tmp_path / "run" / "episodes.jsonl", server.respond
    early = [task["question"] for task in TASKS[:5]]
    server.respond = lambda request: healthy(request) if asked(request) in early else server.closing.wait(120) and None
    arguments = ["collect", "--tasks", str(write_lines(tmp_path / "tasks.jsonl", TASKS)), "--model", "big"]
    arguments += ["--base-url", server.url, "--out", str(tmp_path / "run")]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        # A job started in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while len(server.requests) < 12 or episodes.read_text().count("\n") < 5:
                assert process.poll() is None
                time.sleep(0.05)
            second = command(*arguments)
        finally:
            process.send_signal(interruption)
        said = process.communicate(timeout=60)[1]
    assert second.returncode == 1
    assert "Another reactune process" in second.stderr
    assert interruption == signal.SIGKILL or (process.returncode == 1 and "same command" in said)

    finished = read_lines(episodes)
    server.respond, server.requests = healthy, []
    assert command(*arguments).returncode == 0
    assert sorted(map(asked, server.requests)) == sorted(task["question"] for task in TASKS[5:])
    assert read_lines(episodes)[:5] == finished
    assert len(read_lines(episodes)) == 12


def test_a_torn_last_line_is_collected_again(collect, tmp_path, server):
    collect()
    path = tmp_path / "run" / "episodes.jsonl"
    path.write_bytes(path.read_bytes()[:-40])
    collect()
    assert (len(read_lines(path)), len(server.requests)) == (12, 13)


def test_a_damaged_line_elsewhere_is_named_and_left_alone(collect, tmp_path):
    collect()
    path = tmp_path / "run" / "episodes.jsonl"
    path.write_text(damaged := "{broken\n" + path.read_text())
    with pytest.raises(reactune.InputError, match=r"episodes\.jsonl, line 1"):
        collect()
    assert path.read_text() == damaged


def test_an_episode_that_ended_in_an_error_runs_again(collect, tmp_path, server):
    healthy = server.respond
    server.respond = lambda request: refusal(500, "Down.") if asked(request) == "Question 3?" else healthy(request)
    with pytest.raises(reactune.ReactuneError, match="ended in an error"):
        collect()
    assert [one["task_id"] for one in read_lines(tmp_path / "run" / "errors.jsonl")] == ["3"]
    server.respond = healthy
    assert (len(collect()), len(server.requests)) == (12, 13)
    assert read_lines(tmp_path / "run" / "errors.jsonl") == []


def test_changed_settings_are_refused_or_move_episodes_aside_until_they_return(collect, tmp_path, server):
    first = collect()
    with pytest.raises(reactune.InputError, match=r"agent\.max_steps was 7, and is now 3"):
        collect({"agent.max_steps": 3})
    collect({"agent.max_steps": 3}, replace=True)
    assert len(read_lines(tmp_path / "run" / "superseded" / "episodes.jsonl")) == 12
    assert collect({"agent.max_steps": 7}, replace=True) == first
    assert len(server.requests) == 24


def test_more_samples_tasks_or_concurrency_add_only_what_is_missing(collect, tmp_path, server):
    collect()
    write_lines(tmp_path / "tasks.jsonl", [{"question": "New?"}, *TASKS])
    episodes = collect({"collect": {"samples": 2, "concurrency": 3}, "teacher.base_url": server.url + "/"})
    assert len({episode.key for episode in episodes}) == len(server.requests) == 26
    assert sorted(request["temperature"] for request in server.requests) == [0] * 13 + [0.7] * 13


def test_a_target_is_met_exactly_and_can_be_raised(collect, server):
    assert len(collect({"collect.target_successes": 3})) == 3
    assert len(collect({"collect.target_successes": 5})) == len(server.requests) == 5


def test_a_run_without_a_success_stops_before_training_and_says_why(collect, tmp_path, server, capsys):
    server.script(completion("Action: finish[2]"))
    collect({"env.eval_share": 0.5})
    with pytest.raises(reactune.ReactuneError, match=r"0 of 12 episodes were kept \(12: wrong answer"):
        reactune.run(tmp_path / "run" / "config.yaml")
    assert "dropped" in capsys.readouterr().out
    assert not (tmp_path / "run" / "adapter").exists()


def test_a_mistake_in_a_late_stage_is_found_before_the_teacher_is_paid(server, tmp_path):
    settings = {"teacher.base_url": server.url, "compare.arms": ["student-tunde"]}
    with pytest.raises(reactune.InputError, match="Did you mean 'student-tuned'"):
        reactune.run(DESK, out=tmp_path, settings=settings, quiet=True)
    assert server.requests == []


def test_raising_the_reply_limit_collects_again_only_what_it_had_cut(collect, server):
    healthy, cut = server.respond, completion("Action: fin", "length")
    server.respond = lambda request: cut if asked(request) == "Question 3?" else healthy(request)
    collect({"agent.max_reply_tokens": 8})
    server.respond, server.requests = healthy, []
    assert len(collect({"agent.max_reply_tokens": 16}, replace=True)) == 12
    assert list(map(asked, server.requests)) == ["Question 3?"]
    with pytest.raises(reactune.InputError, match="12 episodes"):
        collect({"agent.max_reply_tokens": 4})


def test_an_error_on_the_way_to_a_met_target_is_no_failure(collect, server):
    server.script(refusal(400, "Filtered."), completion("Action: finish[1]"))
    assert len(collect({"collect.target_successes": 3})) == 3


def test_a_guide_given_more_tasks_goes_on_from_those_it_had(tmp_path):
    def guided(count):
        settings = {"env.name": "desk", "collect": {"teacher_tasks": 0, "guide": True, "guide_tasks": count}}
        return [one.task_id for one in reactune.collect(out=tmp_path, settings=settings, quiet=True)]

    few, more = guided(3), guided(5)
    assert (len(few), len(more)) == (3, 5)
    assert more[:3] == few


@pytest.mark.slow
def test_a_task_that_is_always_refused_does_not_block_the_report(guided_run, server):
    server.script(refusal(400, "Filtered."))
    settings = {
        "teacher": {"model": "big", "base_url": server.url},
        "collect.teacher_tasks": 1,
        "compare.arms": ["student-tuned"],
    }
    with pytest.raises(reactune.ReactuneError, match=r"report is written.*Filtered"):
        reactune.run(guided_run / "config.yaml", settings=settings, quiet=True)
    assert (guided_run / "report.html").exists()


@pytest.mark.parametrize("given_id", [{"id": "1"}, {}])
def test_a_corrected_answer_or_kind_is_scored_again_for_free(collect, tmp_path, server, given_id):
    task = {"question": "Question?", **given_id}
    write_lines(tmp_path / "tasks.jsonl", [task | {"answers": "1"}])
    assert [episode.success for episode in collect()] == [None]
    for correction, success in ({"answer": "1"}, True), ({"answer": "2", "kind": "sum"}, False), ({}, None):
        write_lines(tmp_path / "tasks.jsonl", [task | correction])
        collect()
        (stored,) = read_lines(tmp_path / "run" / "episodes.jsonl")
        assert (stored["success"], stored["kind"]) == (success, correction.get("kind", "all"))
    assert len(server.requests) == 1


def test_a_corrected_answer_does_not_hide_another_change(collect, tmp_path):
    collect()
    write_lines(tmp_path / "tasks.jsonl", [task | {"answer": "2"} for task in TASKS])
    with pytest.raises(reactune.InputError, match="12 episodes"):
        collect({"agent.max_steps": 3})
    write_lines(tmp_path / "tasks.jsonl", [TASKS[0] | {"question": "Other?", "answer": "2"}, *TASKS[1:]])
    with pytest.raises(reactune.InputError, match="tasks changed"):
        collect()


def test_an_arm_is_scored_again_for_free(collect, tmp_path, server):
    collect({"env.eval_tasks": tmp_path / "tasks.jsonl"})
    for answer, successes in ("1", 12), ("2", 0):
        write_lines(tmp_path / "tasks.jsonl", [task | {"answer": answer} for task in TASKS])
        report = reactune.compare(tmp_path / "run", arms=["teacher-few-shot"], quiet=True)
        assert report.arms["teacher-few-shot"].successes == successes
    assert len(server.requests) == 24

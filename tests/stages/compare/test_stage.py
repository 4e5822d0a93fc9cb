import json
import re

import pytest

import reactune
from reactune.core.records import Episode
from reactune.evaluation.clusters import TaskClusters
from tests.support import ChatServer, completion, read_lines, refusal, write_lines

TEACHER = "teacher-few-shot"
TASKS = [{"question": f"q{number}", "answer": "1"} for number in range(4)]


def test_figures_and_pairs_are_counted_from_each_arms_episodes(guided_run):
    reactune.train(guided_run, quiet=True)
    reactune.compare(guided_run, settings={"compare.subsets": {"student-zero-shot": 2}}, quiet=True)
    for arm, solved in (("student-tuned", "fact seat email"), ("student-few-shot", "fact timetable")):
        path = guided_run / "eval" / f"{arm}.jsonl"
        episodes = enumerate(read_lines(path), 1)
        write_lines(path, [one | {"success": one["kind"] in solved.split(), "seconds": n} for n, one in episodes])

    report = reactune.compare(guided_run, quiet=True)
    tuned, paired = report.arms["student-tuned"], report.comparisons["student-few-shot"]
    assert (tuned.n, tuned.successes, tuned.median_seconds, tuned.p95_seconds) == (6, 3, 3.5, 5.75)
    assert (tuned.by_kind["seat"].successes, tuned.by_kind["timetable"].successes) == (1, 0)
    assert (paired.n, paired.wins, paired.losses, paired.verdict) == (6, 2, 1, "too few tasks")
    assert report.comparisons["student-zero-shot"].n == report.arms["student-zero-shot"].n == 2
    [headline] = re.findall("<h1>.*", (guided_run / "report.html").read_text())
    assert "solves 50.0% of 6 held-out tasks. Few-shot, it solves 33.3%." in headline
    fewer = reactune.compare(guided_run, settings={"compare.subsets": {"student-few-shot": 2}}, quiet=True)
    ours, theirs = fewer.comparisons["student-few-shot"].rates
    assert (
        f"{ours:.1%} of 2 held-out tasks. Few-shot, it solves {theirs:.1%}" in (guided_run / "report.html").read_text()
    )
    stored = json.loads((guided_run / "report.json").read_text())["arms"]["student-tuned"]
    assert (stored["rate"], stored["interval"]) == (0.5, pytest.approx([0.1876, 0.8124], abs=1e-4))


@pytest.mark.slow
def test_arms_run_at_different_times_meet_in_one_report(guided_run):
    with pytest.raises(reactune.InputError, match="reactune train"):
        reactune.compare(guided_run, quiet=True)
    reactune.compare(guided_run, arms=["student-zero-shot"], quiet=True)
    reactune.train(guided_run, quiet=True)
    report = reactune.compare(guided_run, arms=["student-tuned"], quiet=True)
    assert list(report.arms) == ["student-zero-shot", "student-tuned"]


@pytest.mark.slow
def test_the_results_of_a_replaced_student_leave_the_report(guided_run):
    reactune.train(guided_run, quiet=True)
    reactune.compare(guided_run, arms=["student-tuned"], quiet=True)
    reactune.train(guided_run, settings={"train.lora_rank": 2}, quiet=True)
    assert list(reactune.compare(guided_run, arms=["student-zero-shot"], quiet=True).arms) == ["student-zero-shot"]


@pytest.mark.slow
def test_a_student_from_other_settings_is_refused_or_left_out_by_name(guided_run):
    reactune.train(guided_run, quiet=True)
    assert reactune.compare(guided_run, arms=["student-tuned"], quiet=True).warnings == []
    with pytest.raises(reactune.InputError, match="other episodes or settings"):
        reactune.compare(guided_run, arms=["student-tuned"], settings={"train.epochs": 3}, quiet=True)
    report = reactune.compare(guided_run, arms=["student-zero-shot"], settings={"train.epochs": 3}, quiet=True)
    assert report.warnings == ["student-tuned is unfinished or out of date, and is left out."]


@pytest.mark.slow
def test_an_arm_with_an_error_gets_no_verdict_until_it_is_run_again(guided_run, server):
    server.script(refusal(500, "Down."), completion("Action: finish[1]"))
    reactune.train(guided_run, quiet=True)
    settings = {"teacher": {"model": "big", "base_url": server.url, "retries": 0}, "collect.teacher_tasks": 0}
    with pytest.raises(reactune.ReactuneError, match="ended in an error"):
        reactune.compare(guided_run, arms=[TEACHER], settings=settings, quiet=True)
    report = reactune.compare(guided_run, arms=["student-tuned"], quiet=True)
    assert (report.arms[TEACHER].n, report.arms[TEACHER].errors, report.comparisons[TEACHER].verdict) == (
        6,
        1,
        "withheld",
    )
    assert all(words in (guided_run / "report.html").read_text() for words in ("no verdict", "1 unfinished"))
    report = reactune.compare(guided_run, arms=[TEACHER], quiet=True)
    assert (report.arms[TEACHER].errors, len(server.requests)) == (0, 7)
    assert report.comparisons[TEACHER].verdict == "too few tasks"


def test_a_student_that_saw_an_evaluation_task_gets_no_verdict(guided_run):
    reactune.compare(guided_run, arms=["student-zero-shot"], quiet=True)
    reactune.filter(guided_run, settings={"filter.overlap": False}, quiet=True)
    leaked = read_lines(guided_run / "eval" / "student-zero-shot.jsonl")[0]["question"]
    write_lines(guided_run / "kept.jsonl", [read_lines(guided_run / "kept.jsonl")[0] | {"question": leaked}])
    reactune.train(guided_run, quiet=True)
    report = reactune.compare(guided_run, arms=["student-tuned"], quiet=True)
    assert "trained on 1 of its evaluation tasks" in report.warnings[0]
    assert report.comparisons["student-zero-shot"].verdict == "withheld"


def test_episodes_that_the_judge_did_not_grade_get_no_verdict():
    def episodes(success):
        return [Episode(task_id=str(number), source="student", question="q", success=success) for number in range(200)]

    paired = TaskClusters().paired
    assert [paired(episodes(one), episodes(one), 0.05).verdict for one in (False, None)] == ["as good", "withheld"]


def test_old_timings_are_not_called_latencies(collect, tmp_path):
    collect(tasks=TASKS, settings={"env.eval_share": 1})
    reactune.compare(tmp_path / "run", arms=[TEACHER], quiet=True)
    report = reactune.compare(tmp_path / "run", arms=[TEACHER], settings={"compare.concurrency": 1}, quiet=True)
    assert report.arms[TEACHER].concurrency > 1
    assert "was not timed one task at a time" in " ".join(report.warnings)


def test_f1_with_a_judged_subset_has_a_page(collect, tmp_path, server):
    server.respond = lambda request: completion("Verdict: pass" if request["model"] == "wise" else "Action: finish[1]")
    settings = {"score": {"method": "f1", "unanswered": "judge"}, "judge": {"model": "wise", "base_url": server.url}}
    collect(tasks=[*TASKS, {"question": "open"}], settings=settings | {"env.eval_share": 1})
    arm = reactune.compare(tmp_path / "run", arms=[TEACHER], quiet=True).arms[TEACHER]
    assert (arm.successes, arm.f1) == (5, 1)
    assert "<th>F1</th>" in (tmp_path / "run" / "report.html").read_text()


def test_answers_that_differ_by_a_sign_are_different_outcomes(collect, tmp_path):
    tasks = [task | {"answer": group} for task, group in zip(TASKS, ["B+", "B-", "O+", "O-"], strict=True)]
    collect(tasks=tasks, settings={"env.eval_share": 1})
    assert reactune.compare(tmp_path / "run", arms=[TEACHER], quiet=True).constant_guess == 0.25


@pytest.mark.slow
def test_the_suggested_question_is_one_that_the_student_solved(guided_run, capsys):
    reactune.train(guided_run, quiet=True)
    reactune.compare(guided_run, settings={"compare.arms": ["student-tuned"]}, quiet=True)
    path = guided_run / "eval" / "student-tuned.jsonl"
    episodes = [one | {"success": one["kind"] == "arithmetic"} for one in read_lines(path)]
    write_lines(path, episodes)
    reactune.compare(guided_run)
    assert next(one["question"] for one in episodes if one["success"]) in capsys.readouterr().out.splitlines()[-1]


def test_another_server_or_other_weights_behind_one_are_played_again(shop, server, scripted):
    def solved(settings, arms=("student-served",)):
        return reactune.compare(shop, arms=arms, settings=settings, quiet=True).arms["student-served"].successes

    server.script(completion("Action: finish[sorry]"))
    assert solved(scripted | {"compare.arms": ["student-served"]}) == 0
    server.script(completion("Action: finish[6]"))
    assert solved({}, arms=()) == 0, "unnamed, it is up to date"
    assert solved({}) > 0
    with ChatServer() as other:
        other.script(completion("Action: finish[sorry]"))
        assert solved({"student_server.base_url": other.url}, arms=()) == 0
    assert len(list((shop / "superseded" / "eval").iterdir())) >= 1

import json

import pytest
from support import completion, read_lines, refusal, write_lines

import reactune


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
    stored = json.loads((guided_run / "report.json").read_text())["arms"]["student-tuned"]
    assert (stored["rate"], stored["interval"]) == (0.5, pytest.approx([0.1876, 0.8124], abs=1e-4))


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


def test_a_student_from_other_settings_is_flagged(guided_run):
    reactune.train(guided_run, quiet=True)
    assert reactune.compare(guided_run, arms=["student-tuned"], quiet=True).warnings == []
    report = reactune.compare(guided_run, arms=["student-tuned"], settings={"train.epochs": 3}, quiet=True)
    assert "other episodes or settings" in report.warnings[0]


def test_an_error_counts_as_a_failure_until_it_is_run_again(guided_run, server):
    server.script(refusal(500, "Down."), completion("Action: finish[1]"))
    settings = {"teacher": {"model": "big", "base_url": server.url, "retries": 0}}
    with pytest.raises(reactune.ReactuneError, match="ended in an error"):
        reactune.compare(guided_run, arms=["teacher-few-shot"], settings=settings, quiet=True)
    arm = json.loads((guided_run / "report.json").read_text())["arms"]["teacher-few-shot"]
    assert (arm["n"], arm["errors"]) == (6, 1)
    others = reactune.compare(guided_run, settings={"compare.arms": ["student-zero-shot"]}, quiet=True)
    assert others.arms["teacher-few-shot"].errors == 1
    report = reactune.compare(guided_run, arms=["teacher-few-shot"], quiet=True)
    assert (report.arms["teacher-few-shot"].errors, len(server.requests)) == (0, 7)


def test_a_student_that_saw_an_evaluation_task_is_flagged(guided_run):
    reactune.compare(guided_run, arms=["student-zero-shot"], quiet=True)
    reactune.filter(guided_run, quiet=True)
    leaked = read_lines(guided_run / "eval" / "student-zero-shot.jsonl")[0]["question"]
    write_lines(guided_run / "kept.jsonl", [read_lines(guided_run / "kept.jsonl")[0] | {"question": leaked}])
    reactune.train(guided_run, quiet=True)
    [warning] = reactune.compare(guided_run, arms=["student-tuned"], quiet=True).warnings
    assert "trained on 1 of its evaluation tasks" in warning

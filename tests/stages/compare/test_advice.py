import re

import pytest

import reactune
from reactune.core.records import Episode, Step, Task
from reactune.evaluation.statistics import compared
from reactune.run import Run
from reactune.stages.compare.advice import wrong_step
from reactune.stages.compare.failures import cause_of_failure
from tests.support import read_lines, write_lines

FIND, REPLY = Step(tool="find", input={"name": "Ann", "day": 1}, observation="7"), Step(tool="finish", input="Done.")
CANCEL = Step(tool="cancel", input={"order": 7}, observation="Cancelled.")


def episode(*steps):
    return Episode(task_id="1", question="q", source="student", steps=steps)


@pytest.mark.parametrize(
    ("steps", "by_a_success", "by_its_kind"),
    [
        ([FIND, REPLY], "a reply in place of cancel", "a reply in place of cancel"),
        ([Step(fault="no_action")], "an invalid action in place of find", "an invalid action in place of find"),
        ([Step(tool="find", input={"name": "ANN", "day": 2}), CANCEL, REPLY], "a call of find with another day", None),
        ([FIND, CANCEL, Step(tool="finish", input="No.")], "a wrong reply, after the right calls", None),
    ],
)
def test_a_wrong_step_is_named_against_a_success_or_else_the_kind(steps, by_a_success, by_its_kind):
    assert wrong_step(episode(*steps), episode(FIND, CANCEL, REPLY), []) == by_a_success
    assert wrong_step(episode(*steps), None, [("find", "cancel", "finish"), ("search", "finish")]) == by_its_kind


@pytest.mark.parametrize(
    ("changed", "cause"), [(True, "failed after a change"), (False, "stopped before any change"), (None, "no answer")]
)
def test_an_empty_reply_is_judged_by_what_the_scorer_saw_change(changed, cause, tmp_path):
    silent = episode(FIND, Step(tool="finish", input="")).model_copy(update={"changed": changed})
    with Run.open("quickstart", tmp_path, None, quiet=True) as run:
        assert cause_of_failure(silent, Task(id="1", question="q"), run.env) == cause


def test_too_few_tasks_says_how_many_would_do():
    gains = [1, 1, -1, *[0] * 7]
    enough = compared(gains, 0.05).enough
    assert compared(gains * (enough // 10), 0.05).verdict != "too few tasks"
    assert compared(gains * (enough // 20), 0.05).verdict == "too few tasks"
    assert (compared([1] * 10, 0.05).enough, compared([0] * 10, 0).enough) == (None, None)


@pytest.mark.slow
def test_the_advised_settings_score_the_smaller_student_where_arms_are_named(guided_run):
    settings = {"compare.arms": ["student-tuned"], "env.eval_tasks": 6}
    advice = reactune.run(guided_run / "config.yaml", settings=settings, quiet=True).advice
    asked = {one["kind"]: one["question"] for one in read_lines(guided_run / "eval" / "student-tuned.jsonl")}
    assert {one.kind: one.example for one in advice.kinds} == asked
    advised = {key: items.split(", ") for key, items in re.findall(r"'(\S+)=\[(.*?)]'", advice.more_episodes)}
    assert (
        "success went from"
        in reactune.run(guided_run / "config.yaml", settings=advised, quiet=True).advice.more_episodes
    )


@pytest.mark.slow
def test_the_report_says_whether_more_episodes_would_help(guided_run):
    settings = {"train.sizes": [6], "env.eval_tasks": 12}
    reactune.train(guided_run, settings=settings, quiet=True)
    advice = reactune.compare(guided_run, arms=["student-tuned"], quiet=True).advice
    assert "train.sizes=[6]" in advice.more_episodes
    assert {(one.failed, one.n, one.learnt_from, one.remedy) for one in advice.kinds} == {
        (2, 2, 2, "Add episodes of this kind.")
    }
    assert "no clear sign" in reactune.compare(guided_run, arms=["student-size-6"], quiet=True).advice.more_episodes
    path = guided_run / "eval" / "student-tuned.jsonl"
    write_lines(path, [one | {"success": one["kind"] != "fact"} for one in read_lines(path)])
    advice = reactune.compare(guided_run, arms=["student-tuned"], quiet=True).advice
    assert "still rising" in advice.more_episodes and [one.kind for one in advice.kinds] == ["fact"]

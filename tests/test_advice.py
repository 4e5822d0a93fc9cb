import pytest
from support import read_lines, write_lines

import reactune
from reactune.core.records import Episode, Step
from reactune.core.statistics import compared
from reactune.stages.compare.advice import wrong_step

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


def test_too_few_tasks_says_how_many_would_do():
    gains = [1, 1, -1, *[0] * 7]
    enough = compared(gains, 0.05).enough
    assert compared(gains * (enough // 10), 0.05).verdict != "too few tasks"
    assert compared(gains * (enough // 20), 0.05).verdict == "too few tasks"
    assert (compared([1] * 10, 0.05).enough, compared([0] * 10, 0).enough) == (None, None)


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

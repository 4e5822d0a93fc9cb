"""No stage hands out a result from inputs that have changed since."""

import shutil

import pytest

import reactune
from tests.support import in_steps, read_lines, tiny_network, write_lines

TASKS = [{"id": str(number), "question": f"Question {number}?", "answer": "1"} for number in range(4)]
TEACHER = "teacher-few-shot"
TOOLS = (
    "import pathlib, rates\ndef rate(): return rates.RATE + len(pathlib.Path(__file__).with_name('data').read_text())"
)


@pytest.mark.parametrize(("name", "text"), [("rates.py", "RATE = 22"), ("data", "longer")])
def test_a_module_or_file_behind_the_tools_is_part_of_them(collect, server, tmp_path, name, text):
    def rate():
        return reactune.compare(tmp_path / "run", arms=[TEACHER], quiet=True).arms[TEACHER].rate

    (tmp_path / "rates.py").write_text("RATE = 1")
    (tmp_path / "data").touch()
    server.respond = in_steps("Action: rate[]", "Action: finish[{seen}]")
    collect(
        TOOLS,
        TASKS,
        {
            "env": {
                "tasks": tmp_path / "tasks.jsonl",
                "tools": tmp_path / "tools.py",
                "files": [tmp_path / "data"],
                "eval_share": 1,
            }
        },
    )
    assert rate() == 1
    (tmp_path / name).write_text(text)
    assert rate() == 0
    for stage in reactune.filter, reactune.train:
        with pytest.raises(reactune.InputError, match="a module or file that the tools rest on changed"):
            stage(tmp_path / "run", quiet=True)


@pytest.mark.slow
def test_other_weights_in_a_models_folder_are_another_model(guided_run, tiny_model, tokenizer, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "model")
    reactune.train(guided_run, model=str(folder), quiet=True)
    tiny_network(tokenizer).save_pretrained(folder)
    with pytest.raises(reactune.InputError, match="reactune train"):
        reactune.compare(guided_run, arms=["student-tuned"], quiet=True)


def test_filter_scores_again_what_a_corrected_answer_has_outdated(collect, server, tmp_path):
    collect(tasks=TASKS, settings={"env.eval_share": 0})
    write_lines(tmp_path / "tasks.jsonl", [TASKS[0] | {"answer": "2"}, *TASKS[1:]])
    assert (reactune.filter(tmp_path / "run", quiet=True).kept, len(server.requests)) == (3, 4)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ({"answer": "5 mg"}, {"answer": "0.5 mg"}),
        ({"answer": "", "required": "echo[7]"}, {"answer": "", "required": "echo[0.5]"}),
        ({"answer": "0.5 mg", "forbidden": "echo[0.5]"}, {"answer": "0.5 mg", "forbidden": "echo[7]"}),
    ],
)
def test_what_an_earlier_scorer_misjudged_is_scored_again_with_no_request(
    collect, server, tmp_path, version, wrong, right
):
    server.respond = in_steps("Action: echo[0.5 mg]", "Action: finish[.5 mg]")
    path = tmp_path / "run" / "episodes.jsonl"
    collect(tasks=[TASKS[0] | wrong, TASKS[1] | right], settings={"env.eval_share": 0, "filter.unsupported": False})
    misjudged = {False: {"success": True, "verdict": None}, True: {"success": False, "verdict": "never called echo"}}
    write_lines(path, [one | misjudged[one["success"]] | {"format_version": version} for one in read_lines(path)])
    reactune.filter(tmp_path / "run", quiet=True)
    assert ([one["task_id"] for one in read_lines(tmp_path / "run" / "kept.jsonl")], len(server.requests)) == (["1"], 4)


@pytest.mark.slow
def test_the_report_says_when_the_student_learnt_under_other_settings(guided_run):
    reactune.train(guided_run, quiet=True)
    reports = [
        reactune.compare(guided_run, arms=["student-tuned"], settings=settings, quiet=True)
        for settings in ({}, {"agent.max_steps": 1})
    ]
    assert ["collected with others" in " ".join(report.warnings) for report in reports] == [False, True]

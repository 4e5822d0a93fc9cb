"""The agent in data/bfcl, against gpt-oss-120b's real logs."""

import asyncio
import subprocess
import sys

import pytest

from reactune.core.records import FINISH, Episode, Step
from reactune.rollout.grading import grade_again
from reactune.run import Run
from tests.support import ROOT, read_lines

PREPARE = ROOT / "data" / "bfcl" / "prepare.py"


def prepare(out, *options):
    return subprocess.run([sys.executable, PREPARE, out, *options], capture_output=True, text=True)


@pytest.fixture(scope="module")
def run(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bfcl")
    done = prepare(folder / "agent")
    assert done.returncode == 0, done.stderr
    with Run.open(folder / "agent" / "agent.yaml", folder / "run", None, quiet=True) as opened, opened.locked():
        opened.import_and_derive()
        yield opened


def passes(episode, run):
    again = episode.model_copy(update={"success": None})
    asyncio.run(grade_again(again, run.env.tasks.by_id[episode.task_id], run.env))
    return again.success


def test_replaying_the_logs_gives_their_rewards(run, real_data):
    logged = list(run.folder.read(run.folder.episodes))
    assert (len(logged), sum(one.success for one in logged)) == (999, 515)
    assert [one.key for one in logged if passes(one, run) != one.success] == []


def test_doing_nothing_wins_no_test_task(run, real_data):
    def idle(task):
        steps = [Step(tool=FINISH, input="", observation=said) for said in (*task.user_messages, None)]
        return Episode.of(task, source="student", steps=steps)

    assert [passes(idle(task), run) for task in run.env.tasks.held_out] == [False] * 100


def test_no_test_task_is_trained_on_or_reaches_the_folder_for_validation(run, real_data, tmp_path):
    test = {task.id for task in run.env.tasks.held_out}
    run.filter(force=False)
    assert test.isdisjoint(one.task_id for one in run.folder.read(run.folder.kept))
    assert prepare(tmp_path / "agent", "--fold", "2").returncode == 0
    tasks = read_lines(tmp_path / "agent" / "tasks.jsonl")
    logged = {chat["task_id"] for path in (tmp_path / "agent" / "logs").iterdir() for chat in read_lines(path)}
    assert logged == {task["id"] for task in tasks}
    assert test.isdisjoint(logged)
    assert [task["split"] for task in tasks].count("validation") == 25


def test_the_folds_score_each_training_task_once(real_data, tmp_path):
    scored = []
    for fold in "1234":
        assert prepare(tmp_path / fold, "--fold", fold).returncode == 0
        scored += [task["id"] for task in read_lines(tmp_path / fold / "tasks.jsonl") if task["split"] == "validation"]
    assert len(scored) == len(set(scored)) == 100


def test_the_tables_need_a_student_that_has_played(run):
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks.bfcl", run.folder.path], capture_output=True, text=True, cwd=ROOT
    )
    assert (done.returncode, "reactune compare" in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_a_missing_source_is_named(tmp_path):
    done = prepare(tmp_path / "agent", "--source", tmp_path / "nowhere")
    assert (done.returncode, "nowhere" in done.stderr, "Traceback" in done.stderr) == (1, True, False)


def test_the_source_knows_nothing_of_it():
    assert not [path for path in (ROOT / "src").rglob("*.py") if "bfcl" in path.read_text("utf-8").lower()]

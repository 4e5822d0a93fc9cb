"""The agent in data/workbench, against GPT-4's real logs."""

import asyncio
import json
import shutil
import subprocess
import sys
from contextlib import aclosing

import pytest

import reactune
from reactune.core.records import Episode, Step
from reactune.run import Run
from tests.support import ROOT, read_lines, write_lines

PREPARE = ROOT / "data" / "workbench" / "prepare.py"


def prepare(out, *options):
    done = subprocess.run([sys.executable, PREPARE, out, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return out


@pytest.fixture(scope="module")
def agent(real_data, tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("workbench"))


@pytest.fixture
def env(agent, tmp_path):
    with Run.open(agent / "agent.yaml", tmp_path, None, quiet=True) as run:
        yield run.env


def calls_of(chat):
    """Each call's name, arguments and result."""
    calls = (one["function"] for turn in chat["messages"] for one in turn.get("tool_calls") or ())
    results = (turn["content"] for turn in chat["messages"] if turn["role"] == "tool")
    return [(one["name"], json.loads(one["arguments"]), result) for one, result in zip(calls, results, strict=True)]


async def graded(env, task_id, calls, **ending):
    episode = Episode.of(task := env.tasks.by_id[task_id], source="import", **ending)
    async with aclosing(env.start(task)) as session:
        results = [await session.call(tool := session.find(name), tool.bind(given)) for name, given, *_ in calls]
        await session.grade(episode)
    return results, episode.success, not episode.success and episode.changed


def test_replaying_the_logs_gives_their_results_rewards_and_harm(agent, env, real_data):
    chats = read_lines(agent / "gpt-4.jsonl")

    async def replay():
        for chat in chats:
            calls, ending = calls_of(chat), "max_steps" if chat["error"] else "finished"
            logged = [result for *_, result in calls], chat["reward"], chat["side_effects"]
            assert await graded(env, chat["task_id"], calls, stop_reason=ending) == logged, chat["task_id"]

    asyncio.run(replay())
    assert len(chats) == 1380
    listed = [one["function"] for one in json.loads((real_data / "workbench" / "tools.json").read_text())]
    offered = {one["name"]: list(one["parameters"]["properties"]) for one in listed}
    assert {tool.name: list(tool.parameters) for tool in env.tools} == offered


def test_doing_nothing_scores_34_unless_the_loop_broke(env):
    def right(**ending):
        return sum(asyncio.run(graded(env, task.id, [], **ending))[1] for task in env.tasks.held_out)

    assert (len(env.tasks.held_out), right(), right(steps=[Step(fault="no_action")])) == (207, 34, 0)


def test_the_authors_files_give_the_same_agent(agent, real_data, tmp_path):
    made = prepare(tmp_path / "agent", "--source", real_data / "workbench" / "upstream.tar.gz")
    for ours, theirs in zip(read_lines(made / "tasks.jsonl"), read_lines(agent / "tasks.jsonl"), strict=True):
        assert ours.items() <= theirs.items()
    for ours, theirs in zip(read_lines(made / "gpt-4.jsonl"), read_lines(agent / "gpt-4.jsonl"), strict=True):
        assert (ours["task_id"], calls_of(ours)) == (theirs["task_id"], calls_of(theirs))
        assert [one["content"] for one in ours["messages"]] == [one["content"] for one in theirs["messages"]]
    for path in (agent / "sandbox").iterdir():
        assert (made / "sandbox" / path.name).read_text() == path.read_text()


def test_one_command_scores_every_test_task_and_trains_on_none(real_data, tiny_model, tmp_path):
    source, shared = tmp_path / "source", real_data / "workbench"
    source.mkdir()
    for name in "logs", "sandbox":
        (source / name).symlink_to(shared / name)
    tasks = [one for one in read_lines(shared / "tasks.jsonl") if one["kind"] == "t12"]
    unlogged = {"id": "new", "question": "Do nothing.", "answer": [], "kind": "t12", "split": "test"}
    write_lines(source / "tasks.jsonl", [*tasks, unlogged])
    settings = {"student.model": str(tiny_model), "train.swaps": 1, "agent.max_reply_tokens": 2, "agent.max_steps": 3}
    config = prepare(tmp_path / "agent", "--source", source) / "agent.yaml"
    report = reactune.run(config, out=tmp_path / "run", settings=settings, quiet=True)
    assert {name: arm.n for name, arm in report.arms.items()} == {
        "student-few-shot": 4,
        "student-tuned": 4,
        "logged": 3,
    }
    sides = {one["id"]: one["split"] for one in tasks}
    assert {sides[one["task_id"]] for one in read_lines(tmp_path / "run" / "kept.jsonl")} == {"train"}


def benchmark(run):
    script = [sys.executable, "-m", "benchmarks.workbench", run]
    return subprocess.run(script, cwd=PREPARE.parents[2], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["", "upstream.tar.gz"])
def test_the_benchmark_gives_the_published_figures_for_gpt_4_itself(source, real_data, tmp_path):
    agent, run = prepare(tmp_path / "agent", "--source", real_data / "workbench" / source), tmp_path / "run"
    reactune.collect(agent / "agent.yaml", out=run, quiet=True)
    assert "has no episode of student-tuned" in benchmark(run).stderr
    tested = {one["id"] for one in read_lines(agent / "tasks.jsonl") if one["split"] == "test"}
    first = [one for one in read_lines(run / "episodes.jsonl") if one["task_id"] in tested and not one["sample"]]
    (run / "eval").mkdir(exist_ok=True)
    write_lines(run / "eval" / "student-tuned.jsonl", first)
    lines = benchmark(run).stdout.splitlines()
    figures = [[cell.split()[0] for cell in line.split("|")[2:-1]] for line in lines[2:7]]
    assert figures[:3] == [["34", "0", "34", "0"], ["89", "61", "77", "51"], ["108", "78", "96", "36"]]
    assert figures[3:] == [["89", "61", "77", "51"], ["+0.0"] * 4]
    assert lines[-1] == "| 100% | 89, 51 | 108, 36 |"


def test_a_source_needs_every_database_and_without_logs_a_teacher(real_data, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(real_data / "workbench" / "sandbox", source / "sandbox", copy_function=shutil.copyfile)
    write_lines(source / "tasks.jsonl", read_lines(real_data / "workbench" / "tasks.jsonl")[:10])
    with Run.open(prepare(tmp_path / "agent", "--source", source) / "agent.yaml", tmp_path / "run", None, True) as run:
        assert (bool(run.config.env.logs), len(run.env.tasks.held_out)) == (False, 3)
    (source / "sandbox").chmod(0o755)
    (source / "sandbox" / "emails.csv").unlink()
    with pytest.raises(AssertionError, match=r"lacks the database emails\.csv"):
        prepare(tmp_path / "other", "--source", source)


def test_the_validation_tasks_and_the_unseen_kinds_leave_the_other_test_tasks_out(real_data, tmp_path):
    def sides(name, *options):
        tasks = read_lines(prepare(tmp_path / name, *options) / "tasks.jsonl")
        return {
            side: [one["kind"] for one in tasks if one["split"] == side] for side in ("train", "validation", "test")
        }

    chosen_on, unseen = sides("a", "--no-test"), sides("b", "--unseen-kinds", "10")
    assert (len(chosen_on["train"]), len(set(chosen_on["validation"])), chosen_on["test"]) == (414, 69, [])
    assert (len(unseen["test"]), set(unseen["test"]) & {*unseen["train"], *unseen["validation"]}) == (100, set())

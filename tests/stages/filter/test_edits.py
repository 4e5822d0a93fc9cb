"""A person's work on a run is never lost: edits of kept episodes, and files in the way of an export."""

import pytest

import reactune
from tests.support import DESK, command, completion, read_lines, write_lines

TASKS = [
    {"id": name, "question": f"Question {name}?", "answer": "2" if name == "wrong" else "1"}
    for name in ("a", "b", "wrong")
]


@pytest.fixture
def run(collect, tmp_path):
    collect(tasks=TASKS, settings={"env.eval_share": 0})
    reactune.filter(tmp_path / "run", quiet=True)
    return tmp_path / "run"


def kept(run):
    return {one["task_id"]: one["steps"][0]["thought"] for one in read_lines(run / "kept.jsonl")}


def test_an_edited_a_deleted_and_an_added_line_outlast_new_episodes_and_filters(run, collect):
    first, _ = read_lines(run / "kept.jsonl")
    added = {"task_id": "own", "source": "teacher", "question": "Own?", "success": True}
    steps = [{"thought": "Mine.", "tool": "finish", "input": "1"}]
    write_lines(run / "kept.jsonl", [first | {"steps": steps}, added | {"steps": steps}])
    collect(tasks=[*TASKS, {"id": "new", "question": "New?", "answer": "1"}])
    reactune.filter(run, settings={"filter.per_task": 1}, quiet=True)
    assert kept(run) == {"a": "Mine.", "own": "Mine.", "new": ""}
    reactune.filter(run, reset=["a", "b"], quiet=True)
    assert kept(run) == {"a": "", "b": "", "own": "Mine.", "new": ""}
    assert "Mine." in (run / "superseded" / "edited.jsonl").read_text()
    written = "edits.jsonl", "kept.jsonl", ".kept.json", "superseded/edited.jsonl"
    assert {(run / name).stat().st_mode & 0o777 for name in written} == {0o600}


def test_a_broken_edit_is_named_and_left_as_it_is(run):
    (run / "kept.jsonl").write_text(broken := (run / "kept.jsonl").read_text() + '{"task_id": "own"\n')
    with pytest.raises(reactune.InputError, match=r"kept\.jsonl, line 3"):
        reactune.filter(run, quiet=True)
    assert (run / "kept.jsonl").read_text() == broken


def test_keep_and_drop_overrule_every_filter_but_overlap(run):
    assert "by hand" in command("filter", run, "--keep", "wrong", "--drop", "a:0").stdout
    reactune.filter(run, quiet=True)
    assert list(kept(run)) == ["b", "wrong"]
    held_out = write_lines(run.parent / "eval.jsonl", TASKS[2:])
    reactune.filter(run, settings={"env.eval_tasks": held_out}, quiet=True)
    assert list(kept(run)) == ["b"]
    with pytest.raises(reactune.InputError, match="Did you mean 'wrong'"):
        reactune.filter(run, drop=["wrog"], quiet=True)


def test_filter_fails_when_it_keeps_nothing(collect, server, tmp_path):
    server.script(completion("Action: finish[no]"))
    collect(tasks=TASKS)
    result = command("filter", tmp_path / "run")
    assert (result.returncode, "0 of 3 episodes were kept" in result.stderr) == (1, True)


def test_an_export_replaces_only_what_an_export_left(run, tmp_path):
    path = reactune.export(run, "messages", out=tmp_path / "out")
    reactune.filter(run, drop="a", quiet=True)
    assert len(read_lines(reactune.export(run, "messages", out=tmp_path / "out"))) == 1
    path.write_text("mine")
    with pytest.raises(reactune.InputError, match="would be replaced"):
        reactune.export(run, "messages", out=tmp_path / "out")
    assert path.read_text() == "mine"

    reactune.export(run, "messages").write_text("mine too")
    reactune.export(run, "messages")
    assert [path.read_text() for path in run.glob("superseded/export/messages/*")] == ["mine too"]


@pytest.mark.parametrize("name", ["config.yaml", "report.html", "kept.jsonl", "adapter"])
def test_a_run_does_not_start_among_a_users_files_of_the_same_names(tmp_path, name):
    (tmp_path / name).write_text("seed: 1")
    with pytest.raises(reactune.InputError, match=f"{name} was not written by a run"):
        reactune.collect(DESK, out=tmp_path, quiet=True)
    assert (tmp_path / name).read_text() == "seed: 1"

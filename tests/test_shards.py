import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.store.shard import Shard, slurm_shard
from tests.support import COMMAND, ChatServer, command, completion, read_lines, refusal, wait_until

TASKS = [{"id": str(number), "question": f"Question {number}?", "answer": "1"} for number in range(24)]


def keys(path):
    return sorted((one["task_id"], one["source"], one["sample"]) for one in read_lines(path))


@given(st.text(st.sampled_from("0123456789/ -x٣"), max_size=8))
def test_a_shard_is_read_back_or_refused(text):
    try:
        shard = Shard.parse(text)
    except reactune.InputError as error:
        assert "3/16" in str(error)
    else:
        assert 1 <= shard.number <= shard.count
        assert Shard.parse(str(shard)) == shard


@given(st.text(), st.integers(1, 20), st.integers(0, 1000))
def test_shards_divide_tasks_and_targets_without_loss(task_id, count, target):
    shards = [Shard(number, count) for number in range(1, count + 1)]
    assert sum(shard.has(task_id) for shard in shards) == 1
    assert sum(shard.part_of(target) for shard in shards) == target


def test_slurm_arrays_may_start_anywhere(monkeypatch):
    def shard(*numbers):
        for name, number in zip(("ID", "MIN", "MAX", "STEP", "COUNT"), numbers, strict=True):
            monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(number))
        return slurm_shard()

    assert [shard(0, 0, 15, 1, 16), shard(16, 1, 16, 1, 16), shard(30, 10, 40, 10, 4)] == ["1/16", "16/16", "3/4"]
    with pytest.raises(reactune.InputError, match="evenly spaced"):
        shard(2, 1, 9, 1, 3)


def test_merged_shards_have_the_keys_of_a_whole_run_and_a_missing_one_is_named(collect, server, tmp_path):
    run, twice = tmp_path / "run", {"collect.samples": 2}
    for shard in ("1/3", "3/3", "1/3"):
        collect(tasks=TASKS, settings=twice, shard=shard)
    with pytest.raises(reactune.ReactuneError, match="Shard 2/3 of collect is missing"):
        reactune.filter(run, quiet=True)
    assert "unmerged shards" in command("show", run, "1").stdout
    collect(tasks=TASKS, settings=twice, shard="2/3")
    assert reactune.filter(run, quiet=True).collected == len(server.requests) == 48
    assert keys(run / "episodes.jsonl") == sorted((task["id"], "teacher", n) for task in TASKS for n in (0, 1))
    assert len(read_lines(run / "spending.jsonl")) == 48
    assert not (run / "shards").exists()


def test_nothing_is_asked_twice_however_the_work_is_divided(collect, server, tmp_path):
    collect(tasks=TASKS[:6])
    for shard in ("2/3", "1/2", None):
        episodes = collect(tasks=TASKS, shard=shard)
    assert len(episodes) == len(server.requests) == len(keys(tmp_path / "run" / "episodes.jsonl")) == 24


def test_a_shard_with_other_settings_is_refused_and_replacing_loses_nothing(collect, tmp_path):
    first, other = collect(tasks=TASKS, shard="1/2"), {"agent.max_steps": 2}
    with pytest.raises(reactune.InputError, match=r"agent\.max_steps was 7"):
        collect(tasks=TASKS, settings=other, shard="2/2")
    collect(tasks=TASKS, settings=other, shard="2/2", replace=True)
    assert len(read_lines(tmp_path / "run" / "superseded" / "episodes.jsonl")) == len(first)


def test_shards_together_stay_within_the_budget(collect, server, tmp_path):
    teacher = {"teacher.token_budget": 900, "agent.max_reply_tokens": 5, "collect.samples": 9}
    for shard in ("1/2", "2/2", "1/3"):
        with pytest.raises(reactune.ReactuneError, match="token_budget"):
            collect(tasks=TASKS, settings=teacher, shard=shard)
    assert 450 < 15 * len(server.requests) <= 900
    assert "token_budget: 900" in (tmp_path / "run" / "config.yaml").read_text()


@pytest.mark.slow
def test_shards_run_side_by_side_and_one_that_is_killed_goes_on(collect, server, tmp_path):
    run = tmp_path / "run"
    collect(tasks=TASKS)
    server.respond = lambda _: server.closing.wait() and None
    more = ["collect", "--out", str(run), "--samples", "2", "--shard"]
    shards = [subprocess.Popen([*COMMAND, *more, f"{number}/2"], stdout=subprocess.DEVNULL) for number in (1, 2)]
    try:
        wait_until(lambda: len(server.requests) == 48)
        assert "Shard 1/2 of collect is still running" in command(*more, "1/2").stderr
        with pytest.raises(reactune.ReactuneError, match="still running"):
            reactune.filter(run, quiet=True)
    finally:
        for shard in shards:
            shard.kill()
            shard.wait()
    with pytest.raises(reactune.ReactuneError, match="Shards 1/2, 2/2 of collect are missing or unfinished"):
        reactune.filter(run, quiet=True)
    with (run / "shards" / "collect-1-of-2" / "episodes.jsonl").open("a") as file:
        file.write('{"task_id": "torn')
    server.script(completion("Action: finish[1]"))
    assert len(reactune.collect(out=run, quiet=True)) == 48


def test_a_sharded_comparison_gives_the_report_of_a_whole_one(collect, server, tmp_path, capsys):
    run, arms = tmp_path / "run", ["teacher-few-shot"]
    collect(tasks=TASKS, settings={"env.eval_share": 0.6, "compare.subsets": {arms[0]: 10}})
    for shard in ("1/3", "3/3"):
        reactune.compare_shard(run, shard, arms=arms, quiet=True)
    assert 24 < len(server.requests) < 34
    assert reactune.compare(run, arms=arms).arms[arms[0]].n == 10
    assert "Shard 2/3 of compare is missing" in capsys.readouterr().out
    assert len(server.requests) == 34


def test_episodes_are_spread_over_servers_and_leave_one_that_fails(collect, server):
    with ChatServer() as second:
        settings = {"teacher.more_urls": [second.url], "teacher.retries": 1}
        collect(tasks=TASKS[:8], settings=settings)
        assert len(server.requests) == len(second.requests) == 4
        second.script(refusal(503, "loading"))
        assert all(episode.success for episode in collect(tasks=TASKS, settings=settings))

"""Importing only what is new in the store."""

import json
import shutil

import pytest

import reactune
from reactune.logs import logged
from reactune.store.folder import RunFolder
from reactune.store.imported import imported_agent, imported_tasks
from tests.support import chat, read_lines, write_lines
from tests.traffic.app import RULES, app_of


def without_samples(episodes):
    return [one | {"sample": 0} for one in episodes]


def test_step_by_step_gives_what_one_import_gives(tmp_path):
    with app_of(tmp_path / "run") as app:
        shutil.copytree(app.folder, tmp_path / "fresh")
        chats = [app.buy(tins, success=None) for tins in (1, 2, 2, 3)]
        app.imported()
        app.judge(chats[0].ids[0], True)
        app.buy(4)
        app.imported()
        app.judge(chats[0].ids[0], False)
        app.judge(chats[2].ask("Thanks.", "Welcome."), True)
        episodes = app.imported()
    shutil.copy(tmp_path / "run" / "traffic.db", tmp_path / "fresh")
    with app_of(tmp_path / "fresh") as fresh:
        fresh.imported()

    def stored(name):
        folder = RunFolder(tmp_path / name)
        return without_samples(map(dict, folder.read(folder.episodes))), imported_tasks(folder), imported_agent(folder)

    assert stored("run") == stored("fresh")
    assert [one.get("success") for one in episodes] == [False, None, True, None, True]


def test_an_import_does_not_read_what_is_old(tmp_path):
    with app_of(tmp_path / "run") as app:
        chats = [app.buy(tins) for tins in range(1, 4)]
        app.imported()
        for name in "episodes.jsonl", "imported_tasks.jsonl":
            whole = (app.folder / name).read_text()
            (app.folder / name).write_text("not JSON\n" + whole.partition("\n")[2])
        app.judge(chats[2].ids[1], False)
        app.buy(4)
        reactune.update(app.folder, quiet=True)
        lines = (app.folder / "episodes.jsonl").read_text().splitlines()
        assert [json.loads(line)["success"] for line in lines[1:]] == [True, False, True]
        app.judge(chats[0].ids[1], False)
        with pytest.raises(reactune.InputError, match=r"episodes\.jsonl, line 1: not JSON"):
            app.imported()


def test_a_log_and_the_traffic_share_a_run_and_no_key(tmp_path):
    def log(times):
        rows = [chat("What do 1 tins cost?", f"{n}", system=RULES, success=True) for n in range(times)]
        reactune.import_log(write_lines(tmp_path / "log.jsonl", rows), out=app.folder, quiet=True)

    with app_of(tmp_path / "run") as app:
        first = app.buy(1)
        app.imported()
        log(3)
        app.buy(1)
        app.judge(first.ids[1], False)
        app.imported()
        log(5)
    episodes = reactune.collect(out=app.folder, quiet=True)
    assert (len({one.task_id for one in episodes}), len({one.key for one in episodes})) == (1, 7)
    assert [one.success for one in episodes if one.recorded] == [False, True]


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@pytest.mark.parametrize(
    ("question", "arguments", "result", "cause"),
    [
        ("Deep?", {"tins": nested(199)}, "6", "nested more than 100 deep"),
        ("Deep?", {"tins": 1}, json.dumps(nested(900)), "nested more than 100 deep"),
        ("Чай " * 1000, {"tins": 1}, "6", "more than 16,000 characters"),
    ],
    ids=["arguments", "result", "text"],
)
def test_a_conversation_that_could_not_be_read_back_is_set_aside(
    tmp_path, capsys, monkeypatch, question, arguments, result, cause
):
    monkeypatch.setattr(logged, "_MOST_CHARS", 16_000)
    with app_of(tmp_path / "run") as app:
        odd = app.chat()
        odd.ask(question, ("quote", arguments))
        odd.ask(result, "Six.")
        app.buy(2)
        assert [one["answer"] for one in app.imported()] == ["12"]
    assert cause in " ".join(capsys.readouterr().out.split())
    log = write_lines(tmp_path / "log.jsonl", [{"messages": odd.messages}, chat("Hi", "Hello.")])
    reactune.import_log(log, out=app.folder, quiet=True)
    assert [cause in one["cause"] for one in read_lines(app.folder / "unread.jsonl")] == [True, True]
    assert len(reactune.show(app.folder, quiet=True)) == 2


def test_other_agents_are_kept_apart_and_an_edited_prompt_is_no_other_agent(app, capsys):
    app.chat(system="", offered=[]).ask("ping", "pong")
    assert len(app.imported()) == 1
    for tins in range(1, 4):
        app.buy(tins)
        app.chat(system="Write a title for this chat.", offered=[]).ask(f"{tins} tins", "Tea")
    app.buy(4, system=f"{RULES}\nToday, offer {' '.join(map(chr, range(0x61, 0x7B)))} to everyone.")
    app.buy(5, system="Handle refunds for the shop.")
    app.buy(6, tool="refund")
    app.buy(7, agent="trial")
    assert [one["answer"] for one in app.imported()] == ["6", "12", "18", "24"]
    assert imported_agent(RunFolder(app.folder)).instructions == RULES
    assert "Left out, as other agents': agent-3 (3 requests), agent-4" in " ".join(capsys.readouterr().out.split())
    assert [one["answer"] for one in app.imported(**{"env.agent": "agent-4,trial"})] == ["30", "42"]
    assert [one["answer"] for one in app.imported(**{"env.agent": "a title"})] == ["Tea"] * 3
    assert imported_agent(RunFolder(app.folder)).instructions == "Write a title for this chat."

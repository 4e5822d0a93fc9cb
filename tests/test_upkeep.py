"""The round of `update`, and forgetting, with a real student."""

import json
import shutil
import sqlite3
import time
from contextlib import closing

import httpx2
import pytest

import reactune
from reactune.cascade.versions import Versions
from reactune.config.keys import trust_provider
from reactune.run import Run
from reactune.store.folder import RunFolder
from tests.servers import health, serving
from tests.support import chat, read_lines, stored_rows, stored_text, wait_until, write_lines
from tests.traffic.app import RULES, app_of, tools

ZOE, LONG_AGO = "Zoe Ode", 1_600_000_000


@pytest.fixture(scope="module")
def updated(tmp_path_factory, tiny_model):
    """With a student for each of two agents. Zoe Ode is on both sides of the split, and in her own system prompt."""
    settings = {
        "student": {"model": str(tiny_model), "dtype": "float32"},
        "record.base_url": "http://127.0.0.1:9/v1",
        "env.eval_share": 0.4,
        "agent.max_reply_tokens": 3,
        "train.epochs": 0.3,
        "update.min_conversations": 6,
    }
    with app_of(tmp_path_factory.mktemp("upkeep") / "run", settings) as app:
        for tins in range(1, 9):
            app.buy(tins, user="ann", when=LONG_AGO if tins < 3 else None, name=f"order-{tins}")
            app.buy(tins, question=f"{ZOE} here: {{}} tins?", user="zoe", system=f"{RULES}\nThe customer is {ZOE}.")
            app.buy(
                tins,
                question=f"Refund {{}} tins to {ZOE}",
                user="zoe",
                system="Refund.",
                tool="refund",
                agent="refunds",
            )
        # Two with one task, whose words are those of the first.
        for user, said in ("zoe", f"I am {ZOE}."), ("bob", "I am Bob."):
            app.judge(app.buy(9, user=user).ask(said, "Hello."), True)
    reactune.update(app.folder, quiet=True)
    reactune.update(app.folder, agent="refunds", quiet=True)
    reactune.export(app.folder, "messages")
    return app.folder


@pytest.fixture
def run(updated, tmp_path):
    return shutil.copytree(updated, tmp_path / "run")


def versions(run):
    return [(one.number, bool(one.gates)) for one in Versions.of(RunFolder(run)).standing]


def test_each_agent_has_a_student_of_its_own(run, server):
    cards = [json.loads((one / "adapter" / "reactune.json").read_text()) for one in (run, run / "agents" / "refunds")]
    assert [[tool["function"]["name"] for tool in one["tools"]] for one in cards] == [["quote"], ["refund"]]
    assert versions(run) == versions(run / "agents" / "refunds") == [(1, True)]
    with pytest.raises(reactune.InputError, match="Did you mean 'refunds'"):
        reactune.update(run, agent="refund", quiet=True)

    def doubt(system, tool, **headers):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": "What do 3 tins cost?"}]
        reply = httpx2.post(
            f"{url}/v1/chat/completions", json={"messages": messages, "tools": tools(tool)}, headers=headers
        )
        return reply.json()["reactune"]["steps"][0]["doubt"]

    trust_provider(server.url)
    with serving(run, {"record.base_url": server.url}, mode="cascade") as url:
        wait_until(lambda: health(url).get("agents") == {"refunds": {"student": "ready", "version": 1}})
        doubt(RULES, "quote")  # the provider vouches for the key
        assert doubt(RULES, "quote") == doubt("Refund.", "refund") == "closed route"
        assert (
            doubt(RULES, "other") == doubt(RULES, "quote", **{"x-reactune-agent": "Refunds"}) == "not the student's job"
        )


def test_a_round_trains_only_on_enough_and_a_rollback_restores_the_student_and_its_gates(run, monkeypatch, capsys):
    def in_use():
        return [(run / name).read_text() for name in ("adapter/reactune.json", "cascade.json")]

    first = in_use()
    with pytest.raises(reactune.InputError, match="no earlier version"):
        reactune.rollback(run)
    with app_of(run) as app:
        for tins in range(20, 28):
            app.buy(tins, success=tins < 25 or None)
        reactune.update(run)
        assert "5 new conversations to learn from. Training waits for 6." in " ".join(capsys.readouterr().out.split())
        app.buy(28)
    reactune.update(run)
    assert "The new student takes" in capsys.readouterr().out
    assert versions(run) == [(1, True), (2, True)] and not set(first) & set(in_use())

    with RunFolder(run).locked():
        assert reactune.rollback(run, quiet=True) == 1
    assert versions(run) == [(1, True)] and in_use() != first
    reactune.update(run, quiet=True)
    assert versions(run) == [(1, True)] and in_use() == first

    # It can be undone, and it passes over a student that a cascade never served.
    assert reactune.rollback(run, to=2, quiet=True) == 2 and in_use() != first
    for epochs in 0.4, 0.5:
        reactune.train(run, settings={"train.epochs": epochs, "cascade.validate_students": False}, quiet=True)
    assert reactune.rollback(run, quiet=True) == 2


def test_a_student_that_opens_no_route_does_not_replace_one_that_does(run):
    stored = json.loads((run / "versions.json").read_text())
    stored["versions"][0]["gates"]["threshold"] = 0.9
    (run / "versions.json").write_text(json.dumps(stored))
    first = (run / "adapter" / "reactune.json").read_text()
    with app_of(run) as app:
        for tins in range(20, 28):
            app.buy(tins)
    reactune.update(run, settings={"cascade.validate_students": False}, quiet=True)
    assert [one.is_rolled_back for one in Versions.of(RunFolder(run)).versions] == [False, True]
    assert (run / "adapter" / "reactune.json").read_text() == first


def text_outside_the_students(run):
    for path in [*run.glob("**/adapter*/"), *run.glob("**/variants/")]:
        shutil.rmtree(path, ignore_errors=True)
    return stored_text(run)


def test_a_user_is_forgotten_everywhere_and_the_run_goes_on(run, capsys):
    shutil.copy(run / "episodes.jsonl", run / "superseded.jsonl")
    RunFolder(run).set_aside(run / "superseded.jsonl")
    holding = {path.name for path in run.rglob("*") if path.is_file() and ZOE.encode() in path.read_bytes()}
    assert holding >= {"traffic.db", "kept.jsonl", "messages.jsonl", "shared.json", "cascade+replay.jsonl"}

    forgotten = reactune.forget(run, user="zoe", quiet=True)
    assert (forgotten.conversations, forgotten.students) == (17, [run / "adapter", run / "agents/refunds/adapter"])
    assert ZOE not in text_outside_the_students(shutil.copytree(run, run.with_name("copy")))
    assert len(read_lines(run / "episodes.jsonl")) == len(stored_rows(run, "conversations")) == 9
    assert ["I am Bob."] in [one.get("user_messages") for one in read_lines(run / "imported_tasks.jsonl")]
    assert reactune.filter(run, quiet=True).collected == 9 and not (run / "edits.jsonl").exists()

    reactune.train(run, quiet=True)
    [old, _] = reactune.forget(run, user="zoe", quiet=True).students
    assert old.parent == run / "superseded"
    reactune.rollback(run)
    assert "it learnt from conversations that have since been forgotten" in " ".join(capsys.readouterr().out.split())


def test_by_an_id_by_a_date_and_by_age(run, monkeypatch):
    def left():
        return [one["answer"] for one in read_lines(run / "episodes.jsonl") if one["question"].startswith("What")]

    assert reactune.forget(run, conversation=["order-3", "nobody's"], quiet=True).conversations == 1
    assert reactune.forget(run, before="2020-09-13", quiet=True).conversations == 0
    assert reactune.forget(run, before="2020-09-14", quiet=True).conversations == 2
    assert left() == ["24", "30", "36", "42", "48", "Hello.", "Hello."]
    with app_of(run) as app:
        for tins, days in (10, 32), (11, 29):
            app.buy(tins, when=time.time() - days * 86_400)
        app.imported()
    monkeypatch.setenv("REACTUNE__RECORD__RETENTION_DAYS", "30")
    reactune.update(run, quiet=True)
    assert left()[-2:] == ["Hello.", "66"] and "What do 10 tins" not in stored_text(run)
    for wrong in {}, {"before": "last week"}:
        with pytest.raises(reactune.InputError, match="--before"):
            reactune.forget(run, **wrong)


def test_any_of_a_requests_user_ids_will_do_and_a_reader_that_keeps_the_text_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("reactune.traffic.database._SECONDS_TO_WAIT_FOR_SQLITE", 0.1)
    with app_of(tmp_path / "run") as app:
        talk = app.chat(user="zoe")
        talk.fields["safety_identifier"] = "z-17"
        talk.ask(f"I am {ZOE}.", "Hello.")
        with closing(sqlite3.connect(app.folder / "traffic.db")) as backup:
            backup.execute("BEGIN").execute("SELECT * FROM reactune_texts").fetchall()
            with pytest.raises(reactune.ReactuneError, match="still holds the old text"):
                reactune.forget(app.folder, user="z-17", quiet=True)
        reactune.forget(app.folder, user="z-17", quiet=True)
        assert ZOE not in stored_text(app.folder)


def test_what_is_forgotten_of_a_log_file_is_not_imported_again(tmp_path):
    rows = [chat(f"I am {name}.", "Hello.", user_id=name, conversation_id=f"of-{name}") for name in (ZOE, "Ann", "Bob")]
    log = write_lines(tmp_path / "log.jsonl", rows)
    reactune.import_log(log, out=tmp_path / "run", quiet=True)
    assert reactune.forget(tmp_path / "run", user=ZOE, conversation="of-Bob", quiet=True).conversations == 2
    assert [one.question for one in reactune.import_log(log, out=tmp_path / "run", quiet=True)] == ["I am Ann."]
    assert ZOE not in stored_text(tmp_path / "run")


def test_a_setting_from_the_environment_is_not_saved_and_a_wrong_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("REACTUNE__CASCADE__CONTROL_SHARE", "0.25")
    monkeypatch.setenv("REACTUNE__SEED", "5")
    monkeypatch.setenv("REACTUNE__ENV__EVAL_SHARE", "")
    with app_of(tmp_path / "run", {"seed": 6}):
        saved = (tmp_path / "run" / "config.yaml").read_text()
    with Run.reopen(tmp_path / "run", {"seed": 6}, quiet=True) as run:
        assert (run.config.cascade.control_share, run.config.seed, run.config.env.eval_share) == (0.25, 6, 0.2)
    assert "control_share: 0.1" in saved and "seed: 6" in saved
    monkeypatch.setenv("REACTUNE__CASCAD__EFFECTS", "1")
    with pytest.raises(reactune.InputError, match=r"^REACTUNE__CASCAD__EFFECTS: cascad: no such setting"):
        reactune.update(tmp_path / "run")

"""What the store makes of requests, on SQLite and on PostgreSQL alike."""

import json
import random
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import reactune
from reactune.logs.recorded import Recorded
from reactune.traffic import listing
from reactune.traffic.database import Database, StoreDown, tick
from reactune.traffic.messages import Packed, read_messages, unpacked
from reactune.traffic.tables import conversations
from tests.support import stored_rows, stored_text
from tests.traffic.app import RULES, app_of


def outcomes(app):
    return [(one["answer"], one.get("success")) for one in app.imported()]


TURNS = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "system"]), "content": st.sampled_from(["yes", "\0"]) | st.text()},
    optional={"author": st.just("student"), "weight": st.just(0)},
)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(TURNS, max_size=8), min_size=1, max_size=4))
def test_every_request_of_a_conversation_reads_back_as_it_was(app, requests):
    with app.database.writing() as connection:
        number = tick(connection)
        row = dict.fromkeys(("number", "changed", "root", "began", "last_seen"), number)
        connection.execute(conversations.insert().values(row))
        sent = [Recorded(recorded_as="a", request={"input": turns}, response={}) for turns in requests]
        records = [json.loads(json.dumps(Packed(one).store(connection, number))) for one in sent]
        known = read_messages(connection, [number])[number]
    assert [unpacked(record, known) for record in records] == [one.model_dump() for one in sent]


def test_a_long_chat_takes_little_more_than_its_text_though_its_prompt_has_a_clock(tmp_path):
    with app_of(tmp_path / "run") as app:
        chat, draw = app.chat(), random.Random(0)
        for turn in range(50):
            chat.messages[0] = {"role": "system", "content": f"{RULES}\nIt is 10:{turn:02}."}
            chat.ask(draw.randbytes(1000).hex(), draw.randbytes(1000).hex())
        [episode] = app.imported()
    stored = sum(
        len(str(tuple(row))) for table in ("texts", "requests", "messages") for row in stored_rows(app.folder, table)
    )
    assert len(episode["steps"]) == 50 and stored < 1.3 * 200_000


def test_a_file_that_is_deleted_under_a_server_is_made_again(tmp_path):
    with app_of(tmp_path / "run") as app:
        app.buy(1)
        app.imported()
        for path in app.folder.glob("traffic.db*"):
            path.unlink()
        app.buy(2)
        assert outcomes(app) == [("6", True), ("12", True)]


def test_two_who_open_alike_one_after_the_other_keep_the_verdicts_on_their_first_replies(app):
    for reply, success in ("Assam.", True), ("Sencha.", False):
        chat = app.chat()
        first = chat.ask("Hi", "Hello.")
        chat.ask(f"Not {reply}", reply)
        app.judge(first, success)
    assert outcomes(app) == [("Assam.", True), ("Sencha.", False)]


@pytest.mark.parametrize("known_by", ["user", "name"])
def test_two_who_open_alike_at_once_are_told_apart_by_any_id(app, known_by):
    ann, bob = (app.chat(**{known_by: name}) for name in ("ann", "bob"))
    for chat, success in (ann, True), (bob, False):
        app.judge(chat.ask("Hi", "Hello."), success)
    ann.ask("Black?", "Assam.")
    bob.ask("Green?", "Sencha.")
    assert outcomes(app) == [("Assam.", True), ("Sencha.", False)]


def test_where_nothing_tells_them_apart_no_verdict_is_lost_or_lands_on_the_other(app):
    ann, bob, eve = chats = [app.chat() for _ in range(3)]
    firsts = [chat.ask("Hi", "Hello.") for chat in chats]
    assert outcomes(app) == [("Hello.", None)] * 3
    app.judge(ann.ask("Black?", "Assam."), True)
    bob.ask("Green?", "Sencha.")
    eve.ask("White?", "Pai Mu Tan.")
    app.judge(firsts[1], False)
    assert outcomes(app) == [("Hello.", False), ("Assam.", True), ("Sencha.", None), ("Pai Mu Tan.", None)]


def test_a_reply_that_was_written_again_gets_no_credit(app):
    chat = app.chat()
    first = chat.ask("Hi", "Hello.")
    chat.ask("Black?", "No idea.")
    del chat.messages[-2:]
    chat.ask("Black?", "Assam.")
    app.judge(first, True)
    assert outcomes(app) == [("No idea.", None), ("Assam.", True)]


def test_an_app_that_forgets_its_oldest_turns_has_one_conversation(app):
    chat = app.chat()
    for turn in range(6):
        chat.messages[1:] = chat.messages[1:][-4:]
        chat.ask(f"Question {turn}", f"Answer {turn}")
    app.judge(chat.ids[0], True)
    episodes = app.imported()
    trained = [step["input"] for one in episodes for step in one["steps"] if step["trained"]]
    assert trained == [f"Answer {turn}" for turn in range(6)]
    assert len({(one["recorded"], one["task_id"], one["success"]) for one in episodes}) == 1


def test_writers_that_start_together_lose_nothing(tmp_path, either_store):
    def write(first):
        with app_of(tmp_path / "run") as app:
            for tins in range(first, first + 5):
                app.buy(tins)

    with app_of(tmp_path / "run") as app, ThreadPoolExecutor(4) as writers:
        list(writers.map(write, range(10, 50, 10)))
        assert sorted(outcomes(app)) == sorted(
            (str(6 * (tens + n)), True) for tens in (10, 20, 30, 40) for n in range(5)
        )


def test_a_new_file_that_another_writer_holds_is_waited_for_but_not_for_ever(tmp_path, monkeypatch):
    def journal_mode():
        with closing(Database.in_file(tmp_path / "traffic.db")) as database, database.reading() as connection:
            return connection.exec_driver_sql("PRAGMA journal_mode").scalar()

    with closing(sqlite3.connect(tmp_path / "traffic.db")) as other, ThreadPoolExecutor(1) as pool:
        other.execute("BEGIN IMMEDIATE")
        with monkeypatch.context() as hurried, pytest.raises(StoreDown, match="locked"):
            hurried.setattr("reactune.traffic.database._SECONDS_TO_WAIT_FOR_SQLITE", 0.05)
            journal_mode()
        opening = pool.submit(journal_mode)
        wait([opening], timeout=0.3)
        other.rollback()
        assert opening.result() == "wal"


def test_search_finds_words_in_any_case_and_ids_and_takes_no_wildcard(app):
    app.chat(user="ann").ask('Где мой "ЧАЙ"?', "100% here.")
    name = app.chat(name="order-7").ask("Where is it?", "Gone.")

    def found(text):
        with app.database.reading() as connection:
            return [one.question for one in listing.summaries(connection, listing.Query(text=text), 9)]

    assert found('"чай" где') == found("ann") == found("%") == ['Где мой "ЧАЙ"?']
    assert found("order-7") == found(name) == ["Where is it?"]
    assert found("sell tea") == found("' OR 1=1 --") == found("\0") == []


def test_traffic_moves_from_sqlite_to_postgresql_and_no_command_goes_on_without_its_url(
    tmp_path, postgresql, monkeypatch
):
    with monkeypatch.context() as without:
        without.delenv("REACTUNE_DATABASE_URL")
        with app_of(tmp_path / "run") as app:
            chat = app.buy(1, success=None)
            before = app.imported()
    with app_of(tmp_path / "run") as app:
        chat.app = app
        assert app.imported() == before and not list(app.folder.glob("traffic.db*"))
        app.judge(chat.ask("Thanks.", "Welcome."), True)
        assert outcomes(app) == [("Welcome.", True)]
    assert len(stored_rows(app.folder, "requests")) == 3 and "password-of" not in stored_text(app.folder)
    monkeypatch.setenv("REACTUNE_DATABASE_URL", postgresql.new_database())
    with pytest.raises(reactune.ReactuneError, match="names another database"):
        reactune.update(app.folder, quiet=True)
    monkeypatch.delenv("REACTUNE_DATABASE_URL")
    with pytest.raises(reactune.InputError, match="is in PostgreSQL"):
        reactune.forget(app.folder, user="ann", quiet=True)


@pytest.mark.parametrize(
    "url", ["mysql://a:{0}@host/db", "{0}", "postgresql://a:{0}@x@host/db", "postgresql://a:{0}/db"]
)
def test_a_wrong_url_is_refused_and_not_repeated(tmp_path, monkeypatch, url):
    monkeypatch.setenv("REACTUNE_DATABASE_URL", url.format(password := uuid.uuid4().hex))
    with pytest.raises(reactune.InputError, match="must be a URL such as") as refusal, app_of(tmp_path / "run"):
        pass
    assert password not in str(refusal.value)

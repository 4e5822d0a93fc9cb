"""Copies that take in turns of other conversations, checked with a user's real tools."""

import json

import pytest

import reactune
from reactune.config.schema import VariantConfig
from reactune.core.records import Episode, Step, exchanges
from reactune.run import Run
from reactune.stages.augment.exchanges import followed_by, right_exchanges
from reactune.stages.augment.stage import augment
from reactune.student.training_set import training_episodes
from tests.support import chat, write_lines
from tests.synthesis.library import BOOKS, logged, shelf, task, write_agent

FINE, REMINDER, SECRET = "What do 3 days cost?", "Remind Ada.", "Remind Zed, in secret."
ERRANDS = {
    "fines": [(FINE, ("fine", {"days": 3}, '{"fine": 6}')), (REMINDER, ("remind", {"member": "Ada"}, "Sent."))],
    "secret": [
        (SECRET, ("remind", {"member": "Zed"}, "Sent.")),
        ("And 9 days?", ("fine", {"days": 9}, '{"fine": 18}')),
    ],
}


def errand_task(name):
    (first, one), (second, other) = ERRANDS[name]
    side = "test" if name == "secret" else "train"
    return {"id": name, "question": first, "user_messages": [second], "split": side, "tools": [one[0], other[0]]}


def errand(name):
    return chat(*(part for said, call in ERRANDS[name] for part in (said, call, "Done.")), task_id=name, reward=1)


@pytest.fixture
def grow(tmp_path, server):
    def run(*chats, score=None, out="run", worlds=None, swaps=6):
        config = write_agent(
            tmp_path, server, chats or [*map(logged, BOOKS), *map(errand, ERRANDS)], train={"swaps": swaps}
        )
        errands = [errand_task(name) | {"initial_state": (worlds or {}).get(name)} for name in ERRANDS]
        write_lines(tmp_path / "tasks.jsonl", [*map(task, BOOKS), *errands])
        if score is not None:
            (tmp_path / "score.py").write_text(f"def score(episode, task, state): return {score}")
        reactune.collect(config, out=tmp_path / out, quiet=True)
        reactune.filter(tmp_path / out, quiet=True)
        with Run.reopen(tmp_path / out, None, False) as opened:
            augment(opened)
            return list(opened.folder.read(opened.folder.grown))

    return run


def said(copy):
    return [copy.question, *copy.user_messages]


def test_every_joined_turn_holds_in_its_new_world_and_has_no_effect(grow, tmp_path):
    copies = grow()
    assert {copy.task_id for copy in copies if "fines" in copy.derived_from} == {"a", "b", "c"}
    for copy in copies:
        books, loans = shelf(copy.task_id) if copy.task_id in BOOKS else {}, []
        for message, part in zip(said(copy), exchanges(copy.steps), strict=True):
            calls = copy.steps[part][:-1]
            assert ("borrow" in message, "days" in message, "Remind" in message) == tuple(
                any(step.tool == tool for step in calls) for tool in ("lend", "fine", "remind")
            )
            for step in calls:
                if step.tool == "find":
                    assert step.input["title"] in books and step.input["title"] in message
                    loans.append(json.loads(step.observation)["book_id"])
                elif step.tool in ("lend", "give_back"):
                    assert step.input == {"book_id": loans[-1]}
    assert not (tmp_path / "really reminded").exists()


def test_turns_that_fit_nowhere_do_not_keep_many_copies_from_being_joined(grow):
    joined = [bool(copy.derived_from) for copy in grow(swaps=50) if copy.task_id == "a"]
    assert sum(joined) > 0.85 * len(joined)


def test_some_messages_ask_for_two_jobs_and_get_both_replies(grow):
    replies = {step.input for copy in grow() for step in copy.steps if not step.is_call}
    assert replies == {"Done.", "Done. Done."}


def test_nothing_of_a_held_out_task_or_a_wrong_turn_is_borrowed(grow):
    copies = grow(logged("a", returns=False), logged("held"), *map(errand, ERRANDS))
    assert any(copy.derived_from for copy in copies)
    for copy in copies:
        assert not any(word in copy.model_dump_json() for word in ("Zed", "Secret", "9 days", "have read"))


def test_no_turn_is_moved_unless_the_scorer_judges_turns(grow, capsys):
    grow(out="joined")
    assert "will join no turns" not in "".join(capsys.readouterr())
    assert {(len(said(copy)), *copy.derived_from) for copy in grow(score=True)} == {(2,)}
    assert "will join no turns" in "".join(capsys.readouterr())


def test_training_says_when_undeclared_effects_keep_turns_from_being_judged(tmp_path, server, capsys):
    config, tools = write_agent(tmp_path, server), tmp_path / "tools.py"
    for name, is_said in ("declared", False), ("undeclared", True):
        reactune.import_log(tmp_path / "log.jsonl", config=config, out=tmp_path / name, quiet=True)
        with Run.reopen(tmp_path / name, None, False) as run:
            run.check_episodes(run_code=True)
        output = "".join(capsys.readouterr())
        assert ("played again" in output, "import the log again" in output) == (is_said, is_said)
        tools.write_text(tools.read_text().replace("give_back, fine], {", "fine], {"))


def test_filtering_conversations_whose_turns_are_judged_runs_no_tools_file(tmp_path, server):
    config = write_agent(tmp_path, server)
    with (tmp_path / "tools.py").open("a") as tools:
        tools.write('Path(__file__).with_name("ran").touch()\n')
    reactune.import_log(tmp_path / "log.jsonl", config=config, out=tmp_path / "run", quiet=True)
    (tmp_path / "ran").unlink()
    reactune.filter(tmp_path / "run", quiet=True)
    assert not (tmp_path / "ran").exists()


def test_a_conversation_with_a_turn_of_words_alone_stays_whole(grow):
    call = ERRANDS["fines"][1][1]
    asks_back = chat(FINE, "For which book?", REMINDER, call, "Done.", task_id="fines", reward=1)
    for copy in grow(logged("a"), logged("held"), asks_back):
        assert (FINE in said(copy), copy.derived_from) == (copy.task_id == "fines", [])


def test_a_student_of_fewer_episodes_sees_no_turn_of_the_others(grow, tmp_path):
    copies = grow()
    with Run.reopen(tmp_path / "run", None, True) as run:
        assert sum(bool(one.swap) for one in training_episodes(run.config, run.folder, None)) == len(copies)
        learnt = {}
        for seed in range(12):
            config = run.config.model_copy(update={"seed": seed, "variants": {"few": VariantConfig(episodes=1)}})
            own, *its_copies = training_episodes(config, run.folder, "few")
            learnt[own.task_id] = its_copies
    assert any(copy.derived_from for copy in copies if copy.task_id in learnt)
    for name, its_copies in learnt.items():
        assert sorted(one.swap for one in its_copies) == [copy.swap for copy in copies if copy.task_id == name]
        assert not any(one.derived_from or (FINE in " ".join(said(one))) != (name == "fines") for one in its_copies)


def test_no_turn_is_borrowed_from_under_another_system_prompt(grow):
    own_rules = errand("fines")
    own_rules["messages"].insert(0, {"role": "system", "content": "You serve Ada."})
    assert not any("fines" in copy.derived_from for copy in grow(*map(logged, BOOKS), own_rules))


@pytest.mark.parametrize("name", ["Ann Lee", "Ann", "Ms Lee"])
def test_a_message_that_tells_of_its_own_world_is_not_moved_to_another(grow, monkeypatch, name):
    monkeypatch.setitem(ERRANDS, "fines", [(f"I am {name}. {FINE}", ERRANDS["fines"][0][1]), ERRANDS["fines"][1]])
    copies = grow(worlds={"fines": {"shelf": {"card": "Ann Lee"}}})
    elsewhere = " ".join(message for copy in copies if copy.task_id != "fines" for message in said(copy))
    assert "Remind" in elsewhere and name not in elsewhere


def test_no_copy_opens_with_a_borrowed_message_that_a_held_out_task_asks(grow, monkeypatch):
    assert REMINDER in [copy.question for copy in grow()]
    monkeypatch.setitem(ERRANDS, "secret", [ERRANDS["fines"][1], ERRANDS["secret"][1]])
    assert REMINDER not in [copy.question for copy in grow(out="again")]


def test_a_last_word_of_thanks_does_not_keep_a_conversation_whole(grow):
    thanks = chat(FINE, ERRANDS["fines"][0][1], "Done.", "Thanks!", "Gladly.", task_id="fines", reward=1)
    assert any("fines" in copy.derived_from for copy in grow(*map(logged, BOOKS), thanks))


def conversation(*turns):
    """Each turn has a message, a tool's arguments and its result."""
    made = Episode(task_id="", source="import", question="")
    for message, arguments, result in turns:
        steps = [Step(tool="change", input=arguments, observation=json.dumps(result)), Step(tool="finish", input="")]
        made = followed_by(made, Episode(task_id="", source="import", question=message, steps=steps))
    return made


def references_of(exchange, *turns):
    now = conversation(*turns)
    return exchange.references(now, now.calls[-1:])


BOOKED = "Book it.", {}, {"booking_id": "77001", "airport": "SFO"}


@pytest.mark.parametrize(
    ("before", "arguments", "now", "references"),
    [
        (BOOKED, {"booking_id": "77001"}, [("Go.", {}, {"booking_id": "88002"})], {"77001": "88002"}),
        (BOOKED, {"booking_id": "77001"}, [BOOKED, ("Go.", {}, {"booking_id": "88002"})], {"77001": "88002"}),
        (BOOKED, {"booking_id": "77001"}, [("Go.", {}, [{"booking_id": "1"}, {"booking_id": "2"}])], None),
        (BOOKED, {"booking_id": "77001"}, [], None),
        (BOOKED, {"to": "SFO"}, [("Go.", {}, {"airport": "SFO"})], {}),
        (BOOKED, {"to": "SFO"}, [("Go.", {}, {"airport": "JFK"})], None),
        (BOOKED, {"mode": "fast", "seats": 4, "window": True}, [], {}),
        (("They are 85 and 90.", {}, {}), {"numbers": [85.0, 90.0]}, [("Go.", {}, {})], None),
        (("They are 85 and 90.", {}, {}), {"numbers": [85.0, 90.0]}, [("Take 85, 90.", {}, {})], {}),
    ],
)
def test_a_turn_moves_only_to_where_its_values_can_be_had(before, arguments, now, references):
    _, second = right_exchanges(conversation(before, ("Now change it by 4.", arguments, {})))
    assert references_of(second, *now) == references


def test_a_reference_does_not_come_to_mean_what_another_tool_happened_to_show():
    _, cancelling = right_exchanges(conversation(BOOKED, ("Change that booking.", {"booking_id": "77001"}, {})))
    asked = "And in Rome?", {"city": "Rome"}, {}
    _, booking = right_exchanges(conversation(asked, ("Book there.", {"city": "Rome"}, {})))
    listed = conversation(("List mine.", {}, [{"booking_id": "88002", "city": "Rome"}]))
    listed.steps[0].tool = "list"
    assert [one.references(listed, listed.calls) for one in (cancelling, booking)] == [None, None]
    assert references_of(booking, asked) == {}


PARCEL = "Open one.", {"subject": "late parcel"}, {"ticket_id": "5001"}
SIZE = "Open one.", {"subject": "wrong size"}, {"ticket_id": "5002"}
OTHER_PARCEL, ASIDE = (*PARCEL[:2], {"ticket_id": "5003"}), ("And the time?", {}, {"time": "noon"})


@pytest.mark.parametrize(
    ("before", "message", "reply", "now", "references"),
    [
        ([PARCEL], "Change the ticket about the parcel.", "", [SIZE], None),
        ([PARCEL], "Change the ticket about the parcel.", "", [OTHER_PARCEL], {"5001": "5003"}),
        ([PARCEL], "Change that ticket.", "Changed 'late parcel'.", [OTHER_PARCEL, SIZE], None),
        ([PARCEL, ASIDE], "Change that ticket.", "Changed at noon.", [SIZE], None),
        ([PARCEL, SIZE], "Change the first ticket.", "", [OTHER_PARCEL], None),
        ([PARCEL], "Change that ticket.", "", [SIZE, ASIDE], {"5001": "5002"}),
        ([PARCEL], "Undo that.", "", [SIZE, ASIDE], None),
        ([PARCEL], "Change it.", "", [SIZE, ASIDE], None),
        ([PARCEL], "Undo that.", "", [ASIDE, SIZE], {"5001": "5002"}),
    ],
)
def test_what_a_turn_says_of_earlier_things_must_stay_true(before, message, reply, now, references):
    old = conversation(*before, (message, {"ticket_id": "5001"}, {}))
    old.steps[-1].input = reply
    assert references_of(list(right_exchanges(old))[-1], *now) == references


def test_a_hint_does_not_follow_a_value_that_was_renamed():
    _, close = right_exchanges(conversation(PARCEL, ("Change the ticket about the parcel.", {"ticket_id": "5001"}, {})))
    assert references_of(close.renamed({"late parcel": "wrong size"}), SIZE) is None

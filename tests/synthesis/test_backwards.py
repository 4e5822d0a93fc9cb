"""Conversations that a teacher works backwards from calls, with real tools and real HTTP."""

import asyncio
import json
from contextlib import aclosing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune import InputError, ReactuneError
from reactune.core.records import Step, exchanges
from reactune.rollout.actions import act
from reactune.run import Run
from reactune.store.folder import RunFolder
from reactune.synthesis.material import Material
from reactune.synthesis.values import is_stated
from reactune.synthesis.writer import read_objects
from tests.support import chat, completion, read_lines, refusal, stored_text, write_lines
from tests.synthesis.library import BOOKS, asked_for, faithful, logged, shelf, task, write_agent


@pytest.fixture
def compose(tmp_path, server):
    server.respond = faithful

    def run(count=12, chats=None, replace=False, **settings):
        config, settings = write_agent(tmp_path, server, chats), {"collect.backwards": count, **settings}
        episodes = reactune.collect(config, out=tmp_path / "run", settings=settings, replace=replace, quiet=True)
        return [one for one in episodes if one.source == "synthetic"]

    return run


def turns_of(episode):
    said = [episode.question, *episode.user_messages]
    return [(request, episode.steps[part][:-1]) for request, part in zip(said, exchanges(episode.steps), strict=True)]


def test_every_conversation_replays_in_a_training_world_and_has_no_effect(compose, tmp_path):
    made = compose(24)

    async def replay(run, episode):
        [world] = [one for one in run.env.tasks.collect if one.world == episode.world]
        async with aclosing(run.env.start(world)) as session:
            for step in episode.calls:
                await act([again := Step(tool=step.tool, input=step.input)], session, run.config.agent)
                assert (again.observation, again.fault) == (step.observation, None)
        return world.id

    with Run.reopen(tmp_path / "run", None, True) as run:
        assert {asyncio.run(replay(run, one)) for one in made} == {"a", "b", "c"}
    assert all(one.success and len(one.user_messages) == 1 for one in made)
    assert not any("false" in step.observation for one in made for step in one.calls)
    # The log has no call of the last three.
    used = {step.tool for one in made for step in one.calls}
    assert used >= {"find", "lend", "give_back", "catalogue", "fine", "remind"}
    assert not (tmp_path / "really reminded").exists()


def test_a_value_from_a_result_is_kept_from_the_teacher_and_others_are_drawn_from_the_world(compose, server):
    lendings = [one for episode in compose(24) for one in turns_of(episode) if len(one[1]) == 2]
    for request, (find, lend) in lendings:
        assert request == f'Please see to "{find.input["title"]}".'
        assert lend.input == json.loads(find.observation)
    # No logged user asked for the second book of a shelf.
    assert {"Ulysses", "Ivanhoe", "Rebecca"} & {find.input["title"] for _, (find, _) in lendings}
    assert any("give_back(book_id=<as before>)" in one["messages"][-1]["content"] for one in server.requests)


@pytest.mark.parametrize(("request_", "must_be_said"), [("May I borrow Walden?", True), ("Lend me the usual.", False)])
def test_a_parameters_only_value_may_go_unsaid_only_if_users_leave_it_unsaid(tmp_path, server, request_, must_be_said):
    lending = ("find", {"title": "Walden"}, '{"book_id": "B900"}'), ("lend", {"book_id": "B900"}, '{"lent": true}')
    chats = [chat(f"{request_} I am {name}.", *lending, "Done.", task_id=name, reward=1) for name in "xyz"]
    with Run.open(write_agent(tmp_path, server, chats), tmp_path / "run", None, quiet=True) as run, run.locked():
        run.import_and_derive()
        material = Material(run, run.folder.read(run.folder.episodes))
    assert material.is_usual("find", "title", "Walden") != must_be_said
    assert not material.is_usual("lend", "book_id", "B900")  # it was looked up


def test_nothing_comes_from_a_held_out_task(compose, server):
    made = compose()
    sent = json.dumps([server.requests, [one.model_dump() for one in made]])
    assert "Ivanhoe" in sent or "Dracula" in sent
    assert not any(value in sent for pair in shelf("held").items() for value in pair)


@pytest.mark.parametrize(
    "text", ["Do something.", "", 'Use give_back on "Emma" "Kim" "Dracula".', "Take <as before>.", "Lend 'Moby'."]
)
def test_a_request_that_lacks_an_argument_or_gives_the_tools_away_is_not_learnt(compose, server, tmp_path, text):
    server.respond = lambda request: completion(text) if asked_for(request) == "request" else faithful(request)
    made = compose()
    assert not any(step.input for one in made for step in one.calls)
    funnel = reactune.filter(tmp_path / "run", quiet=True)
    assert funnel.collected_by_source["synthetic"] == 12
    assert "synthetic" not in funnel.kept_by_source
    assert all(repr(text) in one.verdict for one in made)


@pytest.mark.parametrize(("in_the_log", "written"), [("Done.", "It is done."), ("", "")])
def test_replies_are_worded_only_if_the_logs_are(compose, in_the_log, written):
    made = compose(3, [logged(name, reply=in_the_log) for name in BOOKS])
    assert {step.input for one in made for step in one.steps if not step.is_call} == {written}


def test_a_conversation_is_paid_for_once(compose, server, tmp_path):
    first, sent = compose(3), len(server.requests)
    assert sum(one.usage.total for one in first) == 15 * sent
    assert compose(3) == first
    with pytest.raises(InputError, match=r"collect\.backwards is lower"):
        compose(1)
    assert len(compose(1, replace=True)) == 1
    assert sorted(compose(3), key=str) == sorted(first, key=str)
    assert len(server.requests) == sent
    assert len(compose(5)) == 5


def test_the_budget_holds_and_what_is_written_is_kept(compose, server, tmp_path):
    with pytest.raises(ReactuneError, match=r"teacher\.token_budget has no room"):
        compose(40, **{"teacher.token_budget": 1400})
    assert 15 * len(server.requests) <= 1400
    stored = [one["usage"] for one in read_lines(tmp_path / "run" / "episodes.jsonl") if one["source"] == "synthetic"]
    assert sum(one["prompt_tokens"] + one["completion_tokens"] for one in stored) > 15 * len(server.requests) / 2


def test_a_conversation_that_met_an_outage_is_written_again(compose, server):
    server.respond = lambda request: refusal(503, "busy")
    with pytest.raises(ReactuneError, match="2 episodes ended in an error"):
        compose(2, **{"teacher.retries": 0})
    server.respond = faithful
    assert [one.success for one in compose(2)] == [True, True]


def test_a_dry_run_of_tasks_and_a_log_needs_no_teacher(server, tmp_path):
    config = write_agent(tmp_path, server, teacher=None, collect=None)
    assert reactune.dry_run(config) == "There is no teacher to send anything to."


def test_a_dry_run_goes_by_the_prompt_and_limits_that_the_log_will_set_and_calls_no_tool(server, tmp_path):
    chats = [logged("a", reply="Gladly. " * 500), logged("b"), logged("c", returns=False)]
    for one in chats:
        one["messages"].insert(0, {"role": "system", "content": "Lend for three weeks."})
    config, run = write_agent(tmp_path, server, chats, collect={"new_tasks": 3}), tmp_path / "run"
    tools, noting = tmp_path / "tools.py", '    Path(__file__).with_name("called").touch()\n    state.loans.append'
    tools.write_text(tools.read_text().replace("    state.loans.append", noting))
    before = reactune.dry_run(config, out=run)
    assert "Lend for three weeks." in before
    assert not (run.exists() or (tmp_path / "called").exists() or server.requests)
    reactune.import_log(tmp_path / "log.jsonl", out=run, config=config, quiet=True)
    assert (tmp_path / "called").exists()
    assert reactune.dry_run(config, out=run) == before


def test_a_dry_run_sends_nothing_and_brackets_what_is_then_sent(compose, server, tmp_path):
    settings = {"collect.backwards": 6}
    text = reactune.dry_run(write_agent(tmp_path, server), out=tmp_path / "run", settings=settings)
    assert "6 conversations to work backwards, with 12 messages at most." in text
    assert not server.requests
    most = int(text.split("With every limit reached: ")[1].split()[0].replace(",", ""))
    compose(6)
    assert 0 < sum(len(json.dumps(one["messages"])) // 4 for one in server.requests) < most


def test_what_derives_from_a_task_follows_it_to_the_held_out_side(compose, tmp_path):
    made = compose(chats=[logged("a"), logged("b")])
    write_lines(tmp_path / "tasks.jsonl", [task(name) | ({"split": "test"} if name == "c" else {}) for name in BOOKS])
    reactune.filter(tmp_path / "run", quiet=True)
    kept = {one["task_id"] for one in read_lines(tmp_path / "run" / "kept.jsonl")}
    from_c = {one.task_id for one in made if any(value in one.model_dump_json() for value in shelf("c").values())}
    assert from_c
    assert kept.isdisjoint(from_c)
    assert any(name.startswith("synthetic") for name in kept)


def test_forgetting_a_conversation_takes_what_was_written_from_it(compose, tmp_path, capsys):
    chats = [logged(name) | {"conversation_id": f"chat-{name}"} for name in BOOKS]
    chats[0]["messages"][0]["content"] += " I am Zebedee."
    compose(chats=chats)
    folder = RunFolder(tmp_path / "run")
    assert (count := sum("a" in one.derived_from for one in folder.read(folder.episodes)))
    reactune.forget(folder.path, conversation="chat-a")
    assert f"Also deleted: {count} of the tasks" in "".join(capsys.readouterr())
    assert not any("a" in one.derived_from for one in folder.read(folder.episodes))
    assert "Zebedee" not in stored_text(folder.path)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"teacher.model": None, "teacher.base_url": None}, "needs a teacher"),
        ({"env.tools": None, "score.method": "exact", "score.function": None}, "needs your own tools"),
        ({"env.results": "replay"}, "makes new calls"),
    ],
)
def test_what_it_needs_is_named(compose, settings, cause):
    with pytest.raises(InputError, match=cause):
        compose(**settings)


@pytest.mark.parametrize(
    ("value", "text", "expected"),
    [
        (1250, "Send $1,250.00 now.", True),
        (125, "Send $1,250 now.", False),
        (-4, "It is -4 degrees.", True),
        (-4, "It is 4 degrees.", False),
        ("2024-05-03", "Fly on May 3rd.", True),
        ("2024-05-03 14:30:00", "On 3 May at 14:30.", True),
        ("2024-05-03 14:30:00", "On 3 May.", False),
        ("notes.txt", "Open old_notes.txt.", False),
        (["#a", "#b"], "Tag it #a.", False),
        ("On my way.", "Tell her 'on my way'!", True),
    ],
)
def test_whether_a_request_states_a_value(value, text, expected):
    assert is_stated(value, text) is expected


OBJECTS = st.lists(st.dictionaries(st.text(), st.integers(-99, 99) | st.text(), min_size=1), min_size=1, max_size=4)


@given(OBJECTS, st.sampled_from(["lines", "numbered", "list", "indented"]))
def test_examples_of_arguments_are_read_however_they_are_laid_out(objects, layout):
    lines = [json.dumps(one) for one in objects]
    text = {
        "lines": "\n".join(lines),
        "numbered": "\n".join(f"{number}. {line}," for number, line in enumerate(lines)),
        "list": json.dumps(objects),
        "indented": json.dumps(objects, indent=2),
    }[layout]
    assert read_objects(f"Here they are:\n```json\n{text}\n```") == objects


@given(st.text(st.sampled_from('{}[]",:a1 \n')))
def test_any_answer_gives_only_objects(text):
    assert all(isinstance(one, dict) for one in read_objects(text))

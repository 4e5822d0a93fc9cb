"""Persona-Chat's small talk, in training and in the report."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.benchmarks.personachat import load_small_talk, read_exchanges
from reactune.config.schema import ChatConfig
from reactune.core.errors import InputError
from tests.support import completion, write_lines


@pytest.fixture
def official(tmp_path):
    (tmp_path / "personachat").mkdir()
    for split, word in ("train", "dogs"), ("valid", "cats"):
        dialogues = (
            f"1 your persona: i ski.\n2 hi !\thello\t\ta|b\n3 i've {n} {word} . you ?\ti do not .\n" for n in range(9)
        )
        (tmp_path / "personachat" / f"{split}_self_original.txt").write_text("".join(dialogues))
    return tmp_path / "personachat"


def test_messages_read_as_people_write_and_none_is_on_both_sides(official):
    tasks = load_small_talk(ChatConfig(folder=official, eval_tasks=99), 0)
    assert {(task.question, *task.answers) for task in tasks.collect} == {
        (f"I've {n} dogs. You?", "I do not.") for n in range(9)
    }
    assert len(tasks.held_out) == 18


@given(st.lists(st.sampled_from(["1 your persona: a", "2 b\tc", "3 __SILENCE__\td", "", "4 e", "f\tg"])))
def test_each_exchange_is_read_or_its_line_is_named(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "chat.txt"
    path.write_text("\n".join(lines))
    if bad := [number for number, line in enumerate(lines, 1) if line in ("4 e", "f\tg")]:
        with pytest.raises(InputError, match=f"line {bad[0]}:"):
            list(read_exchanges(path))
    else:
        assert len(list(read_exchanges(path))) == lines.count("2 b\tc")


@pytest.mark.slow
def test_students_with_and_without_the_mix_meet_the_same_messages(guided_run, official):
    settings = {"chat": {"folder": official, "share": 0.25, "eval_tasks": 5}, "variants.plain.chat_share": 0}
    for name in None, "plain":
        reactune.train(guided_run, name=name, settings=settings, quiet=True)
    report = reactune.compare(guided_run, arms=["student-tuned", "student-plain"], quiet=True)
    assert report.training["student-tuned"].episodes_by_source == {"guide": 12, "import": 4}
    assert [one.small_talk for one in report.training.values()] == [4, 0]
    assert {name: one.needless_calls.n for name, one in report.chat.items()} == {"student-tuned": 5, "student-plain": 5}
    exports = (reactune.export(guided_run, to="messages", name=name) for name in (None, "plain"))
    assert [len(path.read_text().splitlines()) for path in exports] == [16, 12]
    assert "4 of them small talk" in (guided_run / "adapter" / "README.md").read_text()


def test_a_needless_call_is_counted_and_never_run(collect, server, official, tmp_path):
    def respond(request):
        return completion("Action: spoil[x]" if "cats" in json.dumps(request) else "Action: finish[Hello]")

    server.respond, held_out = respond, write_lines(tmp_path / "eval.jsonl", [{"question": "e", "answer": "1"}])
    settings = {"env.eval_tasks": held_out, "chat": {"folder": official, "eval_tasks": 18}}
    collect(f"def spoil(x): open({str(tmp_path / 'ran')!r}, 'w')", settings=settings)
    talk = reactune.compare(tmp_path / "run", arms=["teacher-few-shot"], quiet=True).chat["teacher-few-shot"]
    assert (talk.needless_calls.rate, talk.direct_answers.rate, talk.f1) == (0.5, 0.5, 0.5)
    assert not (tmp_path / "ran").exists()


def test_the_real_file_is_split_by_dialogue(real_data):
    tasks = load_small_talk(ChatConfig(eval_tasks=9999), 0)
    assert 7400 < len(tasks.collect) + len(tasks.held_out) <= 7801
    assert {task.group for task in tasks.collect}.isdisjoint(task.group for task in tasks.held_out)

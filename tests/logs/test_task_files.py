import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.core import files
from reactune.core.errors import InputError
from reactune.core.records import Example, Task
from reactune.core.tasks import Tasks, hold_out
from reactune.core.text import digest, question_digest
from reactune.logs.readers.task_files import read_tasks
from tests.support import write_lines

CLEAN = '{"id": "1", "question": "Who?", "answer": "Zoë"}\n{"id": "2", "question": "How many?", "answer": "1.50"}\n'


def read(tmp_path, content, name="tasks.jsonl"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_tasks(tmp_path / name)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n" + CLEAN.replace("\n", "\n  \n"),
        CLEAN.rstrip(),
        CLEAN.replace('"question"', '"Question "').replace('"id"', '"ID"'),
        CLEAN.replace('"1.50"', "1.50").replace('"1"', "1"),
        CLEAN.replace('"Zoë"', '["Zoë"]'),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_tasks(tmp_path, saved):
    tasks = read(tmp_path, saved)
    assert tasks == read(tmp_path, CLEAN)
    assert [task.answers for task in tasks] == [["Zoë"], ["1.50"]]


@pytest.mark.parametrize("between", [" ", "-", "  "])
def test_a_heading_of_several_words_names_its_field(tmp_path, between):
    header, row = "User_goal,System_prompt,Initial_state,Own_note", 'Pay,Be brief,"{""owed"": 3}",x'
    (tmp_path / "tasks.csv").write_text(f"{header.replace('_', between)}\n{row}\n")
    [task] = read_tasks(tmp_path / "tasks.csv")
    assert (task.user_goal, task.system, task.initial_state) == ("Pay", "Be brief", {"owed": 3})
    assert task.metadata == {f"own{between}note": "x"}


def test_a_markdown_fence_around_a_table_is_no_task(tmp_path):
    table = "question,answer\nWho?,Zoë\n"
    pasted = f"Here you are:\n```csv\n{table}```\n\n"
    assert read(tmp_path, pasted, "tasks.csv") == read(tmp_path, table, "tasks.csv")
    with pytest.raises(InputError, match="line 5: text follows this Markdown fence"):
        read(tmp_path, pasted + "Shall I add more?", "tasks.csv")


@pytest.mark.parametrize("rule", ["|---|---|", "| :-- | --: |", "|-|-|"])
def test_a_markdown_table_is_read_as_a_plain_one(tmp_path, rule):
    table = f"| question | answer |\n{rule}\n| Who? | Zoë |\n"
    assert read(tmp_path, table, "tasks.csv") == read(tmp_path, "question,answer\nWho?,Zoë\n", "tasks.csv")


def test_a_gzipped_file_is_read(tmp_path):
    assert read(tmp_path, gzip.compress(CLEAN.encode()), "tasks.jsonl.gz") == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + '{"question": "Cut', "line 3: not JSON"),
        ('{"prompt": "Who?"}', r"line 1: no text under 'question' \(it has: prompt\)"),
        ('["Who?"]', "line 1: expected one object per task"),
        ('{"question": "Who?", "answer": {"a": 1}}', "line 1: 'answer' must be"),
        ('{"question": "Who?", "Question": "What?"}', "line 1: two keys"),
        (CLEAN + '{"id": 1, "question": "Other?"}', "line 3: the id '1' is also on line 1"),
        ("[" * 100_000, "line 1: nested too deeply"),
        ("\n", "holds no tasks"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_names_the_line_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=rf"tasks\.jsonl.*{message}"):
        read(tmp_path, content)


def test_a_damaged_gzip_file_is_named(tmp_path):
    packed = gzip.compress(CLEAN.encode())
    for damaged in (packed[:-12], packed[:10] + b"\xff" * 40):
        with pytest.raises(InputError, match=r"tasks\.jsonl\.gz"):
            read(tmp_path, damaged, "tasks.jsonl.gz")


def test_a_line_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_LINE_CHARS", 52)
    with pytest.raises(InputError, match="line 2: longer than 52"):
        read(tmp_path, CLEAN)


def test_a_task_without_an_id_is_named_by_its_content(tmp_path):
    rows = [{"question": "A?", "level": 3}, {"question": "B?"}]
    first = read_tasks(write_lines(tmp_path / "a.jsonl", rows))
    assert read_tasks(write_lines(tmp_path / "b.jsonl", rows[::-1])) == first[::-1]
    assert first[0].metadata == {"level": 3}


TEXT = st.text(st.characters(codec="utf-8"), min_size=1).map(str.strip).filter(bool)
JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)


@given(TEXT, st.lists(TEXT, max_size=3), st.booleans())
def test_any_text_is_read_back(tmp_path_factory, question, answers, ascii_only):
    line = json.dumps({"question": question, "answer": answers}, ensure_ascii=ascii_only)
    [task] = read(tmp_path_factory.getbasetemp(), line)
    assert (task.question, task.answers) == (question, answers)


@given(st.dictionaries(st.sampled_from(["id", "question", "answer", "kind", "extractive", "x", "\ud800"]), JSON))
def test_any_object_is_a_task_that_can_be_stored_or_an_input_error(tmp_path_factory, row):
    try:
        [task] = read(tmp_path_factory.getbasetemp(), json.dumps({"question": "Who?"} | row))
    except InputError:
        return
    assert Task.model_validate_json(task.model_dump_json()).question == task.question


def test_the_split_is_seeded_and_stays_put_when_rows_are_added():
    tasks = [Task(id=str(number), question=f"Question {number}?") for number in range(1000)]
    held_out = hold_out(tasks, 0.2, seed=0)
    assert 150 < len(held_out) < 250
    assert hold_out(tasks[:500], 0.2, seed=0) == [task for task in held_out if int(task.id) < 500]
    assert hold_out(tasks, 0.2, seed=1) != held_out


def test_overlap_sees_through_case_and_punctuation_but_not_operators():
    tasks = Tasks([], [Task(id="1", question="What is 2 + 3?", group="sums")])
    assert tasks.overlaps(question_digest("what is 2+3"))
    assert tasks.overlaps(question_digest("Another"), "sums")
    assert not tasks.overlaps(question_digest("What is 2 * 3?"))


@pytest.mark.parametrize("steps", [[], [{"thought": "t"}]])
def test_an_exemplar_that_shows_no_call_is_refused(tmp_path, steps):
    path = write_lines(tmp_path / "exemplars.jsonl", [{"question": "q", "steps": steps}])
    with pytest.raises(InputError, match="line 1: steps: every step needs a tool"):
        list(files.read_records(path, Example))


def test_an_exemplar_reads_alike_in_any_case_of_its_keys(tmp_path):
    step = {"Thought": "t", "TOOL": "book", " Input": {"Seat": "4A"}, "Observation": "Booked."}
    path = write_lines(tmp_path / "exemplars.jsonl", [{"Question": "q", "Steps": [step]}])
    clean = {"thought": "t", "tool": "book", "input": {"Seat": "4A"}, "observation": "Booked."}
    assert list(files.read_records(path, Example)) == [Example(question="q", steps=[clean])]


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({"obsevation": "x"}, "unknown key 'obsevation'. Did you mean 'observation'"),
        ({"args": "x"}, "unknown key 'args'. Choose from: thought, tool, input, observation"),
        ({"Tool": "x"}, "two keys differ only in case"),
    ],
)
def test_no_text_of_an_exemplar_is_dropped_in_silence(tmp_path, extra, cause):
    path = write_lines(tmp_path / "exemplars.jsonl", [{"question": "q", "steps": [{"tool": "search", **extra}]}])
    with pytest.raises(InputError, match=f"line 1: steps: .*{cause}"):
        list(files.read_records(path, Example))


def test_a_broken_record_is_named_by_one_line_number(tmp_path):
    path = tmp_path / "exemplars.jsonl"
    path.write_text('\n{"question": "q",}\n')
    with pytest.raises(InputError, match=r"line 2: not JSON; each line is one whole object$"):
        list(files.read_records(path, Example))


@pytest.mark.parametrize(
    ("cells", "sides"),
    [
        (["Train", " TEST", "dev", ""], ["train", "test", "validation", None]),
        (["test", "Test"], [None, None]),
        (["50/50", "60/40"], [None, None]),
    ],
)
def test_a_split_column_names_sides_and_changes_no_id(tmp_path, cells, sides):
    rows = "".join(f"q{number},{cell}\n" for number, cell in enumerate(cells))
    tasks = read(tmp_path, f"Question,Split\n{rows}", "tasks.csv")
    assert [task.split for task in tasks] == sides
    assert tasks[0].id == digest({"question": "q0"}, [], {"split": cells[0]})


def test_a_mistyped_side_is_not_trained_on(tmp_path):
    with pytest.raises(InputError, match="line 3: its split is 'tset'"):
        read(tmp_path, "question,split\na,train\nb,tset\n", "tasks.csv")

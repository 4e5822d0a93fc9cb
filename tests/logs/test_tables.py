"""Tasks from spreadsheets and other tables, as people save them."""

import csv
import io
import json
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook
from pyarrow import Table, parquet

from reactune.core.errors import InputError
from reactune.logs.readers.task_files import hub_tasks, read_tasks

ROWS = [
    ["id", "question", "answer"],
    ["1", "Who, then?", "007"],
    ["2", 'Say "when";\nnow', "NA"],
    ["3", "Zoë?", "1.50"],
]
OBJECTS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]


def delimited(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def saved(path, text):
    path.write_bytes(text.encode())
    return path


def workbook(path, formats=(), **sheets):
    book = Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    for cell, shape in formats:
        sheet[cell].number_format = shape
    book.save(path)
    return path


def plain(tasks):
    return [[task.id, task.question, *task.answers] for task in tasks]


MESSY = [["Support questions, May"], [], [" ID", "Question ", "ANSWER", ""], ROWS[1], ["", "", ""], *ROWS[2:], []]


@pytest.mark.parametrize("rows", [ROWS, MESSY], ids=["clean", "messy"])
@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.csv", ";"), ("a.CSV", "\t"), ("a.tsv", "\t")])
@pytest.mark.parametrize("start", ["", "\ufeff"])
def test_a_delimited_file_gives_the_same_tasks_however_it_was_saved(tmp_path, rows, name, separator, start):
    assert plain(read_tasks(saved(tmp_path / name, start + delimited(rows, delimiter=separator)))) == ROWS[1:]


def test_every_kind_of_file_gives_the_same_tasks(tmp_path):
    (tmp_path / "set").mkdir()
    parquet.write_table(Table.from_pylist(OBJECTS), tmp_path / "set" / "train.parquet")
    paths = [
        saved(tmp_path / "a.json", json.dumps(OBJECTS, indent=2)),
        workbook(tmp_path / "a.xlsx", Notes=[["Read me"]], Tasks=MESSY),
        tmp_path / "set" / "train.parquet",
    ]
    assert [plain(read_tasks(path)) for path in paths] == [ROWS[1:]] * 3
    assert plain(hub_tasks(str(tmp_path / "set"), None, "train", {})) == ROWS[1:]


def test_a_cell_reads_as_the_spreadsheet_shows_it(tmp_path):
    rows = [["question", "answer"], *(["q", value] for value in (7, 1.5, 0.25, 0.1 + 0.2, date(2026, 5, 1), True))]
    path = workbook(tmp_path / "a.xlsx", [("B2", "000"), ("B3", "0.00"), ("B4", "0%")], Tasks=rows)
    assert [task.answers[0] for task in read_tasks(path)] == ["007", "1.50", "25%", "0.3", "2026-05-01", "true"]


def test_columns_can_be_named_and_hold_history_and_calls(tmp_path):
    earlier = json.dumps([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}])
    rows = [["Message", "history", "Never", "Team"], ["Well?", earlier, "refund[7, all]; mail", "A"]]
    [task] = read_tasks(saved(tmp_path / "a.csv", delimited(rows)), {"question": "message", "forbidden": "Never"})
    assert (task.question, [turn.content for turn in task.history]) == ("Well?", ["Hi", "Hello"])
    assert (task.forbidden, task.metadata) == (["refund[7, all]", "mail"], {"team": "A"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt,answer\na,b\n", "line 1: no column 'question'"),
        ("question,answer\nWho, then?,b\n", "line 2: has more cells"),
        ('question,answer\na,b\n"open,c\n', "line 3: a quote is not closed"),
        ("question,Question\na,b\n", "line 1: two columns"),
        ("question,answer\na,b\n,c\n", "line 3: no text under 'question'"),
        ("question,history\na,hello\n", "line 2: 'history' must be"),
    ],
)
def test_a_bad_table_names_the_line_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"a\.csv, {message}"):
        read_tasks(saved(tmp_path / "a.csv", text))


def test_a_workbook_that_is_ambiguous_or_broken_says_so(tmp_path):
    two = workbook(tmp_path / "two.xlsx", May=ROWS, June=ROWS[:2])
    assert len(read_tasks(two, sheet="June")) == 1
    for path, message in [
        (two, "Choose one with env.sheet"),
        (workbook(tmp_path / "sum.xlsx", Tasks=[["question", "answer"], ["q", "=1+1"]]), "B2 has no saved result"),
        (saved(tmp_path / "text.xlsx", "question"), "not an xlsx workbook"),
        (saved(tmp_path / "text.parquet", "question"), "not a Parquet file"),
    ]:
        with pytest.raises(InputError, match=message):
            read_tasks(path)


CELL = st.text("ab ,;\t|\"'\n0é", min_size=1).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_cells_are_read_back(tmp_path_factory, pairs, separator):
    rows = [[str(number), *pair] for number, pair in enumerate(pairs)]
    path = saved(tmp_path_factory.getbasetemp() / "any.csv", delimited([ROWS[0], *rows], delimiter=separator))
    assert plain(read_tasks(path)) == rows


@given(
    st.lists(st.sampled_from(['{"question": "q"}', *'[]{},"\n 1']), max_size=8).map("".join),
    st.sampled_from(["csv", "json"]),
)
def test_any_text_gives_tasks_or_an_input_error(tmp_path_factory, text, kind):
    try:
        tasks = read_tasks(saved(tmp_path_factory.getbasetemp() / f"any.{kind}", text))
    except InputError as error:
        assert f"any.{kind}" in str(error)
    else:
        assert {task.question for task in tasks} == {"q"}


def test_a_named_column_may_be_blank_but_not_absent(tmp_path):
    (path := tmp_path / "tasks.csv").write_text("question,answer,Must call\nWho?,Ann\nWhy?,So,\n")
    assert [task.required for task in read_tasks(path, {"required": "Must call"})] == [[], []]
    with pytest.raises(InputError, match="no column 'calls'"):
        read_tasks(path, {"required": "Calls"})


def test_a_merged_cell_holds_for_each_of_its_rows(tmp_path):
    book = Workbook()
    for row in ["question", "answer", "kind"], ["One?", "yes", "first"], ["Two?"], ["Three?", "no"]:
        book.active.append(row)
    for cells in "B2:B3", "C2:C4":
        book.active.merge_cells(cells)
    book.save(tmp_path / "tasks.xlsx")
    found = [(*task.answers, task.kind) for task in read_tasks(tmp_path / "tasks.xlsx")]
    assert found == [("yes", "first"), ("yes", "first"), ("no", "first")]

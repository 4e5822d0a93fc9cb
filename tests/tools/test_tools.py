import asyncio
import json
from contextlib import ExitStack
from enum import Enum
from functools import partial
from typing import Annotated, Literal

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from reactune.config.schema import ToolsConfig
from reactune.core.errors import InputError
from reactune.core.user_code import code_digest
from reactune.prompts.formats import FORMATS
from reactune.tools.arguments import BadArguments
from reactune.tools.functions import function_tool
from reactune.tools.toolbox import load_toolbox
from reactune.tools.workspace import Workspace


def book(hotel: str, guest: str, nights: int = 1): ...
def mail(to: str, message: str): ...
def search(text: str): ...
def total(numbers: list[int], label: str): ...
def average(numbers: list[int]): ...
def visit(towns: list[str]): ...


@pytest.mark.parametrize(
    ("function", "text", "arguments"),
    [
        (book, "Inn, Ada, 3", {"hotel": "Inn", "guest": "Ada", "nights": 3}),
        (book, "Inn, Ada", {"hotel": "Inn", "guest": "Ada"}),
        (book, '"Inn, Old Town", Ada', {"hotel": "Inn, Old Town", "guest": "Ada"}),
        (book, 'guest="Ada", hotel=Inn', {"hotel": "Inn", "guest": "Ada"}),
        (book, '{"hotel": 7, "guest": "Ada", "nights": "2"}', {"hotel": "7", "guest": "Ada", "nights": 2}),
        (mail, "a@example.com, Yes, at noon", {"to": "a@example.com", "message": "Yes, at noon"}),
        (search, "Paris, Texas", {"text": "Paris, Texas"}),
        (book, "Inn, Ada, Jr.", {"hotel": "Inn", "guest": "Ada, Jr."}),
        (search, 'text="Paris, Texas"', {"text": "Paris, Texas"}),
        (search, "e=mc2", {"text": "e=mc2"}),
        (search, "007", {"text": "007"}),
        (search, '{"text": "Oslo"}', {"text": "Oslo"}),
        (total, "[1, 2], both", {"numbers": [1, 2], "label": "both"}),
        (average, "1, 2, 3", {"numbers": [1, 2, 3]}),
        (average, "7", {"numbers": [7]}),
        (visit, 'Oslo, "Paris, Texas"', {"towns": ["Oslo", "Paris, Texas"]}),
    ],
)
def test_an_input_is_read_by_the_tools_types(function, text, arguments):
    assert function_tool(function).bind(text) == arguments


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Inn", "missing guest"),
        ('{"hotel": "Inn", "guest": "Ada", "pets": 2}', "no parameter pets"),
        ('{"hotel": "Inn", "guest": "Ada", "nights": "many"}', "nights"),
    ],
)
def test_an_input_that_does_not_fit_names_the_cause(text, cause):
    with pytest.raises(BadArguments, match=cause):
        function_tool(book).bind(text)


@given(st.text(st.characters(codec="utf-8")), st.text(st.characters(codec="utf-8")))
def test_quoted_values_and_json_carry_any_text(to, message):
    arguments = {"to": to, "message": message}
    assert function_tool(mail).bind(json.dumps(arguments)) == arguments
    assert function_tool(mail).bind(f"{json.dumps(to)}, {json.dumps(message)}") == arguments


@given(st.text(alphabet="a1,=\"'[]{}:\\ ", max_size=20))
def test_any_input_binds_or_is_refused(text):
    try:
        arguments = function_tool(book).bind(text)
    except BadArguments:
        return
    assert {"hotel", "guest"} <= set(arguments) <= {"hotel", "guest", "nights"}


def test_the_prompt_spells_out_lists_and_choices():
    def order(
        tea: Annotated[str, "any"], sizes: list[int], speed: Literal["slow", "fast"], tin: Enum("Tin", {"A": "red"})
    ): ...

    prompt = FORMATS["react"].system_prompt("", [function_tool(order)], short=False)
    assert "sizes is a list[int]. speed is a Literal['slow', 'fast']. tin is a Literal['red']." in prompt
    assert "tea is" not in prompt


def test_a_refused_choice_is_told_the_choices_as_they_are_spelt():
    def order(tea: Literal["EarlGrey", "PG_Tips"]): ...

    with pytest.raises(BadArguments, match="tea: input should be 'EarlGrey' or 'PG_Tips'"):
        function_tool(order).bind({"tea": "Assam"})


def tools_of(tmp_path, source):
    (tmp_path / "tools.py").write_text(source)
    return load_toolbox(ToolsConfig(tools=tmp_path / "tools.py"), ExitStack()).tools


def test_the_tools_are_the_public_functions_defined_in_the_file(tmp_path):
    source = 'from os import getcwd\nfrom shutil import rmtree\ndef _own(): ...\ndef add(a, b):\n    "Add."\n'
    assert [(tool.name, tool.description) for tool in tools_of(tmp_path, source)] == [("add", "Add.")]


def test_a_tools_list_overrides_that(tmp_path):
    assert [tool.name for tool in tools_of(tmp_path, "def a(): ...\ndef b(): ...\nTOOLS = [b]")] == ["b"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\ndef broken(:\n", r"tools.py, line 2"),
        ("x = 1\nimport no_such_module\n", r"tools.py, line 2: ModuleNotFoundError"),
        ("x = 1\n", "no public function"),
        ("def finish(answer): ...\n", "built in"),
    ],
)
def test_a_bad_tools_file_names_the_line_and_cause(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        tools_of(tmp_path, source)


def test_a_comment_does_not_change_a_tools_fingerprint(tmp_path):
    digests = []
    for source in ("def a(): return 1", "# why\ndef a():\n    return 1", "def a(): return 2"):
        (tmp_path / "tools.py").write_text(source)
        digests.append(code_digest(tmp_path / "tools.py"))
    assert digests[0] == digests[1] != digests[2]


def weather(city: str, days: int = 1, unit: str | None = None, lang: str = Field(default="en")):
    return [city, days, unit, lang]


def result_of(function, text):
    async def call():
        try:
            return await tool.call(tool.bind(text), workspace)
        finally:
            await workspace.close()

    tool, workspace = function_tool(function), Workspace()
    return asyncio.run(call())


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("{'city': 'Oslo', 'days': 2}", 2),
        ("Oslo", 1),
        ('["Oslo", 2]', 2),
        ("city=Oslo, unit=None", 1),
        ('{"city": "Oslo", "days": null}', 1),
    ],
)
def test_a_tool_gets_the_values_that_were_meant(text, days):
    assert json.loads(result_of(weather, text)) == ["Oslo", days, None, "en"]


@pytest.mark.parametrize("text", ['{"city": "Oslo", "days": 2', '{"city": "Oslo"}{"city": "Oslo"}', "town=Oslo"])
def test_broken_json_is_never_taken_for_the_first_value(text):
    with pytest.raises(BadArguments):
        function_tool(weather).bind(text)


@pytest.mark.parametrize("text", ["Oslo, 2.7", "Oslo, 2 days"])
def test_a_number_that_does_not_fit_is_never_made_part_of_a_text(text):
    with pytest.raises(BadArguments, match="days"):
        function_tool(weather).bind(text)


@given(st.text(st.characters(codec="utf-8")), st.integers(-9, 9))
def test_a_python_dict_carries_any_text(city, days):
    assert function_tool(weather).bind(repr({"city": city, "days": days})) == {"city": city, "days": days}


def test_an_argument_that_the_user_has_bound_is_neither_shown_nor_settable():
    def orders(status: str, customer: str):
        return customer

    bound = partial(orders, customer="c7")
    assert "customer" not in json.dumps(function_tool(bound).schema)
    assert result_of(bound, "open, c8") == "c7"
    with pytest.raises(BadArguments):
        function_tool(bound).bind('{"status": "open", "customer": "c8"}')


def test_the_prompt_spells_out_a_models_fields():
    class Line(BaseModel):
        sku: str
        size: Enum("Size", {"S": "small", "M": "medium"}) = "small"

    def order(lines: list[Line]): ...

    prompt = FORMATS["react"].system_prompt("", [function_tool(order)], short=False)
    assert "list[{sku: str, size?: Literal['small', 'medium']}]" in prompt


def test_every_row_of_a_table_is_shown():
    def table():
        return pandas.DataFrame({"order": range(1000, 1080)})

    assert result_of(table, "").split() == ["order", *map(str, range(1000, 1080))]

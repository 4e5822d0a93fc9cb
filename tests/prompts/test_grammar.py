"""Each format's grammar against its writer and its reader."""

import json
import random
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from reactune.core.messages import Reply
from reactune.core.records import FINISH, Episode, Step, Task
from reactune.models.constraint import Vocabulary
from reactune.prompts.call_text import calls_as_text
from reactune.prompts.formats import FORMATS
from reactune.prompts.grammar import Grammar
from reactune.prompts.prompt import Prompt
from reactune.tools.functions import function_tool
from reactune.tools.schemas import schema_tool

TYPED = ["compact", "parallel", "json", "native"]
AWKWARD = ['a"b', "c\\", "] d[", "é/\x7f", '" | TEXT "', "\n"]
PERSON = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "age": {"type": ["integer", "null"]}, 'x"y': {"type": "boolean"}},
    "required": ["age", "name"],
}
BOOK = {
    "properties": {
        "city": {"type": "string"},
        "city_code": {"enum": AWKWARD},
        "price": {"type": "number"},
        "guests": {"type": "array", "items": {"$ref": "#/$defs/person"}},
        "extra": {},
    },
    "required": ["price", "city"],
    "$defs": {"person": PERSON},
}
TOOLS = [
    schema_tool("book", "", BOOK, None),
    schema_tool("book.all-2", "", {"properties": {}}, None),
    schema_tool("note", "", {"properties": {"a b": {"type": "integer"}, "c": {}}, "required": ["a b"]}, None),
]

texts = st.text('a[]{}",=:\\ \n\té語', max_size=6) | st.sampled_from([*AWKWARD, "x] Action: y[", "\nAction: z[]"])
numbers = st.floats(allow_nan=False, allow_infinity=False) | st.integers(-99, 99)
anything = st.recursive(texts | numbers | st.booleans(), lambda one: st.lists(one) | st.dictionaries(texts, one))


def in_any_order(required, optional):
    items = st.fixed_dictionaries(required, optional=optional).map(lambda one: list(one.items()))
    return items.flatmap(st.permutations).map(dict)


people = in_any_order({"name": texts, "age": st.none() | st.integers()}, {'x"y': st.booleans(), "other": numbers})
bookings = in_any_order(
    {"city": texts, "price": numbers},
    {"city_code": st.sampled_from(AWKWARD), "guests": st.lists(people, max_size=2), "extra": anything},
)
calls = st.one_of(
    st.builds(Step, tool=st.just("book"), input=bookings),
    st.builds(Step, tool=st.just("book.all-2"), input=st.just({})),
    st.builds(Step, tool=st.just("note"), input=in_any_order({"a b": st.integers()}, {"c": numbers})),
)


@pytest.fixture(scope="module")
def vocabulary(tokenizer):
    return Vocabulary(tokenizer, {tokenizer.eos_token_id})


@pytest.fixture(scope="module")
def accepts(vocabulary, tokenizer):
    def check(lark, text):
        constraint = vocabulary.constraint(Grammar(lark))
        return all(map(constraint.take, [*tokenizer.encode(text), tokenizer.eos_token_id]))

    return check


@cache
def prompt_of(form):
    return Prompt("", FORMATS[form], TOOLS)


def rendered(form, steps):
    episode = Episode.of(Task(id="", question="?"), source="student")
    return calls_as_text([prompt_of(form).reply(episode, steps)])[0].content


@pytest.mark.parametrize("form", FORMATS)
@settings(max_examples=25)
@given(st.lists(calls, min_size=1, max_size=2), st.sampled_from(["", "I take an Action: this.\nSo."]))
def test_a_valid_call_is_accepted_as_the_format_writes_it(accepts, form, steps, thought):
    steps = [
        step.model_copy(update={"thought": "" if n else thought, "parallel": n > 0}) for n, step in enumerate(steps)
    ]
    assert accepts(prompt_of(form).grammar, rendered(form, steps))


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("reply", ["", "Hello [1].\nBye", '{"name": "book", "age": 3}', '{"name": "Ann"}'])
def test_a_reply_is_free(accepts, form, reply):
    assert accepts(prompt_of(form).grammar, reply)
    assert accepts(prompt_of(form).grammar, rendered(form, [Step(thought="So.", tool=FINISH, input=reply)]))


@pytest.mark.parametrize("form", TYPED)
def test_any_way_through_a_call_is_read_as_a_valid_one(vocabulary, tokenizer, form):
    chance, seen = random.Random(0), set()
    marks = {token for text, token in tokenizer.get_vocab().items() if len(text) < 3 and not text[-1].isalpha()}
    closing = set(tokenizer.convert_tokens_to_ids(list('"]},')))
    opening = "<tool_call>" if form == "native" else "Thought: So.\nAction: book"
    for walk in range(12):
        must_call = bool(walk % 3)
        lark, text = FORMATS[form].grammar(TOOLS, must_call=must_call), "" if must_call else opening
        constraint, tokens = vocabulary.constraint(Grammar(lark, text)), []
        while not constraint.take(tokenizer.eos_token_id):
            allowed = set(constraint.allowed())
            likely = allowed & (closing if len(allowed) > 500 and chance.random() < 0.4 else marks)
            tokens.append(chance.choice(sorted(likely if likely and len(allowed) > 40 else allowed)))
            assert constraint.take(tokens[-1])
        [step] = FORMATS[form].read(Reply(text + tokenizer.decode(tokens), False, 0, 0))
        [tool] = [one for one in TOOLS if one.name == str(step.tool).lower()]
        Draft202012Validator(tool.given_schema).validate(tool.bind(step.input))
        seen.add(tool.name)
    assert len(seen) > 1


@pytest.mark.parametrize("form", TYPED)
@pytest.mark.parametrize(
    "change",
    [{"city": 1}, {"price": "1"}, {"city_code": "a"}, {"town": "a"}, {"guests": [{"name": "a"}]}, {"price": ...}],
    ids=str,
)
def test_an_invalid_input_is_refused(accepts, form, change):
    def written(given):
        given = {name: value for name, value in given.items() if value is not ...}
        return calls_as_text(FORMATS[form].turn([Step(tool="book", input=given)], 0))[0].content

    valid, lark = {"city": "a", "price": 1}, prompt_of(form).grammar
    assert accepts(lark, written(valid)) and not accepts(lark, written(valid | change))


@pytest.mark.parametrize(
    ("form", "call"),
    [
        ("react", "Thought: So.\nAction 2: {}[Oslo, 3]"),
        ("pause", " Request: {}: Oslo, 3\nPAUSE"),
        ("parallel", 'Action: book.all-2[]\nAction: {}[city="a",price=1]'),
        ("json", 'Action: {}\nAction Input: {{"price":1,"city":""}}'),
        ("native", 'So.\n<tool_call>\n{{"name": "{}", "arguments": {{"city": "", "price": 1}}}}\n</tool_call>'),
    ],
)
def test_an_unknown_tool_is_refused(accepts, form, call):
    assert [accepts(prompt_of(form).grammar, call.format(name)) for name in ("book", "books")] == [True, False]


@pytest.mark.parametrize("form", ["react", "pause", "compact", "json"])
def test_with_no_tool_on_offer_there_is_only_the_answer(accepts, form):
    lark, steps = Prompt("", FORMATS[form], []).grammar, [Step(tool=FINISH, input="No."), Step(tool="book", input={})]
    assert [accepts(lark, rendered(form, [step])) for step in steps] == [True, False]


def test_an_argument_comes_once_and_a_function_is_held_to_its_annotations(accepts):
    def count(items: list[int], label: str | None = None): ...

    lark = FORMATS["compact"].grammar([function_tool(count)])
    inputs = ["label=null, items=[1, 2]", "items=[1.5]", "items=[], items=[]"]
    assert [accepts(lark, f"Action: count[{one}]") for one in inputs] == [True, False, False]


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/properties/x"},
        {"$ref": "elsewhere.json"},
        {"type": "dict", "enum": []},
        {"type": "array", "items": False, "uniqueItems": True},
        {"anyOf": [{"$ref": "#/properties/x"}] * 9},
    ],
    ids=json.dumps,
)
@pytest.mark.parametrize("strict", [False, True])
def test_a_schema_that_is_not_understood_leaves_the_other_tools_bound(accepts, schema, strict):
    odd = replace(schema_tool("odd", "", {"properties": {"x": schema}}, None), strict=strict)
    lark = FORMATS["compact"].grammar([odd, *TOOLS])
    assert accepts(lark, "Action: odd[]") and not accepts(lark, "Action: book[]")


def test_a_tool_may_have_more_parameters_than_a_rule_has_bits(accepts):
    names = [f"p{number}" for number in range(70)]
    tool = schema_tool("wide", "", {"properties": {name: {} for name in names}, "required": names}, None)
    lark, named = FORMATS["compact"].grammar([tool]), [f"{name}=1" for name in reversed(names)]
    assert accepts(lark, f"Action: wide[{', '.join(named)}]") and not accepts(lark, "Action: wide[p1=1]")


def test_only_a_strict_tool_is_held_to_the_finer_rules(accepts):
    code = {"type": "string", "pattern": "^[A-Z]{3}$"}
    schema = {"properties": {"code": {"$ref": "#/$defs/code"}, "then": {"$ref": "#"}}, "$defs": {"code": code}}
    tool, inputs = schema_tool("fly", "", schema, None), ['then={"code": "OSL"}, code="BGO"', 'then={"code": "Oslo"}']
    for strict in (False, True):
        lark = FORMATS["compact"].grammar([replace(tool, strict=strict)])
        assert [accepts(lark, f"Action: fly[{one}]") for one in inputs] == [True, not strict]

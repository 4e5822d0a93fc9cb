"""The compact, json, pause and native formats, and moving an episode between formats."""

import copy
import csv
import io
import json
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.benchmarks.desk.env import DeskConfig, DeskEnv
from reactune.config.schema import AgentConfig
from reactune.core.messages import Reply
from reactune.core.records import Episode, Step, final_answer
from reactune.models.template import ChatTemplate
from reactune.prompts.formats import FORMATS
from reactune.prompts.prompt import Prompt
from reactune.rollout.agent import Agent
from reactune.student.rows import IGNORED, episode_rows
from reactune.tools.functions import function_tool
from tests.support import completion, tool_call


def mail(to: str, message: str): ...


MAIL = function_tool(mail)


@pytest.mark.parametrize(
    ("name", "reply", "tool", "given"),
    [
        (
            "json",
            'Thought: t\nAction: mail\nAction Input: {"to": "a"}\nObservation: no\nFinal Answer: no',
            "mail",
            {"to": "a"},
        ),
        ("json", 'Thought: t\nAction: mail\nAction Input: ```json\n{"to": "a"}\n```', "mail", {"to": "a"}),
        ("json", 'Thought: t\nAction: search\nAction Input: "Oslo"', "search", "Oslo"),
        ("json", 't\nAction:\n```json\n{"action": "search", "action_input": "Oslo"}\n```', "search", "Oslo"),
        ("json", "Thought: t\nFinal Answer: 42", "finish", "42"),
        ("compact", 'Thought: t\nAction: finish[answer="42"]', "finish", "42"),
        ("compact", 'Thought: t\nAction: finish[total="42"]', "finish", 'total="42"'),
        ("pause", "Thought: t\nRequest: search: Oslo: city\nPAUSE\nResult: no\nAnswer: no", "search", "Oslo: city"),
        ("pause", "**Thought:** t\n**Request:** `search: Oslo`\nPAU", "search", "Oslo"),
        ("pause", "<think>Answer: no</think>Thought: t\nAnswer: 42", "finish", "42"),
        (
            "native",
            't\n<tool_call>\n{"name": "mail", "arguments": {"to": "a"}}\n</tool_call>\nSent!',
            "mail",
            {"to": "a"},
        ),
        ("native", 't {"name": "mail", "parameters": {"to": "a"}}', "mail", {"to": "a"}),
    ],
)
def test_a_reply_is_read(name, reply, tool, given):
    [step] = FORMATS[name].read(Reply(reply))
    assert (step.thought, step.tool, step.input) == ("t", tool, given)


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("json", 'Action: mail\nAction Input: {"to": "a'),
        ("pause", "Request: search: Os"),
        ("compact", 'Action: mail[to="a", body="x] and th'),
        ("compact", 'Action: mail[to="a]", bo'),
        ("compact", r'Action: mail[body="a \" b]'),
        ("parallel", 'Action: mail[body="x]'),
        ("react", 'Action: mail[{"to": "a", "body": "x] and th'),
        ("native", '{"name": "mail", "arguments": {"'),
    ],
)
def test_a_call_that_was_cut_off_is_not_run(name, reply):
    assert [step.fault for step in FORMATS[name].read(Reply(reply, cut_off=True))] == ["cut_off"]


@pytest.mark.parametrize("value", ["a", "a]", 'a " b', "]["])
def test_a_call_that_ends_just_at_the_limit_is_run(value):
    [step] = FORMATS["compact"].read(Reply(f"Action: mail[body={json.dumps(value)}]", cut_off=True))
    assert step.input == {"body": value}


VALUE = st.text("ab1 ,:[]{}\"'\\\né", max_size=12)


@pytest.mark.parametrize("name", FORMATS)
@given(VALUE, VALUE)
def test_a_thought_and_its_call_survive_the_round_trip(name, to, message):
    step = Step(thought="I write.", tool="mail", input={"to": to, "message": message})
    reply = Prompt("", FORMATS[name], [MAIL]).reply(Episode(task_id="", source="guide", question=""), [step])
    [read] = FORMATS[name].read(Reply(reply.content, calls=reply.calls))
    assert (read.thought, read.tool, MAIL.bind(read.input)) == (step.thought, "mail", step.input)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("answer", ["", 'answer="x"'])
def test_an_answer_that_is_learnt_reads_back_as_that_answer(name, answer):
    step = Step(tool="finish", input=answer)
    reply = Prompt("", FORMATS[name], [MAIL]).reply(Episode(task_id="", source="guide", question=""), [step])
    [read] = FORMATS[name].read(Reply(reply.content))
    assert (read.tool, final_answer(read), read.fault) == ("finish", answer, None)


@pytest.mark.parametrize("name", ["compact", "json"])
def test_an_input_that_does_not_fit_is_shown_back_as_it_was_written(name):
    step = Step(tool="mail", input="to Ann")
    reply = Prompt("", FORMATS[name], [MAIL]).reply(Episode(task_id="", source="guide", question=""), [step])
    [read] = FORMATS[name].read(Reply(reply.content))
    assert read.input == step.input


JSON = st.recursive(st.none() | st.booleans() | st.integers() | VALUE, lambda inner: st.lists(inner, max_size=3))


@given(st.dictionaries(st.sampled_from(["a", "b_1", "c-d"]), JSON))
def test_compact_has_one_syntax_for_any_arguments(arguments):
    written = FORMATS["compact"].render_call(Step(tool="do", input=arguments))
    assert (FORMATS["compact"].parse(written).input, "{" in written[:12]) == (arguments, False)


@given(st.lists(st.tuples(VALUE, VALUE), min_size=1), st.sampled_from([json.dumps, repr]))
def test_compact_shows_records_as_a_table_that_loses_nothing(cells, spell):
    records = [{"a": a, "b": b} for a, b in cells]
    assert list(csv.DictReader(io.StringIO(FORMATS["compact"].result(spell(records), None)))) == records


def test_compact_shortens_long_cells_before_it_cuts_rows_and_leaves_other_results_alone():
    show, row = FORMATS["compact"].result, "{'id': 'a-very-long-code-with-no-space', 'body': '%s', 'phone': nan}"
    table = show(f"[{', '.join([row % ('word ' * 50)] * 2)}]", 140)
    assert table.splitlines() == ["id,body,phone", *["a-very-long-code-with-no-space,word word word word word...,"] * 2]
    for other in "[]", '[{"a": 1}, {"b": 2}]', '[{"a": [1]}]', "[1, 2]", "[Done":
        assert show(other, 100) == other


PIECES = [
    "Action:",
    "Action Input:",
    "Request:",
    "Answer:",
    "PAUSE",
    "<tool_call>",
    '{"name": "a", "arguments": ',
    '{"action": ',
]


@pytest.mark.parametrize("name", FORMATS)
@given(st.lists(st.sampled_from([*PIECES, *'{}"a: \n1', "```", '"\\ud800"']), max_size=10).map("".join), st.booleans())
def test_any_reply_is_a_call_or_an_explained_fault(name, text, cut_off):
    for step in FORMATS[name].read(Reply(text, cut_off)):
        assert step.tool or (step.fault and step.observation)
        assert Step.model_validate_json(step.model_dump_json()) == step


def test_an_api_teacher_makes_its_own_parallel_calls(collect, server):
    calls = [tool_call("echo", "x", text="a"), tool_call("echo", "y", text="b")]
    server.script(completion(None, "tool_calls", tool_calls=calls), completion("1"))
    [episode] = collect(settings={"agent": {"format": "native", "max_steps": 2}})
    assert [(step.observation, step.parallel) for step in episode.calls] == [("a", False), ("b", True)]
    assert episode.success
    *_, asked, first, second = server.requests[1]["messages"]
    assert [call["id"] for call in asked["tool_calls"]] == [first["tool_call_id"], second["tool_call_id"]]
    assert server.requests[0]["tools"][0]["function"]["parameters"]["required"] == ["text"]


@pytest.mark.parametrize("style", [None, "qwen3", "llama3_2"])
@pytest.mark.parametrize("name", FORMATS)
def test_an_episode_trains_in_any_format_and_reads_back(tokenizer, name, style):
    styled = copy.copy(tokenizer)
    if style:
        styled.chat_template = files("trl").joinpath(f"chat_templates/{style}.jinja").read_text("utf-8")
        styled.chat_template = styled.chat_template.replace("<|eot_id|>", "<|im_end|>")
    template, agent = ChatTemplate(styled), Agent.build(DeskEnv(DeskConfig(), 0), AgentConfig(format=name), "short")
    steps = [
        Step(tool="trains", input="Aa, Bb", observation="SEEN"),
        Step(tool="calculate", input={"expression": "1 + 2"}, observation="SEEN", parallel=True),
        Step(tool="finish", input="3"),
    ]
    rows = episode_rows(Episode(task_id="1", source="import", question="q", steps=steps), agent, template).rows
    learnt = styled.decode([label for row in rows for label in row.labels if label != IGNORED])
    read = [step for reply in learnt.split("<|im_end|>")[:-1] for step in FORMATS[name].read(Reply(reply))]
    bind = {tool.name: tool.bind for tool in agent.prompt.tools} | {"finish": str}
    assert [bind[step.tool](step.input) for step in read] == [bind[step.tool](step.input) for step in steps]
    assert "SEEN" not in learnt

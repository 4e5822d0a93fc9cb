"""`response_format`, `text.format` and strict tools, through the official client."""

import json
from typing import Literal

import openai
import pytest
from pydantic import BaseModel

import reactune
from tests.server.api.test_routes import BODY, chat, post, url  # noqa: F401
from tests.servers import serving
from tests.support import chat as logged
from tests.support import completion, write_lines

CODE = {"type": "object", "properties": {"text": {"type": "string", "pattern": "^[A-Z]{3}$"}}, "required": ["text"]}


class Verdict(BaseModel):
    answer: Literal["[yes", "no]"]


def strict_tool(parameters):
    return {"type": "function", "function": {"name": "echo", "parameters": parameters, "strict": True}}


def in_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["compact", "react"])
def test_a_student_that_never_wrote_json_is_held_to_each_schema(tmp_path, tiny_model, form):
    chats = [logged(f"Say {n}.", ("echo", {"text": "tea"}, "tea"), "Done.", success=True) for n in range(8)]
    settings = {
        "agent": {"format": form, "max_reply_tokens": 24},
        "student": {"model": str(tiny_model), "dtype": "float32", "device": "cpu"},
        "train": {"method": "full", "epochs": 12, "learning_rate": 0.02, "batch_size": 1, "swaps": 0},
    }
    reactune.import_log(write_lines(tmp_path / "log.jsonl", chats), out=tmp_path / "run", settings=settings, quiet=True)
    reactune.train(tmp_path / "run", quiet=True)
    with serving(tmp_path / "run", {}) as address, openai.OpenAI(base_url=f"{address}/v1", api_key="none") as client:
        asked = {"model": "any", "messages": [{"role": "user", "content": "Say 1."}], "tools": [strict_tool(CODE)]}
        called = client.chat.completions.create(**asked).choices[0].message
        text = json.loads(called.tool_calls[0].function.arguments)["text"]
        assert len(text) == 3 and text.isupper()

        asked["messages"] += [called, {"role": "tool", "tool_call_id": called.tool_calls[0].id, "content": "tea"}]
        assert client.chat.completions.create(**asked).choices[0].message.content == "Done."
        assert isinstance(
            client.chat.completions.parse(**asked, response_format=Verdict).choices[0].message.parsed, Verdict
        )

        call = {"type": "function_call", "call_id": "1", "name": "echo", "arguments": '{"text": "tea"}'}
        said = [asked["messages"][0], call, {"type": "function_call_output", "call_id": "1", "output": "tea"}]
        assert isinstance(client.responses.parse(model="any", input=said, text_format=Verdict).output_parsed, Verdict)


@pytest.mark.parametrize(
    ("replies", "content"),
    [
        (['Action: finish[{"answer": "a"}]'], '{"answer": "a"}'),
        (["Action: finish[Six.]", '{"n": "]; 6"}]'], '{"n": "]; 6"}'),
        (["Action: finish[Six.]", "Six.]", 'Action: finish[{"n": 6}]'], '{"n": 6}'),
        (["Action: finish[6]"], ""),
    ],
    ids=["its own", "begun for it", "told the schema", "never"],
)
def test_no_answer_from_another_server_leaves_unless_it_is_json(url, server, replies, content):
    server.script(*map(completion, replies))
    assert chat(url, response_format={"type": "json_object"}).choices[0].message.content == content


def test_nor_does_a_call_that_breaks_a_strict_schema(url, server):
    server.script(completion("Action: echo[Oslo]"), completion("Action: echo[OSL]"))
    [call] = chat(url, tools=[strict_tool(CODE)]).choices[0].message.tool_calls
    assert call.function.arguments == '{"text": "OSL"}'
    assert "'Oslo' does not match" in server.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [
        ("date", "2024-02-30", "2024-02-29"),
        ("date-time", "2024-01-01", "2024-01-01T10:00:00Z"),
        ("email", "é", "a@b.c"),
    ],
)
def test_a_format_is_one_of_the_rules(url, server, name, wrong, right):
    schema = {"type": "object", "properties": {"text": {"type": "string", "format": name}}}
    server.script(completion(f"Action: echo[{wrong}]"), completion(f"Action: echo[{right}]"))
    [call] = chat(url, tools=[strict_tool(schema)]).choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"text": right}
    server.script(completion(f'Action: finish[{{"text": "{wrong}"}}]'), completion(f'{{"text": "{right}"}}]'))
    assert json.loads(chat(url, response_format=in_schema(schema)).choices[0].message.content) == {"text": right}


def test_a_schema_that_cannot_be_enforced_gets_400_with_the_reason(url, server):
    reasons = {
        "uniqueItems": {"properties": {"text": {"type": "array", "uniqueItems": True}}},
        "is not a JSON Schema": {"type": "text"},
        "cannot be enforced": {"properties": {"text": {"$ref": f"{server.url}/schema.json"}}},
        "itself": {"$ref": "#"},
    }
    for reason, schema in reasons.items():
        responses = [
            post(url, BODY | {"response_format": in_schema(schema)}),
            post(url, BODY | {"tools": [strict_tool(schema)]}),
        ]
        assert [(one.status_code, reason in one.json()["error"]["message"]) for one in responses] == [(400, True)] * 2
    assert "needs a schema" in post(url, BODY | {"response_format": {"type": "json_schema"}}).text
    assert not server.requests

"""The Responses API, through the official client. A scripted student makes the calls."""

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai.types.responses import Response

from reactune.providers.openai_responses import ResponsesRequest
from tests.servers import serving
from tests.support import in_steps, refusal

ECHO = in_steps("Thought: t\nAction: echo[{question}]", "Action: finish[{seen}]")
TOOL = {"type": "function", "name": "echo", "parameters": {"properties": {"text": {"type": "string"}}}}


@pytest.fixture
def client(shop, server, scripted):
    server.respond = ECHO
    with serving(shop, scripted) as url, openai.OpenAI(base_url=f"{url}/v1", api_key="none") as opened:
        yield opened


def respond(client, streamed, **request):
    if not streamed:
        return Response.model_validate(
            client.responses.with_raw_response.create(model="any", **request).http_response.json()
        )
    with client.responses.stream(model="any", **request) as stream:
        text = "".join(event.delta for event in stream if event.type == "response.output_text.delta")
        assert text == stream.get_final_response().output_text
        return stream.get_final_response()


@pytest.mark.parametrize("streamed", [False, True])
def test_the_student_runs_its_own_tools_or_hands_their_calls_over(client, server, streamed):
    answer = respond(client, streamed, input="hello", instructions="Be brief.")
    assert (answer.output_text, answer.status, answer.usage.total_tokens) == ("hello", "completed", 30)
    assert [step["tool"] for step in answer.reactune["steps"]] == ["echo", "finish"]
    assert "Be brief." in server.requests[0]["messages"][0]["content"]

    said = [{"role": "user", "content": [{"type": "input_text", "text": "hello"}]}]
    first = respond(client, streamed, input=said, tools=[TOOL], tool_choice={"type": "function", "name": "echo"})
    thought, call = first.output
    assert (thought.content[0].text, call.name, call.arguments) == ("t", "echo", '{"text": "hello"}')
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "mine"}
    assert respond(client, streamed, input=[*said, *first.output, result], tools=[TOOL]).output_text == "mine"
    assert server.requests[-1]["messages"][-2]["content"].startswith("Thought: t")


@pytest.mark.slow
def test_what_cannot_be_honoured_is_refused_and_a_failure_ends_the_stream(client, server):
    image = [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]
    for request in ({"previous_response_id": "resp_1"}, {"input": image}, {"tools": [{"type": "web_search"}]}):
        with pytest.raises(openai.BadRequestError, match=r"stored|no input_image|no web_search"):
            client.responses.create(**{"model": "any", "input": "q"} | request)
    assert client.responses.create(model="any", input="q", max_output_tokens=1).status == "incomplete"
    server.respond = lambda _: refusal(500, "down")
    with pytest.raises(openai.APIError, match="down"):
        list(client.responses.create(model="any", input="q", stream=True))


TEXT = st.text(max_size=5)
ITEM = st.one_of(
    st.fixed_dictionaries({"role": st.sampled_from(["user", "assistant", "developer"]), "content": TEXT}),
    st.fixed_dictionaries({"type": st.just("function_call"), "call_id": TEXT, "name": TEXT, "arguments": TEXT}),
    st.fixed_dictionaries({"type": st.just("function_call_output"), "call_id": TEXT, "output": TEXT}),
)


@given(st.lists(ITEM, max_size=6))
def test_each_item_becomes_one_turn_with_its_text(items):
    turns = ResponsesRequest(input=[{"type": "reasoning"}, *items]).as_chat().messages
    found = [turn.tool_calls[0].function.arguments if turn.tool_calls else turn.text for turn in turns]
    assert found == [item.get("content", item.get("arguments", item.get("output"))) for item in items]

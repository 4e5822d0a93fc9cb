"""Handing a student's turns to a provider that wants its own marks on each."""

import httpx2
import pytest

from reactune.config.keys import trust_provider
from tests.servers import serving
from tests.support import ChatServer, completion, refusal, tool_call

CALLED = [
    {"role": "user", "content": "Echo a, and then b."},
    {"role": "assistant", "tool_calls": [tool_call("echo", "a", text="a")], "reasoning_content": "The provider's."},
    {"role": "tool", "tool_call_id": "a", "content": "a"},
    {"role": "assistant", "tool_calls": [tool_call("echo", "b", text="b")]},
    {"role": "tool", "tool_call_id": "b", "content": "b"},
]


def gateway(request):
    own = [turn for turn in request["messages"] if turn["role"] == "assistant"]
    unreasoned = any("reasoning_content" not in turn for turn in own)
    unsigned = any("extra_content" not in turn["tool_calls"][0] for turn in own)
    if request["model"] == "stubborn" or (request["model"] == "deepseek" and unreasoned):
        return refusal(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
    if request["model"] == "gemini" and unsigned:
        return 400, [{"error": {"code": 400, "message": "Function call is missing a thought_signature in parts."}}]
    return refusal(400, "No such model.") if request["model"] == "unknown" else completion("Done.")


@pytest.mark.slow
def test_a_model_gets_placeholders_once_it_has_asked_for_them(shop, scripted):
    def ask(model):
        provider.requests.clear()
        reply = httpx2.post(f"{url}/v1/chat/completions", json={"model": model, "messages": CALLED})
        return reply.status_code, len(provider.requests), reply.json().get("error", {}).get("message", "")[:7]

    with ChatServer() as provider:
        provider.respond = gateway
        trust_provider(provider.url)
        with serving(shop, scripted | {"record.base_url": provider.url}, mode="cascade") as url:
            for model in "gemini", "deepseek":
                assert [ask(model), ask(model)] == [(200, 2, ""), (200, 1, "")]
            assert provider.requests[0]["messages"][1] == CALLED[1]
            assert (ask("other"), provider.requests[0]["messages"]) == ((200, 1, ""), CALLED)
            assert [ask("unknown"), ask("stubborn")] == [(400, 1, "No such"), (400, 2, "The `re")]

"""Each family's own tokenizer, or else its template as TRL ships it, on a tokenizer that has its control tokens."""

import asyncio
import copy
import re
from importlib.resources import files

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.core.messages import Message
from reactune.core.records import Step
from reactune.models.base import CacheHandle, Sampling
from reactune.models.torch_engine.local import LocalModel
from reactune.models.weights import load_saved_template, load_template
from reactune.prompts.formats import FORMATS
from tests.support import tiny_network

NATIVE = FORMATS["native"]
TOOL = (
    '{"type": "function", "function": {"name": "shop.order", "description": "Order.", "parameters": {"type": "object", '
    '"properties": {"note": {"type": "string"}, "code": {"type": "string"}, "tins": {"type": "integer"}}}}}'
)
CALL = Step(thought="I order.", tool="shop.order", input={"note": 'It\'s "red",\nnot blue', "code": "12", "tins": 3})
CHAT = [Message(role="system", content="Help.", tools=(TOOL,)), Message(role="user", content="Tea, please")]
OWN_SYNTAX = {
    "ibm-granite/granite-4.0-350m": True,
    "HuggingFaceTB/SmolLM3-3B": True,
    "qwen3": True,
    "qwen3_5_nothink": True,
    "gemma3": False,
    "gemma4": False,
    "lfm2_2_5_v4": False,
    "phi4_mini": False,
    "mistral": False,
}
CONTROLS = r"<\|[a-z_]+\|?>|<[a-z_]+\|>|<(?:start|end)_of_turn>"


@pytest.fixture(scope="module")
def published(tokenizer, tmp_path_factory):
    def save(family):
        styled, folder = copy.deepcopy(tokenizer), tmp_path_factory.mktemp(family)
        styled.chat_template = files("trl").joinpath(f"chat_templates/{family}.jinja").read_text("utf-8")
        styled.add_tokens(sorted(set(re.findall(CONTROLS, styled.chat_template))), special_tokens=True)
        styled.save_pretrained(folder)
        return str(folder)

    return save


@pytest.fixture(scope="module")
def qwen(published):
    return load_template(published("qwen3_5_nothink"))


def dictated(template, output, max_tokens=500):
    """The steps that the loop reads from a model that writes these tokens."""

    class Dictation:
        def step(self, requests):
            requests[0].output, requests[0].done = output[:max_tokens], True

    model = LocalModel("tiny", tiny_network(template.tokenizer), template)
    model.engine = Dictation()
    return NATIVE.read(asyncio.run(model.generate(CHAT, Sampling(max_tokens), CacheHandle())))


@pytest.mark.slow
@pytest.mark.parametrize("family", OWN_SYNTAX)
def test_a_call_is_read_back_as_it_was_trained(published, family):
    template = load_template(family if "/" in family else published(family))
    reply, result = NATIVE.turn([CALL.model_copy(update={"observation": "Ordered."})], 0)
    assert template.has_tool_calls == OWN_SYNTAX[family]
    assert dictated(template, template.reply_ids(reply)) == [CALL]
    shown = template.prompt_text([*CHAT, reply, result])
    assert re.search("(?s)Tea, please.*I order.*shop.order.*Ordered", shown)
    assert all(part in shown for part in ("Help.", "Order."))


def test_half_a_call_is_not_run(qwen):
    whole = qwen.reply_ids(NATIVE.turn([CALL], 0)[0])
    assert "<parameter=tins>" in qwen.decode(whole)
    [step] = dictated(qwen, whole, max_tokens=len(whole) - 20)
    assert step.fault == "cut_off"


PIECES = ["<tool_call>\n", "<function=shop.order>\n", "<parameter=tins>\n", "</parameter>\n", "</function>\n"]


@given(st.lists(st.sampled_from([*PIECES, "</tool_call>", "</think>", "3", "{", '"', "NaN", "tea "]), max_size=12))
def test_any_reply_is_read_without_an_error(qwen, pieces):
    text = "".join(pieces)
    calls = qwen.calls_in(qwen.tokenizer.encode(text), [TOOL])[1]
    assert len(calls) <= text.count("<function=")


def test_a_student_keeps_the_syntax_that_it_learnt(published, qwen, tmp_path):
    qwen.tokenizer.save_pretrained(tmp_path)
    assert load_saved_template(tmp_path).has_tool_calls
    assert not load_saved_template(published("qwen3_5_nothink")).has_tool_calls

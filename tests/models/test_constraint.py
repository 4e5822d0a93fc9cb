"""Every engine keeps to a grammar, and gives the log probabilities that its tokens had without it."""

import asyncio
import json
import math
import re
from contextlib import aclosing
from dataclasses import replace

import pytest
import torch

import reactune
from reactune.config.schema import ModelConfig
from reactune.core.messages import Message, ToolCall
from reactune.core.records import FINISH, Episode, Step, Task
from reactune.evaluation.arms import FEW_SHOT, TUNED, ZERO_SHOT, Live, build_arm
from reactune.models import open_model
from reactune.models.base import CacheHandle, Sampling
from reactune.models.constraint import Vocabulary
from reactune.models.template import ChatTemplate
from reactune.models.torch_engine.engine import PackedEngine
from reactune.models.torch_engine.local import LocalModel
from reactune.models.torch_engine.padded_engine import PaddedEngine
from reactune.models.torch_engine.requests import Limits
from reactune.prompts.formats import FORMATS
from reactune.prompts.grammar import Grammar
from reactune.prompts.prompt import Prompt
from reactune.rollout.policies.confidence import Rating
from reactune.rollout.policies.prompted import ModelPolicy
from reactune.run import Run
from reactune.student.card import RECORD_FILE
from reactune.tools.schemas import schema_tool
from tests.models.servers.test_vllm import started  # noqa: F401
from tests.servers import program
from tests.support import SMALL_MODEL, tiny_network

SCHEMA = {"properties": {"city": {"enum": ["Tromsø", "東京"]}, "warm": {"type": "boolean"}}, "required": ["city"]}
TOOLS = [schema_tool(name, "", SCHEMA, None) for name in ("weather", "time")]
CALL = Grammar(FORMATS["compact"].grammar(TOOLS, must_call=True), begun="Action:")
SAMPLING = Sampling(40, opening="Action:", logprobs=True, grammar=CALL)
# A right call and a wrong one, for the engine to take its guesses from.
CHATS = [
    [Message(role="user", content=f'Action: {name}[city="{city}"]')] for name, city in (("time", "東京"), ("tim", 1))
]


def replies(model, *samplings):
    async def ask():
        async with aclosing(model):
            asked = (model.generate(chat, one, CacheHandle()) for one in samplings for chat in CHATS)
            return await asyncio.gather(*asked)

    return asyncio.run(ask())


def assert_is_a_valid_call(reply):
    [step] = FORMATS["compact"].read(reply)
    assert step.tool.lower() in ("weather", "time") and TOOLS[0].bind(step.input)["city"] in ("Tromsø", "東京")


def plain_logprobs(network, template, chat, sampling, reply):
    """Of every token at each place of the reply."""
    prompt = template.prompt_ids(chat) + template.text_ids(sampling.opening)
    with torch.no_grad():
        logits = network(torch.tensor([[*prompt, *reply.token_ids[:-1]]]), logits_to_keep=len(reply.token_ids)).logits
    return logits[0].log_softmax(-1)


def assert_is_greedy_under_a_mask(network, template, chat, sampling, reply):
    constraint = Vocabulary(template.tokenizer, {template.end_of_turn}).constraint(sampling.grammar)
    rows = plain_logprobs(network, template, chat, sampling, reply)
    for row, token, logprob in zip(rows, reply.token_ids, reply.logprobs, strict=True):
        assert logprob == pytest.approx(float(row[token]), abs=1e-3)
        assert row[token] >= row[constraint.allowed()].max() - 1e-3 and constraint.take(token)


@pytest.mark.parametrize("engine", ["packed", "pooled", "padded"])
def test_each_path_of_the_torch_engine(tokenizer, engine):
    template, network = ChatTemplate(tokenizer), tiny_network(tokenizer)
    model = LocalModel("tiny", network, template)
    if engine == "padded":
        model.engine = PaddedEngine(tiny_network(tokenizer), Limits())
    else:
        model.engine = PackedEngine(network, Limits(), pooled=engine == "pooled")
    written = replies(model, SAMPLING, replace(SAMPLING, temperature=1.0))
    for reply in written:
        assert_is_a_valid_call(reply)
    for chat, reply in zip(CHATS, written, strict=False):
        assert_is_greedy_under_a_mask(tiny_network(tokenizer), template, chat, SAMPLING, reply)


@pytest.mark.parametrize("form", ["react", "pause"])
@pytest.mark.parametrize(
    ("given", "constrained", "is_rewritten"),
    [("Tromsø, yes", True, False), ("Oslo", True, True), ("", True, True), ("Oslo", False, False)],
)
def test_an_unnamed_input_is_written_again_only_if_its_tool_refuses_it(
    tokenizer, form, given, constrained, is_rewritten
):
    async def step_after(call):
        async with aclosing(LocalModel("tiny", tiny_network(tokenizer), ChatTemplate(tokenizer))) as model:
            policy = ModelPolicy(model, Prompt("", FORMATS[form], TOOLS), 40, rating=Rating(), constrained=constrained)
            episode = Episode.of(Task(id="", question="?"), source="student")
            [step] = await policy.sample(episode, [], 0, 0, call, Grammar(r'start: "\n"'))
        return step, episode.usage.completion_tokens

    step, tokens = asyncio.run(step_after(FORMATS[form].render_reply(Step(thought="So.", tool="time", input=given))))
    assert (step.thought, step.tool, tokens > 2) == ("So.", "time", is_rewritten)
    assert TOOLS[1].takes(step.input) if is_rewritten else step.input == given


def test_a_tokenizer_without_bytes_is_refused_with_the_way_out():
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    words = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({"a": 0}, unk_token="a")))
    with pytest.raises(reactune.InputError, match=r"student\.constrained=false"):
        Vocabulary(words, {0}).constraint(CALL)


@pytest.mark.slow
def test_vllm_is_asked_again_from_each_token_that_breaks_the_grammar(tiny_model, tokenizer, started, monkeypatch):
    from transformers import AutoModelForCausalLM

    monkeypatch.setenv("VLLM_STAND_IN_RUNS", "1")
    words = Sampling(6, logprobs=True, grammar=Grammar("start: /[a-z ]+/"))  # more tokens than vLLM takes a list of
    written = replies(open_model(ModelConfig(model=str(tiny_model), engine="vllm", dtype="float32")), SAMPLING, words)
    network, template = AutoModelForCausalLM.from_pretrained(tiny_model), ChatTemplate(tokenizer)
    for chat, sampling, reply in zip(CHATS * 2, [SAMPLING, SAMPLING, words, words], written, strict=True):
        assert_is_greedy_under_a_mask(network, template, chat, sampling, reply)
    assert_is_a_valid_call(written[0])


@pytest.mark.slow
def test_so_is_a_real_llama_server(tokenizer):
    from transformers import AutoModelForCausalLM

    program("llama-server")
    model = open_model(ModelConfig(model=SMALL_MODEL, engine="llama.cpp"), context_tokens=256)
    written = replies(model, SAMPLING, replace(SAMPLING, temperature=1.0))
    network = AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype="float32")
    for chat, reply in zip(CHATS * 2, written, strict=True):
        assert_is_a_valid_call(reply)
        rows = plain_logprobs(network, model.template, chat, SAMPLING, reply)
        rated = zip(rows, reply.token_ids, reply.tokens, reply.logprobs, strict=True)
        whole = [(logprob, float(row[token])) for row, token, text, logprob in rated if "\ufffd" not in text]
        assert all(theirs == pytest.approx(ours, abs=0.6) for theirs, ours in whole)
    assert min(logprob for reply in written for logprob in reply.logprobs if logprob > -math.inf) < -3


@pytest.mark.slow
def test_a_marker_that_is_one_token_begins_a_call():
    from transformers import AutoTokenizer

    granite = AutoTokenizer.from_pretrained("ibm-granite/granite-4.0-350m")
    template, grammar = ChatTemplate(granite), Grammar(FORMATS["native"].grammar(TOOLS))
    vocabulary = Vocabulary(granite, {template.end_of_turn})

    def accepts(*names):
        calls = [ToolCall(name=name, arguments=json.dumps({"city": "東京"})) for name in names]
        tokens = template.reply_ids(Message(role="assistant", content="So.", calls=calls))
        assert granite.convert_tokens_to_ids("<tool_call>") in tokens
        return all(map(vocabulary.constraint(grammar).take, tokens))

    assert accepts("time", "weather") and not accepts("time", "climate")


@pytest.mark.slow
def test_the_setting_binds_every_students_arm_and_outdates_only_their_episodes(guided_run):
    student = reactune.train(guided_run, quiet=True)
    arms, trained = [TUNED, FEW_SHOT, ZERO_SHOT], (student / RECORD_FILE).stat().st_mtime_ns

    async def names_a_tool_after_a_thought(run, name):
        async with Live.open(name, run) as live:
            policy = replace(live.arm.agent.policy(live.model, thought="So."), max_tokens=12)
            [step] = await policy.next_steps(Episode.of(Task(id="", question="?"), source="student"))
        names = "|".join([FINISH, "final answer", *(tool.name for tool in run.env.tools)])
        return bool(
            re.match(rf"Thought: So.\nAction: ?({names})", step.reply or f"Thought: So.\nAction: {step.tool}", re.I)
        )

    identities = []
    for constrained in (True, False):
        settings = {"student.constrained": constrained}
        with Run.reopen(guided_run, settings, quiet=True) as run:
            assert [asyncio.run(names_a_tool_after_a_thought(run, name)) for name in arms] == [constrained] * 3
            identities.append(build_arm(TUNED, run).identity(run))
        reactune.train(guided_run, settings=settings, quiet=True)
    assert identities[0] != identities[1] and (student / RECORD_FILE).stat().st_mtime_ns == trained

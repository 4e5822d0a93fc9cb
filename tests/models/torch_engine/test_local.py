import asyncio
import sys
from contextlib import aclosing
from functools import partial

import psutil
import pytest
import torch
from peft import LoraConfig, get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode

from reactune.config.schema import ModelConfig
from reactune.core.errors import InputError
from reactune.core.messages import Message
from reactune.models import hardware, open_model
from reactune.models.base import CacheHandle, ContextFull, Sampling
from reactune.models.merging import merged
from reactune.models.template import ChatTemplate
from reactune.models.torch_engine import attention, local, lookup, prepacking
from reactune.models.torch_engine.engine import PACKED_ARCHITECTURES, PackedEngine
from reactune.models.torch_engine.local import LocalModel
from reactune.models.torch_engine.padded_engine import PaddedEngine
from reactune.models.torch_engine.requests import Limits, Request
from reactune.models.weights import load_network
from tests.support import GRANITE_4, SMALL_MODEL, tiny_network

SHARED = [
    Message(role="system", content="Answer in one sentence. " * 8),
    Message(role="user", content="Where is Lima?"),
    Message(role="assistant", content="Lima is in Peru."),
]
# The last is longer than one step of prefill.
QUESTIONS = ["Where is Oslo?", "Name three rivers of Europe.", "Count these: " + "one, " * 300]


def converse(model, questions=QUESTIONS, **sampling):
    """Two turns of each handle, all at once. Returns each call's messages and reply."""

    async def one(question):
        handle, calls = CacheHandle(len(SHARED)), []
        messages = [*SHARED, Message(role="user", content=question)]
        for _ in range(2):
            reply = await model.generate(messages, Sampling(10, **sampling), handle)
            calls.append((messages, reply))
            messages = [*messages, Message(role="assistant", content=reply.text), Message(role="user", content="Why?")]
        return calls

    async def together():
        return [call for calls in await asyncio.gather(*map(one, questions)) for call in calls]

    return asyncio.run(together())


def assert_same_as_generate(build, tokenizer, engine):
    template, plain = ChatTemplate(tokenizer), build()
    model = LocalModel("model", build(), template)
    assert isinstance(model.engine, engine)
    calls = converse(model)
    for messages, reply in calls:
        prompt = torch.tensor([template.prompt_ids(messages)])
        expected = plain.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=10, do_sample=False)
        assert list(reply.token_ids) == expected[0, prompt.shape[1] :].tolist()
    assert len({reply.text for _, reply in calls}) >= len(QUESTIONS)


def test_log_probabilities_are_those_of_the_network(tokenizer):
    messages, network = [Message(role="user", content="one two one two one two")], tiny_network(tokenizer)
    template = ChatTemplate(tokenizer)

    async def write():
        async with aclosing(LocalModel("tiny", tiny_network(tokenizer), template)) as model:
            return await model.generate(messages, Sampling(8, logprobs=True), CacheHandle())

    reply, prompt = asyncio.run(write()), template.prompt_ids(messages)
    chances = network(torch.tensor([[*prompt, *reply.token_ids]])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    assert reply.logprobs == pytest.approx(chances.max(-1).values.tolist(), abs=1e-3)


@pytest.mark.slow
def test_smollm2_writes_the_same_greedy_text_as_generate(tokenizer):
    assert_same_as_generate(lambda: load_network(SMALL_MODEL, None, torch.float32), tokenizer, PackedEngine)


@pytest.mark.parametrize("architecture", sorted(PACKED_ARCHITECTURES))
def test_so_does_each_batched_architecture(tokenizer, architecture):
    shape = GRANITE_4 if architecture == "granitemoehybrid" else {"sliding_window": None}
    assert_same_as_generate(lambda: tiny_network(tokenizer, architecture, **shape), tokenizer, PackedEngine)


def test_so_does_the_attention_that_accelerators_use(tokenizer, monkeypatch):
    monkeypatch.setattr(local, "engine_for", partial(PackedEngine, pooled=True))
    assert_same_as_generate(lambda: tiny_network(tokenizer), tokenizer, PackedEngine)


def requests(count, length=12):
    return [
        Request(
            [1, 2, 3, *range(10 + n, 10 + 2 * n + length)], 3, CacheHandle(), 0, None, lambda output: len(output) > 5
        )
        for n in range(count)
    ]


@pytest.mark.parametrize("engine", [partial(PackedEngine, pooled=True), PaddedEngine], ids=["pooled", "padded"])
def test_the_operations_of_a_step_do_not_grow_with_the_batch(tokenizer, monkeypatch, engine):
    monkeypatch.setattr(lookup, "guess", lambda _: [])
    monkeypatch.setattr(Request, "choose", lambda self, _: self.output.append(7))  # done on the CPU, after one copy

    class Counter(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operation, _, arguments=(), options=None):
            self.count += not operation.is_view
            return operation(*arguments, **options or {})

    def operations(batch):
        running = engine(tiny_network(tokenizer), Limits())
        while not all(request.output for request in batch):
            running.step(batch)
        with Counter() as counter:
            running.step(batch)
        return counter.count

    assert operations(requests(32)) == operations(requests(2))


def test_the_slots_of_ended_conversations_are_used_again(tokenizer):
    engine, sizes = PackedEngine(tiny_network(tokenizer), Limits(), pooled=True), []
    for _ in range(3):
        batch = requests(4)
        while batch := [request for request in batch if not request.done]:
            engine.step(batch)
        sizes.append(engine._pool.size)
    assert 0 < sizes[0] == sizes[-1]


def test_attention_in_bf16_is_within_rounding_of_the_exact_one():
    torch.manual_seed(0)
    query, pairs = torch.randn(1, 2, 300, 64).bfloat16(), torch.randn(2, 1, 2, 90, 64).bfloat16()
    rounded = [part.float() for part in attention.attend_in_bf16(query, pairs, 0.125, None)]
    exact = attention.attend_fused(query.float(), pairs.float(), 0.125, None)
    torch.testing.assert_close(rounded, list(exact), atol=0.03, rtol=0)


WINDOWED = {"sliding_window": 100, "layer_types": ["sliding_attention", "full_attention"]}
LINEAR = {"layer_types": ["linear_attention", "full_attention"]}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [1.0, 2, 4, 8], "rope_theta": 1e4}
OTHERS = {
    "mistral": {"sliding_window": 32},
    "gemma2": WINDOWED,
    "gemma3_text": WINDOWED,
    "gemma4_text": WINDOWED | {"global_head_dim": 8, "hidden_size_per_layer_input": 4},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": LINEAR | {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "head_dim": 32},
    "granitemoehybrid": GRANITE_4 | LINEAR | {"mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 16},
    "phi3": {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 200},
    "gpt2": {},
}


@pytest.mark.parametrize("architecture", OTHERS)
def test_so_does_every_other_kind_of_layer_in_a_padded_batch(tokenizer, architecture):
    build = partial(tiny_network, tokenizer, architecture, **OTHERS[architecture], tie_word_embeddings=False)
    assert_same_as_generate(build, tokenizer, PaddedEngine)


def test_a_reply_may_outgrow_the_short_rotary_embedding(tokenizer):
    build = partial(
        tiny_network, tokenizer, "phi3", rope_parameters=dict(LONG_ROPE), original_max_position_embeddings=18
    )
    engine, plain, batch = PaddedEngine(build(), Limits()), build(), requests(5)
    while running := [request for request in batch if not request.done]:
        engine.step(running)
    for request in batch:
        tokens = request.prompt + request.output
        afresh = [plain(torch.tensor([tokens[:end]])).logits[0, -1].argmax() for end in range(-6, 0)]
        assert request.output == afresh


def test_a_padded_batch_reads_its_prefix_and_earlier_turns_once_and_shares_passes(tokenizer):
    network, passes = tiny_network(tokenizer, "lfm2", **OTHERS["lfm2"]), []
    network.register_forward_hook(lambda _, __, output: passes.append(len(output.logits)))
    model = LocalModel("model", network, ChatTemplate(tokenizer))
    replies = [reply for _, reply in converse(model, [f"What is {number}? " * 30 for number in range(8)])]
    assert model.engine.tokens_computed < 0.5 * sum(reply.prompt_tokens for reply in replies)
    assert max(passes) == 8


def test_the_prefix_and_earlier_turns_are_computed_once_and_calls_share_passes(tokenizer, monkeypatch):
    monkeypatch.setattr(lookup, "guess", lambda _: [])
    network, passes = tiny_network(tokenizer), []
    network.register_forward_hook(lambda *_: passes.append(1))
    model = LocalModel("model", network, ChatTemplate(tokenizer))
    replies = [reply for _, reply in converse(model, [f"What is {number}?" for number in range(8)])]
    prefix = len(model.template.prompt_ids(SHARED))
    distinct = prefix + sum(reply.prompt_tokens + reply.completion_tokens - prefix for reply in replies[1::2])
    # A random model's reply may be split into other tokens when it is read back.
    assert model.engine.tokens_computed <= distinct + sum(reply.completion_tokens for reply in replies[::2])
    assert len(passes) < sum(reply.completion_tokens for reply in replies) / 4


def test_many_prefixes_that_take_turns_are_each_computed_once(tokenizer):
    model = LocalModel("model", tiny_network(tokenizer), ChatTemplate(tokenizer))

    async def tokens_for_one_of_each():
        before = model.engine.tokens_computed
        for kind in range(20):
            opening = Message(role="system", content=f"Kind {kind}. " * 50)
            await model.generate([opening, Message(role="user", content="Why?")], Sampling(1), CacheHandle(1))
        return model.engine.tokens_computed - before

    async def twice():
        return await tokens_for_one_of_each(), await tokens_for_one_of_each()

    first, second = asyncio.run(twice())
    assert second < first / 10


@pytest.mark.parametrize("temperature", [0, 1])
def test_guesses_save_passes_and_change_no_token_however_wrong(tokenizer, monkeypatch, temperature):
    def run(guess):
        monkeypatch.setattr(lookup, "guess", guess)
        network, passes = tiny_network(tokenizer), []
        network.register_forward_hook(lambda *_: passes.append(1))
        model = LocalModel("model", network, ChatTemplate(tokenizer))
        return converse(model, QUESTIONS[:2], temperature=temperature), len(passes)

    monkeypatch.setattr(lookup, "remember", lambda *_: "")
    plain, plain_passes = run(lambda _: [])
    template = ChatTemplate(tokenizer)
    texts = [lookup.as_text([*template.prompt_ids(messages), *reply.token_ids]) for messages, reply in plain]

    def right(context, count):
        return list(map(ord, next(text for text in texts if text.startswith(context))[len(context) :][:count]))

    for guess in (lambda context: [*right(context, 1), 7, 7], lambda context: [*right(context, 9), 7]):
        guessed, passes = run(guess)
        assert guessed == plain
        assert passes < 0.7 * plain_passes


@pytest.mark.parametrize(
    ("context", "expected"), [("abcXbcYabc", "XbcYabc"), ("abXabYb", "Yb"), ("abcd", ""), ("a", "")]
)
def test_a_guess_is_what_last_followed_the_same_ending(context, expected):
    assert lookup.as_text(lookup.guess(context)) == expected


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 0.04), (torch.float32, 1e-5)])
def test_prepacked_weights_give_the_same_logits(tokenizer, dtype, tolerance):
    if not prepacking.supports(dtype):
        pytest.skip(f"oneDNN does not pack {dtype} on this CPU")
    network, ids = tiny_network(tokenizer, "qwen2", initializer_range=0.1).to(dtype), torch.arange(40)[None]
    with torch.inference_mode():
        network.model.layers[0].self_attn.v_proj.bias += 1
        expected = network(ids).logits
        prepacking.prepack(network)
        assert not any(isinstance(module, torch.nn.Linear) for module in network.modules())
        torch.testing.assert_close(network(ids).logits, expected, atol=tolerance, rtol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP's workers")
def test_the_thread_that_loaded_a_model_keeps_no_workers(tokenizer, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    network, template = tiny_network(tokenizer), ChatTemplate(tokenizer)
    torch.ones(2**20).sum()
    before = {thread.id for thread in psutil.Process().threads()}
    LocalModel("model", network, template)
    assert before - {thread.id for thread in psutil.Process().threads()}


def test_a_sample_depends_on_its_seed_and_not_on_its_batch(tokenizer):
    model = LocalModel("model", tiny_network(tokenizer), ChatTemplate(tokenizer))
    alone = converse(model, QUESTIONS[:1], temperature=1, seed=1)
    assert converse(model, QUESTIONS[:2], temperature=1, seed=1)[:2] == alone
    assert converse(model, QUESTIONS[:1], temperature=1, seed=2) != alone


@pytest.mark.parametrize("room", [-1, 0, 3])
def test_a_full_context_is_never_cut_in_silence(tokenizer, room):
    template = ChatTemplate(tokenizer)
    length = len(template.prompt_ids([*SHARED, Message(role="user", content="Hello")]))
    with pytest.raises(ContextFull):
        converse(LocalModel("model", tiny_network(tokenizer), template, context_tokens=length + room), ["Hello"])


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(InputError, match="Cannot load the model"):
        open_model(ModelConfig(model=str(tmp_path)))


@pytest.mark.parametrize(("feature", "dtype"), [("avx2", torch.float32), ("avx512_bf16", torch.bfloat16)])
def test_a_cpu_gets_bf16_only_where_it_is_fast(monkeypatch, feature, dtype):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {feature: True})
    assert hardware.choose(ModelConfig(device="cpu")) == ("cpu", dtype)


@pytest.mark.parametrize("window", [None, 32], ids=["packed", "padded"])
def test_a_request_that_fails_takes_no_other_with_it(tokenizer, window):
    network, [mark] = tiny_network(tokenizer, "mistral", sliding_window=window), tokenizer.encode("@")

    def fail_on_the_mark(_, inputs):
        if mark in inputs[0]:
            raise RuntimeError("marked")

    network.get_input_embeddings().register_forward_pre_hook(fail_on_the_mark)
    model = LocalModel("model", network, ChatTemplate(tokenizer))

    async def together(*texts):
        calls = (model.generate([Message(role="user", content=text)], Sampling(4), CacheHandle()) for text in texts)
        return await asyncio.gather(*calls, return_exceptions=True)

    first, failed, last = asyncio.run(together("Why?", "@", "When?"))
    assert "marked" in str(failed)
    assert [first, last] == asyncio.run(together("Why?", "When?"))


@pytest.mark.parametrize(("size", "beside"), [(1e-4, True), (1e-1, False)])
def test_an_update_is_not_rounded_away_in_bf16(tokenizer, size, beside):
    network = tiny_network(tokenizer).bfloat16()
    tuned = get_peft_model(network, LoraConfig(r=2, lora_alpha=4, target_modules=["up_proj"]))
    layer = network.model.layers[0].mlp.up_proj
    with torch.no_grad():
        layer.weight.fill_(0.5)
        layer.lora_B["default"].weight.normal_(std=size)
        rows = torch.eye(32)[::2] - torch.eye(32)[1::2]  # the base weights cancel, and leave the update
        expected = rows @ layer.get_delta_weight("default").T
        folded = merged(tuned).model.layers[0].mlp.up_proj
        assert (folded(rows.bfloat16()) - expected).norm() < 0.05 * expected.norm()
    assert (type(folded) is not torch.nn.Linear) == beside


def test_a_reply_is_guessed_from_the_last_one_to_another_prompt():
    recent = lookup.remember("", [5, 6, 1, 2, 3], [7, 8, 9])
    assert lookup.guess(recent + lookup.as_text([4, 1, 2, 3]))[:3] == [7, 8, 9]

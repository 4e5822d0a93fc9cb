"""Packed and branched rows have the loss and the gradients of the separate rows."""

import copy
from dataclasses import replace
from importlib.resources import files
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import get_peft_model
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from trl.trainer.utils import add_fused_lm_head

from reactune.benchmarks.desk.env import DeskConfig, DeskEnv
from reactune.config.schema import AgentConfig, TrainConfig
from reactune.core.records import Episode, Step
from reactune.models.template import ChatTemplate
from reactune.rollout.agent import Agent
from reactune.stages.train import attention, layers, loss, tiled_attention
from reactune.stages.train.anatomy import PACKED_FAMILIES, can_pack
from reactune.stages.train.network import adapter_for
from reactune.stages.train.packing import pack
from reactune.student.rows import IGNORED, Row, branched, episode_rows
from tests.support import GRANITE_4, tiny_network

WINDOWED = {"sliding_window": 30, "layer_types": ["sliding_attention", "full_attention"]}
ALL_EXPERTS = {"num_experts_per_tok": 4}  # or rounding would choose among them
SHAPES = {
    "granitemoehybrid": GRANITE_4,
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "gpt_oss": {"num_local_experts": 4, "sliding_window": 30, "max_position_embeddings": 131_072},
    "gemma3_text": WINDOWED,
    "olmo3": WINDOWED,
    "qwen2": WINDOWED | {"use_sliding_window": True},
    "smollm3": WINDOWED | {"use_sliding_window": True},
    "mistral": {"sliding_window": 300},
    "mixtral": {"sliding_window": 300},
    "phi3": {"sliding_window": 300},
}


def row_of(tokens):
    """Each comes with whether it is trained. The first never is, and the last always."""
    ids = [token for token, _ in tokens]
    labels = [IGNORED, *(token if trained else IGNORED for token, trained in tokens[1:-1]), ids[-1]]
    return Row(ids, labels, [False] * (len(labels) - labels.count(IGNORED)))


def with_contexts(rows):
    return [row.input_ids[: end + 1] for row in rows for end, label in enumerate(row.labels) if label != IGNORED]


ROW = st.lists(st.tuples(st.integers(1, 2), st.sampled_from([False, False, True])), min_size=2, max_size=8).map(row_of)


@given(st.lists(st.lists(ROW, min_size=1, max_size=4), min_size=1, max_size=4), *[st.integers(1, 40)] * 3)
def test_each_target_follows_exactly_its_own_rows_tokens(conversations, max_branched, enough, room):
    trees = [tree for rows in conversations for tree in branched(rows, max_branched)]
    passes, found = pack(trees, enough, room), []
    for one in passes:
        numbered, start = [] if one is passes[0] else [passes[0].ids], 0
        for block in one.blocks:
            before = [token for number, count in block.earlier for token in numbered[number][:count]]
            numbered.append(one.ids[start : start + block.length])
            for place in range(block.length):
                assert one.positions[start + place] == len(before) + place
                if (target := one.targets[start + place]) != IGNORED:
                    found.append([*before, *numbered[-1][: place + 1], target])
            start += block.length
    assert sorted(found) == sorted(with_contexts(row for rows in conversations for row in rows))
    assert [one[-1] for one in found] == [label for tree in trees for label in tree.labels if label != IGNORED]
    assert all(len(tree.labels) <= max_branched for tree in trees if tree.branches)


def tuned_network(tokenizer, architecture, dtype=torch.float32, **changes):
    shape = SHAPES.get(architecture, {}) | changes
    network = tiny_network(tokenizer, architecture, **shape, initializer_range=0.15).to(dtype)
    assert can_pack(network.config)
    adapter = adapter_for(network, TrainConfig(lora_rank=8, lora_alpha=3), None)
    return get_peft_model(network, replace(adapter, init_lora_weights=False))


def outcome(tuned, compute):
    tuned.zero_grad()
    with torch.autocast("cpu", enabled=tuned.dtype == torch.bfloat16):
        error = compute()
    error.backward()
    return error.item(), torch.cat([one.grad.flatten() for one in tuned.parameters() if one.requires_grad])


def assert_as_separate(tuned, separate, trees, enough):
    """The reference is transformers' own attention, and PEFT's own layers, on one row at a time."""

    def one_by_one():
        total = 0
        for row in separate:
            targets = torch.tensor(row.labels[1:])
            places = (targets != IGNORED).nonzero().flatten()
            logits = tuned(torch.tensor([row.input_ids]), logits_to_keep=places).logits[0]
            total += cross_entropy(logits.float(), targets[places], reduction="none") @ weight(targets[places])
        return total

    def weight(targets):
        return 1 + targets % 3 / 2

    expected_loss, expected = outcome(tuned, one_by_one)
    tuned.set_attn_implementation(attention.NAME)
    layers.add_updates_in_place(tuned)
    layers.fuse_norms(tuned)
    if torch.backends.mkldnn.is_available():
        layers.multiply_by_onednn(tuned)
    labels = torch.tensor([label for tree in trees for label in tree.labels if label != IGNORED])
    inputs = {"passes": pack(trees, enough, 10**6), "weights": weight(labels)}
    found_loss, found = outcome(tuned, lambda: loss.packed_loss(tuned, tuned, inputs))
    tolerance = 1e-4 if tuned.dtype == torch.float32 else 0.05
    assert found_loss == pytest.approx(expected_loss, rel=tolerance)
    assert (found - expected).norm() < tolerance * expected.norm()
    return inputs["passes"]


def conversations(shared, lengths):
    """Each has a long row, and two that part from it: one inside the opening, and one near its end."""
    opening = torch.randint(9, 999, (shared,)).tolist()
    for number, length in enumerate(lengths, 9):
        own = [(token, place % 50 == 1) for place, token in enumerate(torch.randint(9, 999, (length,)).tolist())]
        last = [(token, False) for token in (*opening, number)] + own
        fork = [(5, False), (6, True), (7, True)]
        yield [row_of([*((token, False) for token, _ in last[:cut]), *fork]) for cut in (3, -2)] + [row_of(last)]


@pytest.mark.parametrize(
    ("architecture", "dtype", "shared", "lengths", "passes"),
    [
        *(
            pytest.param(name, torch.float32, 200, (402, 7, 302, 352), 4, marks=pytest.mark.slow)
            for name in sorted(PACKED_FAMILIES)
        ),
        ("llama", torch.float32, 200, (300, 7, 120), 1),
        ("llama", torch.float32, 0, (402, 302), 3),
        ("llama", torch.bfloat16, 200, (402, 7, 302), 3),
    ],
)
def test_the_loss_and_gradients_are_those_of_the_separate_rows(tokenizer, architecture, dtype, shared, lengths, passes):
    tuned = tuned_network(tokenizer, architecture, dtype, vocab_size=1000)
    talks = list(conversations(shared, lengths))
    trees = [tree for rows in talks for tree in branched(rows, 10**6)]
    made = assert_as_separate(tuned, [row for rows in talks for row in rows], trees, 640)
    assert (len(trees), len(made)) == (len(talks), passes)
    assert sum(len(one.ids) for one in made) < shared + sum(lengths) + 10 * len(talks)


@pytest.mark.parametrize(
    ("architecture", "device"),
    [("granitemoehybrid", "cpu"), ("qwen3", "cuda"), *(("gpt_oss", device) for device in ("cpu", "cuda", "mps"))],
)
def test_so_they_are_on_long_rows_with_checkpointing_and_tiled_logits(tokenizer, monkeypatch, architecture, device):
    """Each device's way to attend is taken, on the CPU's kernels."""
    monkeypatch.setattr(attention, "_device", lambda _: device)
    for name in "_LONG", "_LONG_ON_CUDA":
        monkeypatch.setattr(attention, name, 100)
    monkeypatch.setattr(loss, "MOST_LOGITS", 0)
    tuned = tuned_network(tokenizer, architecture, vocab_size=1000).train()
    add_fused_lm_head(tuned.get_base_model())  # as SFTTrainer does
    tuned.activation_checkpointing_enable()
    talks = list(conversations(200, (402, 7, 102)))
    trees = [tree for rows in talks for tree in branched(rows, 10**6)]
    assert len(assert_as_separate(tuned, [row for rows in talks for row in rows], trees, 200)) == 3


@pytest.mark.parametrize("architecture", ["granitemoehybrid", "gpt_oss"])
def test_so_they_are_on_long_rows_in_bf16(tokenizer, monkeypatch, architecture):
    """gpt-oss has sinks, and layers with a window, which are not tiled."""
    monkeypatch.setattr(attention, "_LONGEST_UNFUSED", 100)
    monkeypatch.setattr(tiled_attention, "attend", tiled := Mock(wraps=tiled_attention.attend))
    tuned = tuned_network(tokenizer, architecture, torch.bfloat16, vocab_size=1000, **ALL_EXPERTS)
    talks = list(conversations(200, (402, 7, 102)))
    trees = [tree for rows in talks for tree in branched(rows, 10**6)]
    assert_as_separate(tuned, [row for rows in talks for row in rows], trees, 200)
    assert tiled.called


@given(st.lists(st.integers(1, 300), min_size=1, max_size=3), st.integers(1, 2), st.sampled_from([1, 3, 8]))
def test_tiled_attention_is_causal_attention(parts, key_heads, group):
    length, count = parts[-1], sum(parts)
    query = torch.randn(1, key_heads * group, length, 8, requires_grad=True)
    pairs = torch.randn(2, key_heads, count, 8, requires_grad=True)
    causal = torch.ones(length, count).tril(count - length).bool()
    expected = scaled_dot_product_attention(query, pairs[:1], pairs[1:], causal, scale=0.3, enable_gqa=True)
    found = tiled_attention.attend(query, list(pairs.split(parts, 2)), 0.3)
    gradient = torch.randn_like(query)
    outcomes = [(one, *torch.autograd.grad(one, (query, pairs), gradient)) for one in (found, expected)]
    torch.testing.assert_close(*outcomes, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("architecture", "fused"), [("qwen3", 9), ("gemma", 0)])
def test_only_plain_norms_are_fused(tokenizer, architecture, fused):
    network = tiny_network(tokenizer, architecture, vocab_size=1000)
    layers.fuse_norms(network)
    assert sum("forward" in vars(one) for one in network.modules()) == fused


@pytest.mark.parametrize("form", ["react", "native"])
def test_thirty_turns_on_qwen3s_template_are_one_row(tokenizer, form):
    styled = copy.deepcopy(tokenizer)
    styled.add_tokens(["<think>", "</think>"])
    styled.chat_template = files("trl").joinpath("chat_templates/qwen3.jinja").read_text("utf-8")
    agent = Agent.build(DeskEnv(DeskConfig(train_tasks=1), seed=0), AgentConfig(format=form), "bare")
    found = "; ".join(f"Hotel {number} has rooms from {90 + number} euros" for number in range(10))
    steps = [Step(tool="hotels", input=f"City {number}", observation=found) for number in range(29)]
    episode = Episode(task_id="1", source="teacher", question="q", steps=[*steps, Step(tool="finish", input="None")])
    separate, [tree] = (episode_rows(episode, agent, ChatTemplate(styled), max_branched=n).rows for n in (0, 10**6))
    whole = len(separate[-1].labels)
    assert len(separate) == 30 and sum(len(row.labels) for row in separate) > 14 * whole
    assert len(tree.labels) < 1.3 * whole
    assert_as_separate(tuned_network(styled, "qwen3"), separate[:6], branched(separate[:6], 10**6), 640)

from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig, get_peft_model

from reactune.models.torch_engine.engine import PACKED_ARCHITECTURES
from reactune.stages.train import loss, packing
from reactune.stages.train.lora import add_updates_in_place
from reactune.student.rows import IGNORED
from tests.support import GRANITE_4, tiny_network

TOKEN = st.tuples(st.integers(1, 2), st.booleans())


def padded(rows):
    """Each row is a list of tokens, each with whether it is trained."""
    rows = [row + [(0, False)] * (max(map(len, rows)) - len(row)) for row in rows]
    labels = [[token if trained else IGNORED for token, trained in row] for row in rows]
    return [[token for token, _ in row] for row in rows], labels


@given(st.lists(st.lists(TOKEN, min_size=1, max_size=6), min_size=1, max_size=4), st.integers(1, 12))
def test_each_target_follows_exactly_its_own_rows_tokens(rows, tokens_per_pass):
    with patch.object(packing, "_TOKENS_PER_PASS", tokens_per_pass):
        passes, found = packing.pack(*padded(rows)), {}
    for one in passes:
        spans, contexts, opening = [], [], [] if one is passes[0] else passes[0].ids
        for block in one.blocks:
            spans.append(range(len(contexts), len(contexts) + block.length))
            before = opening + [one.ids[place] for number in block.earlier for place in spans[number]]
            contexts += [before + one.ids[spans[-1].start : place + 1] for place in spans[-1]]
        assert one.positions == [len(context) - 1 for context in contexts]
        for rank, place, target in zip(one.ranks, one.scored, one.targets, strict=True):
            found[rank] = [*contexts[place], target]
    assert [found[rank] for rank in range(len(found))] == [
        [token for token, _ in row[: end + 1]] for row in rows for end in range(1, len(row)) if row[end][1]
    ]


@pytest.mark.parametrize(
    ("architecture", "dtype", "shared", "lengths", "passes"),
    [
        *(
            pytest.param(name, torch.float32, 200, (402, 7, 302, 352), 4, marks=pytest.mark.slow)
            for name in sorted(PACKED_ARCHITECTURES)
        ),
        ("llama", torch.float32, 200, (300, 7, 120), 1),
        ("llama", torch.float32, 0, (402, 302), 3),
        ("llama", torch.bfloat16, 200, (402, 7, 302), 3),
    ],
)
def test_the_loss_and_gradients_are_those_of_the_padded_batch(tokenizer, architecture, dtype, shared, lengths, passes):
    shape = GRANITE_4 if architecture == "granitemoehybrid" else {"sliding_window": None}
    network = tiny_network(tokenizer, architecture, **shape, initializer_range=0.15).to(dtype)
    tuned = get_peft_model(network, LoraConfig(target_modules="all-linear", lora_alpha=3, init_lora_weights=False))
    opening = torch.randint(9, 999, (shared,)).tolist()
    rows = [[*opening, n, *torch.randint(9, 999, (length,)).tolist()] for n, length in enumerate(lengths, 9)]
    ids, labels = padded([[(token, place % 50 == 1) for place, token in enumerate(row)] for row in rows])
    inputs = {"input_ids": torch.tensor(ids), "labels": torch.tensor(labels)}
    inputs["weights"] = torch.rand(int((inputs["labels"] != IGNORED).sum()))

    def outcome(compute):
        tuned.zero_grad()
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            error = compute()
        error.backward()
        return error.item(), torch.cat([one.grad.flatten() for one in tuned.parameters() if one.requires_grad])

    expected_loss, expected = outcome(lambda: loss.padded_loss(tuned, inputs))
    network.set_attn_implementation(packing.ATTENTION)
    add_updates_in_place(tuned)
    found_loss, found = outcome(lambda: loss.packed_loss(tuned, tuned, inputs))
    tolerance = 1e-4 if dtype == torch.float32 else 0.05
    assert found_loss == pytest.approx(expected_loss, rel=tolerance)
    assert (found - expected).norm() < tolerance * expected.norm()
    made = packing.pack(ids, labels)
    assert len(made) == passes
    assert sum(len(one.ids) for one in made) < sum(map(len, rows)) - (len(rows) - 1) * shared

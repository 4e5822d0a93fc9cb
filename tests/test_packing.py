import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import GRANITE_4, tiny_network

from reactune.models.engine import PACKED_ARCHITECTURES
from reactune.rollout.rows import IGNORED
from reactune.stages.train import loss, packing

TOKEN = st.tuples(st.integers(1, 2), st.booleans())


def padded(rows):
    """Each row is a list of tokens, each with whether it is trained."""
    rows = [row + [(0, False)] * (max(map(len, rows)) - len(row)) for row in rows]
    labels = [[token if trained else IGNORED for token, trained in row] for row in rows]
    return [[token for token, _ in row] for row in rows], labels


@given(st.lists(st.lists(TOKEN, min_size=1, max_size=6), min_size=1, max_size=4))
def test_each_target_follows_exactly_its_own_rows_tokens(rows):
    packed, spans, contexts = packing.pack(*padded(rows)), [], []
    for block in packed.blocks:
        spans.append(range(len(contexts), len(contexts) + block.length))
        before = [packed.ids[place] for number in block.earlier for place in spans[number]]
        contexts += [before + packed.ids[spans[-1].start : place + 1] for place in spans[-1]]
    assert packed.positions == [len(context) - 1 for context in contexts]
    assert [[*contexts[place], target] for place, target in zip(packed.scored, packed.targets, strict=True)] == [
        [token for token, _ in row[: end + 1]] for row in rows for end in range(1, len(row)) if row[end][1]
    ]


@pytest.mark.parametrize(
    ("architecture", "dtype", "tolerance"),
    [*((name, torch.float32, 1e-4) for name in sorted(PACKED_ARCHITECTURES)), ("llama", torch.bfloat16, 0.05)],
)
def test_the_gradients_are_those_of_the_padded_batch(tokenizer, architecture, dtype, tolerance):
    shape = GRANITE_4 if architecture == "granitemoehybrid" else {"sliding_window": None}
    network = tiny_network(tokenizer, architecture, **shape, initializer_range=0.15).to(dtype)
    opening, own = torch.randint(9, 999, (200,)).tolist(), torch.randint(9, 999, (3, 300)).tolist()
    rows = [opening + tokens[:length] for tokens, length in zip(own, (300, 7, 120), strict=True)]
    ids, labels = padded([[(token, place % 50 == 1) for place, token in enumerate(row)] for row in rows])

    def gradients(forward):
        logits, targets = forward(network, {"input_ids": torch.tensor(ids), "labels": torch.tensor(labels)})
        error = torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten())
        return torch.cat([one.flatten() for one in torch.autograd.grad(error, [*network.model.layers.parameters()])])

    expected = gradients(loss._padded).float()
    network.set_attn_implementation(packing.ATTENTION)
    assert (gradients(loss._packed) - expected).norm() < tolerance * expected.norm()
    assert len(packing.pack(ids, labels).ids) < sum(map(len, rows)) - 2 * len(opening)

"""Rows that open alike share a batch."""

import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.stages.train import loss, preflight
from reactune.stages.train.batching import OpeningSampler, shared_tokens
from reactune.student.rows import Row
from tests.support import give_three_long_prompts


def order(keys, size, steps_done=0, seed=0):
    return list(OpeningSampler(keys, size, seed, lambda: steps_done))


@given(st.lists(st.sampled_from([None, 1, 2, 3]), min_size=1, max_size=40), st.integers(1, 6))
def test_each_row_comes_once_and_as_many_batches_as_can_be_are_of_one_opening(keys, size):
    rows = order(keys, size)
    assert sorted(rows) == list(range(len(keys)))
    batches = [[keys[row] for row in rows[start : start + size]] for start in range(0, len(rows), size)]
    alike = Counter(batch[0] for batch in batches if batch == batch[:1] * size)
    assert all(alike[key] == keys.count(key) // size for key in (1, 2, 3))


@pytest.mark.parametrize("keys", [[1, 2] * 21, list(range(42))])
def test_each_epoch_and_seed_has_its_own_batches_wherever_training_resumes(keys):
    def batches(rows):
        return {frozenset(rows[start : start + 4]) for start in range(0, 42, 4)}

    first = order(keys, 4)
    assert order(keys, 4, steps_done=10) == first
    assert batches(order(keys, 4, steps_done=11)) != batches(first) != batches(order(keys, 4, seed=1))


@pytest.mark.parametrize(
    ("length", "groups", "expected"), [(1000, [8, 8], 1000), (1000, [4, 2, 2], 505), (1000, [], 10), (99, [8, 8], 10)]
)
def test_only_whole_batches_with_a_long_opening_share_more_than_all_rows_do(length, groups, expected):
    sample = [Row([0] * 10 + [token] * length, opening=length) for token in (1, 2)]
    assert shared_tokens(sample, groups, 4) == expected


@pytest.mark.slow
def test_each_prompt_is_computed_once_for_its_batch_as_the_estimate_expects(guided_run, monkeypatch):
    give_three_long_prompts(guided_run)
    openings, forecasts, pack = [], [], loss.pack

    def packed(rows, **limits):
        passes = pack(rows, **limits)
        openings.append(passes[0].blocks[0].length)
        return passes

    monkeypatch.setattr(loss, "pack", packed)
    monkeypatch.setattr(preflight, "whole_run", lambda students, *_: forecasts.extend(students) or "")
    settings = {"train.batch_size": 4, "compare.arms": ["student-tuned"]}
    reactune.run(guided_run, settings=settings, quiet=True)
    assert json.loads((guided_run / "adapter/reactune.json").read_text())["training"]["rows"] == 12
    assert min(openings[-3:]) > 300
    assert forecasts[0].shared == pytest.approx(sum(openings[-3:]) / 3, abs=10)

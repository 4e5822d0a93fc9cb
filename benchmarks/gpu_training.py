"""`python -m benchmarks.gpu_training`: training against a stock SFTTrainer, on a random Qwen3-8B. Name ratios to
measure only those.

Each side trains for two epochs, and the second is timed. See docs/results.md.
"""

import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks import shapes, training
from benchmarks.ratios import RUNS, report
from benchmarks.workloads import Conversations
from reactune.models import hardware


def _seconds(train, work, *options):
    with shapes.random_weights(hardware.choose(work.config.student)[0]):
        figures = train(work, *options)
    numbers = f"{figures['tokens']:,} tokens in {figures['last_epoch']:.2f} s, mean loss {figures['mean_loss']:.3f}"
    print(f"{train.__name__}{options or ''}: {numbers}", flush=True)
    return figures["last_epoch"]


def _ratios(work, baselines):
    """Each is a micro-batch, and whether to checkpoint. After the first run, only the fastest that fitted is kept."""
    for _ in range(RUNS):
        stock = {}
        for options in baselines:
            with suppress(torch.OutOfMemoryError):
                stock[options] = _seconds(training.stock, work, *options)
            hardware.release_memory()
        baselines = [min(stock, key=stock.get)]
        yield min(stock.values()) / _seconds(training.ours, work)


def shared_prompt(home, shape, tiny):
    """The conversations of `long_vs_sft_trainer`: four questions, after one long system prompt."""
    count = 4 if tiny else 16
    work = shapes.work_on(home, shape, shapes.PLAIN_CHAT, Conversations, count, {"epochs": 2, "batch_size": 4})
    return _ratios(work, [(1, False), (2, False), (4, False)])


def history_kept(home, shape, tiny):
    """20,000 tokens under a template that leaves its history alone, so that both sides have the same rows."""
    work = shapes.tool_heavy(home, shape, chat=shapes.PLAIN_CHAT, words=300 if tiny else 20_000)
    return _ratios(work, [(1, True)])


def history_rewritten(home, shape, tiny):
    """Ten turns under Qwen3's template. For the same loss, the baseline needs a row for each."""
    return _ratios(shapes.tool_heavy(home, shape, turns=10, words=300 if tiny else 6000), [(1, False)])


if __name__ == "__main__":
    tiny = "--tiny" in sys.argv
    with TemporaryDirectory(prefix="reactune-") as folder:
        for ratio in shared_prompt, history_kept, history_rewritten:
            if ratio.__name__ in sys.argv or len(sys.argv) == 1 + tiny:
                report(ratio.__name__, ratio(Path(folder), shapes.TINY_QWEN3 if tiny else shapes.QWEN3_8B, tiny))

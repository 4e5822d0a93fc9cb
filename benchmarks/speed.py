"""`make bench`: each ratio three times, one side after the other. Name ratios to measure only those.

See docs/results.md.
"""

import shutil
import sys
from dataclasses import replace
from functools import partial

from benchmarks import latency
from benchmarks.processes import measure
from benchmarks.ratios import RUNS, report
from benchmarks.rollouts import vs_generate
from benchmarks.workloads import GRANITE, HOTPOTQA, LONG


def vs_llama_server(work):
    for _ in range(RUNS if shutil.which("llama-server") else 0):
        ours = measure("rollouts.ours", work.but(device="cpu"))
        yield ours["per_second"] / measure("rollouts.bare_llama_server", work)["per_second"]


def vs_sft_trainer(work, micro_batches):
    """After the first run, the baseline keeps to its fastest micro-batch."""
    for _ in range(RUNS):
        stock = {size: measure("training.stock", work, micro_batch=size)["per_second"] for size in micro_batches}
        micro_batches = [max(stock, key=stock.get)]
        yield measure("training.ours", work)["per_second"] / max(stock.values())


def cpu_time_vs_sft_trainer(work):
    """In processor seconds, which with OMP_NUM_THREADS=1 still mean something on a busy machine."""
    for _ in range(RUNS):
        stock = measure("training.stock", work, micro_batch=1)
        yield stock["cpu_seconds"] / measure("training.ours", work)["cpu_seconds"]


def tiled_vs_fused_attention():
    for _ in range(RUNS):
        seconds = measure("training.attention", 4096)
        yield seconds["fused"] / seconds["tiled"]


def collect_vs_ideal():
    for _ in range(RUNS):
        figures = measure("collecting.ours", 20)
        yield figures["per_second"] / figures["ideal"]


def record_added_ms(stream):
    for _ in range(RUNS):
        yield measure("recording.added", stream)["added_ms"]


def step_vs_llama_server():
    for _ in range(RUNS if shutil.which("llama-server") else 0):
        latency.prepare()
        yield measure("latency.bare_llama_server")["seconds"] / measure("latency.step")["seconds"]


def hand_over_vs_step():
    for _ in range(RUNS):
        latency.prepare()
        yield measure("latency.hand_over")["seconds"] / measure("latency.step")["seconds"]


RATIOS = {
    "rollouts_vs_generate": partial(vs_generate, HOTPOTQA),
    "granite_vs_generate": partial(vs_generate, GRANITE),
    "long_vs_generate": partial(vs_generate, LONG),
    "rollouts_vs_llama_server": partial(vs_llama_server, HOTPOTQA),
    "train_vs_sft_trainer": partial(vs_sft_trainer, HOTPOTQA, [1, 4]),
    "fp32_vs_sft_trainer": partial(cpu_time_vs_sft_trainer, replace(HOTPOTQA, trained=16).but(dtype="float32")),
    "long_vs_sft_trainer": partial(vs_sft_trainer, LONG, [1]),  # a padded batch of four would take some 15 GB
    "tiled_vs_fused_attention": tiled_vs_fused_attention,
    "collect_vs_ideal": collect_vs_ideal,
    "step_vs_llama_server": step_vs_llama_server,
    "hand_over_vs_step": hand_over_vs_step,
    "record_added_ms": partial(record_added_ms, stream=False),
    "record_stream_added_ms": partial(record_added_ms, stream=True),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or RATIOS:
        report(name, RATIOS[name]())

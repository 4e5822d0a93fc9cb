"""`make bench`: each pair, one side after the other. Name ratios to measure only those. See docs/performance.md."""

import json
import shutil
import sys
from operator import eq

from benchmarks.processes import measure

EPISODES = 48
FP32_EPISODES = 20
TRAINING_EPISODES = 48


def rollouts_vs_generate():
    sides = "rollouts.ours", "rollouts.usual_loop"
    ours, usual = in_fp32 = [measure(side, EPISODES) for side in sides]
    if usual["dtype"] != "torch.float32":
        in_fp32 = [measure(side, FP32_EPISODES, dtype="float32") for side in sides]
    same = list(map(eq, *(side["written"] for side in in_fp32)))
    print(f"In fp32, {sum(same)} of {len(same)} episodes are the same.")
    return ours["per_second"] / usual["per_second"]


def rollouts_vs_llama_server():
    if not shutil.which("llama-server"):
        print("llama-server is not on PATH.")
        return None
    ours = [measure("rollouts.ours", EPISODES, engine=engine, device="cpu") for engine in ("torch", "llama.cpp")]
    return max(side["per_second"] for side in ours) / measure("rollouts.bare_llama_server", EPISODES)["per_second"]


def train_vs_sft_trainer():
    stock = [measure("training.stock", TRAINING_EPISODES, micro_batch=size) for size in (1, 4)]
    return measure("training.ours", TRAINING_EPISODES)["per_second"] / max(side["per_second"] for side in stock)


def collect_vs_ideal():
    figures = measure("collecting.ours", 20)
    return figures["per_second"] / figures["ideal"]


if __name__ == "__main__":
    every = rollouts_vs_generate, rollouts_vs_llama_server, train_vs_sft_trainer, collect_vs_ideal
    ratios = {one.__name__: one() for one in every if one.__name__ in sys.argv or len(sys.argv) == 1}
    print(json.dumps({name: ratio and round(ratio, 2) for name, ratio in ratios.items()}))

"""Sixteen conversations at once on the torch engine, with a random model of Qwen3-8B's shape. It needs no network.

    python -m benchmarks.cache_budget [--tiny] [--runs N] [--cache-tokens N] [CASE ...]

See docs/engines.md.
"""

import argparse
import asyncio
import random
import time
from contextlib import aclosing
from dataclasses import dataclass

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from benchmarks import shapes
from reactune.core.messages import Message
from reactune.models.base import CacheHandle, Sampling
from reactune.models.template import ChatTemplate
from reactune.models.torch_engine.budget import CacheBudget
from reactune.models.torch_engine.local import LocalModel

CONVERSATIONS = 16


@dataclass(frozen=True)
class Case:
    """In tokens. Each turn reads some that are new, and writes a reply."""

    read: int
    turns: int = 4
    written: int = 32
    opening: int = 2000
    gigabytes: int | None = None
    """What is left of the GPU for the weights and the engine."""
    is_taken_late: bool = False
    """The rest is taken once the engine has set its budget, as by another program."""


CASES = {
    "short": Case(read=100),
    "long": Case(read=4468),
    "long-in-40": Case(read=4468, gigabytes=40),
    "long-cut-to-40": Case(read=4468, gigabytes=40, is_taken_late=True),
}


def byte_template():
    """A token for each byte."""
    pieces, marks = ByteLevelBPETokenizer(), ["<|im_start|>", "<|im_end|>"]
    pieces.train_from_iterator([], 258, special_tokens=marks, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token=marks[1], chat_template=shapes.PLAIN_CHAT)
    return ChatTemplate(tokenizer)


def random_network(shape):
    config = AutoConfig.for_model(**shape)
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def _ballast(case):
    """A tensor that leaves the case's share of the GPU."""
    if not (case.gigabytes and torch.cuda.is_available()):
        return None
    ours = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    return torch.empty(max(0, ours - case.gigabytes * 10**9), dtype=torch.uint8, device="cuda")


async def _converse(model, case, seed, vocabulary):
    system, draw = Message(role="system", content="a" * case.opening), random.Random(seed)
    tokens, handle = model.template.prompt_ids([system, Message(role="user", content="b")]), CacheHandle(1)
    for _ in range(case.turns):
        tokens = tokens + draw.choices(range(258, vocabulary), k=case.read)
        reply = await model.complete(tokens, [system], Sampling(case.written), handle)
        tokens = tokens + list(reply.token_ids)
    return len(tokens)


async def play(network, template, case, run, cache_tokens=None):
    """Each run has other tokens, and an engine of its own."""
    ballast = None if case.is_taken_late else _ballast(case)
    async with aclosing(LocalModel("random", network, template, lent=True, beside=[])) as model:
        limits, held = model.budget.limits, []
        limits.cache_tokens = budget = cache_tokens or limits.cache_tokens
        model.budget = CacheBudget(limits, is_padded=False)
        watching = network.register_forward_hook(lambda *_: held.append(model.budget.tokens_held))
        ballast = _ballast(case) if case.is_taken_late else ballast
        seeds = range(run * CONVERSATIONS, (run + 1) * CONVERSATIONS)
        began = time.perf_counter()
        lengths = await asyncio.gather(*(_converse(model, case, seed, network.config.vocab_size) for seed in seeds))
        watching.remove()
        return (
            f"{time.perf_counter() - began:.2f} s for {sum(lengths):,} tokens of conversations, "
            f"{model.engine.tokens_computed:,} computed, at most {max(held):,} held in a budget of {budget:,}, "
            f"{model.budget.evictions} evictions and {model.budget.times_out_of_memory} times out of memory"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--cache-tokens", type=int, help="the budget, in place of what the memory allows")
    parser.add_argument("--tiny", action="store_true", help="a model that a CPU can manage")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}")
    if not (options.tiny or torch.cuda.is_available()):
        parser.error("torch finds no CUDA device. To try it on a CPU, add --tiny.")
    network, template = (
        random_network(shapes.TINY_QWEN3 | {"vocab_size": 512} if options.tiny else shapes.QWEN3_8B),
        byte_template(),
    )
    asyncio.run(play(network, template, Case(read=20, turns=1, written=4, opening=600), 0))  # loads the kernels
    for name in options.cases:
        for run in range(options.runs):
            print(f"{name}: {asyncio.run(play(network, template, CASES[name], run, options.cache_tokens))}", flush=True)
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()

"""`make gpu-check`: the first thing to run on a GPU. It needs no network, and no file outside the checkout.

`--tiny` runs the same checks on a model that a CPU can manage. Name checks to run only those.
"""

import asyncio
import random
import shutil
import sys
import time
import traceback
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from trl.trainer.utils import add_fused_lm_head

import reactune
from benchmarks import gpu_training, memory, rollouts, shapes
from benchmarks.workloads import DESK, Questions
from reactune.core.events import Observer
from reactune.models import hardware, open_model
from reactune.models.base import CacheHandle, Sampling
from reactune.models.weights import load_for_inference, load_template
from reactune.stages.train import attention
from reactune.stages.train.layers import add_updates_in_place, fuse_norms
from reactune.stages.train.loss import packed_loss
from reactune.stages.train.packing import pack
from reactune.stages.train.sft import fine_tune
from reactune.stages.train.trl_setup import TrainingJob
from reactune.student.rows import episode_rows, write_rows
from reactune.student.setup import student_agent

_STOP_AT = 3
_LARGE_GPU = 70e9


def build_model(work, shape):
    """With its weights on disk, for the checks that load it as a user would."""
    folder = work.config.student.model
    shapes.save(folder, shape, work, shapes.PLAIN_CHAT)
    network = shapes.random_network(folder, hardware.choose(work.config.student)[0], torch.bfloat16)
    network.save_pretrained(folder)
    return f"{network.num_parameters():,} parameters on {network.device}"


def greedy_parity(work):
    work = replace(work, played=6).but(dtype="float32")
    ours, usual = rollouts.ours(work)["written"], rollouts.usual_loop(work, slice(None))["written"]
    same = sum(ours[task] == usual[task] for task in usual)
    assert same == len(usual), f"only {same} of {len(usual)} episodes have the text that `generate` writes"
    return f"{same} episodes have the text that `generate` writes, in fp32"


def probabilities(work):
    """In 16 bits the engine has other kernels, and its text may differ. Its log probabilities must still be close."""
    student, draw = work.but(engine="torch").config.student, random.Random(0)
    network, template = load_for_inference(student.model_copy(update={"dtype": "float32"}), None)
    prompts = [draw.choices(range(len(template.tokenizer)), k=length) for length in (40, 200, 700, 5000)]

    async def replies():
        async with aclosing(open_model(student)) as model:
            sampling = Sampling(8, logprobs=True)
            return await asyncio.gather(*(model.complete(one, [], sampling, CacheHandle()) for one in prompts))

    @torch.no_grad()
    def gap(prompt, reply):
        ids = torch.tensor([*prompt, *reply.token_ids], device=network.device)
        expected = -cross_entropy(network(ids[None, :-1]).logits[0], ids[1:], reduction="none")[len(prompt) - 1 :]
        return float((expected.cpu() - torch.tensor(reply.logprobs)).abs().mean())

    pairs = list(zip(prompts, asyncio.run(replies()), strict=True))
    worst = max(gap(prompt, reply) for prompt, reply in pairs)
    blind = min(gap(prompt[-1:], reply) for prompt, reply in pairs)
    found = f"they are at most {worst:.3f} off those in fp32, where the loss of the context would make {blind:.3f}"
    assert worst < blind / 10, found
    return found


class _Stopper(Observer):
    def advance(self, done, status):
        if done == _STOP_AT:
            raise InterruptedError


class _Notes(Observer):
    text = ""

    def note(self, text):
        self.text += text


def training(work, method, home):
    """The loss falls, and a run that is stopped and resumed ends with nearly the adapter of one that is not."""
    agent, model = student_agent(work.config, work.env, None)
    template, rows = load_template(model.model), home / "rows.arrow"
    write_rows(rows, (row for one in work.guided(8) for row in episode_rows(one, agent, template).rows))
    settings = work.config.train.model_copy(update={"method": method, "epochs": 3, "checkpoint_steps": _STOP_AT - 1})
    whole, resumed = (
        TrainingJob(rows, model, settings, 0, home / f"{method}-{name}", home / f"{method}-{name}" / "adapter")
        for name in ("whole", "resumed")
    )
    losses, notes = [loss for _, loss in fine_tune(whole, Observer())["loss"]], _Notes()
    with suppress(InterruptedError):
        fine_tune(resumed, _Stopper())
    fine_tune(resumed, notes)
    first, second = (
        torch.cat(
            [
                one.flatten().float()
                for name, one in load_file(job.out / "adapter_model.safetensors").items()
                if "lora_B" in name
            ]
        )
        for job in (whole, resumed)
    )
    gap = float((first - second).norm() / first.norm())
    assert sum(losses[-2:]) < sum(losses[:2]), f"the loss did not fall: {losses}"
    assert f"Resuming from step {_STOP_AT - 1}" in notes.text, "it began again"
    assert gap < 0.1, f"the resumed adapter is {gap:.0%} off"  # a GPU's sums have no fixed order
    return f"the loss fell from {losses[0]:.2f} to {losses[-1]:.2f}, and the resumed adapter is {gap:.2%} off"


def pipeline(work, home, tiny):
    """A small model learns the desk from random weights. It is exported, and a LoRA on that practises in every way.

    Such a model only learns by heart. So it is checked on the second run's validation tasks, which the first taught it.
    """
    shapes.save(home / "blank", shapes.TINY_LLAMA if tiny else shapes.SMALL_LLAMA, work, shapes.PLAIN_CHAT)
    shapes.random_network(str(home / "blank"), "cpu", torch.float32).save_pretrained(home / "blank")

    def run(name, student, tasks, **more):
        settings = {
            "env": {"name": shapes.DESK_ENV, "train_tasks": 8 if tiny else tasks, "eval_tasks": 2},
            "agent.max_reply_tokens": 4 if tiny else 80,
            "teacher.model": None,
            "student": {"model": str(student), "engine": "torch"},
            "collect": {"teacher_tasks": 0, "guide": True, "target_successes": None},
            "compare.arms": ["student-tuned"],
        }
        return reactune.run(DESK, out=home / name, settings=settings | more, quiet=True)

    full = {"method": "full", "prompt": "bare", "learning_rate": 2e-3, "epochs": 1 if tiny else 12, "batch_size": 16}
    run("taught", home / "blank", 900, train=full)
    reactune.export(home / "taught", to="merged", out=home / "merged")
    methods = ["rounds", "corrections", "dpo", "grpo"]
    practice = {"methods": methods, "rounds": 1, "attempts": 4 if tiny else 96, "validation_tasks": 2 if tiny else 16}
    lora = {"prompt": "bare", "epochs": 1}
    practised = run("practised", home / "merged", 100, train=lora, practice=practice, grpo={"steps": 2})
    rates = {name: one.validation.rate for name, one in practised.practice.candidates.items()}
    found = "of the tasks that it was taught, " + ", ".join(f"{name} solves {rate:.0%}" for name, rate in rates.items())
    assert tiny or rates["sft"] > 0.1, found
    return found


def on_vllm(work, adapter):
    """`auto` picks it wherever it is installed."""
    if not shutil.which("vllm"):
        return "not tried, as vllm is not on PATH"
    model = open_model(work.but(engine="vllm").config.student, tuned=adapter)
    return f"{rollouts.play(work, model, work.played)['episodes']} episodes with the LoRA adapter"


def branches(work):
    """Two branched conversations in a packed batch, against their separate rows on transformers' own attention."""
    agent, model = student_agent(work.config, work.env, None)
    template, (device, dtype) = load_template(model.model), hardware.choose(model)
    separate, trees = (
        [row for one in work.episodes() for row in episode_rows(one, agent, template, max_branched=most).rows]
        for most in (0, sys.maxsize)
    )
    torch.manual_seed(0)
    network = shapes.random_network(model.model, device, dtype).train()
    add_fused_lm_head(network)
    network.activation_checkpointing_enable()
    tuned = get_peft_model(network, LoraConfig(target_modules="all-linear"))
    trained = [one for one in tuned.parameters() if one.requires_grad]
    for one in trained:
        torch.nn.init.normal_(one, std=0.01)

    def outcome(compute, batches):
        tuned.zero_grad()
        total = 0.0
        for batch in batches:
            with torch.autocast(device, dtype, enabled=dtype != torch.float32):
                error = compute(batch)
            error.backward()
            total += error.item()
        return total, torch.cat([one.grad.flatten() for one in trained])

    def alone(row):
        ids, labels = torch.tensor([[row.input_ids], [row.labels]], device=device)
        return tuned(input_ids=ids, labels=labels, use_cache=False).loss * len(row.in_reply)

    def packed(passes):
        weights = torch.ones(sum(len(row.in_reply) for row in trees), device=device)
        return packed_loss(tuned, tuned, {"passes": passes, "weights": weights})

    expected_loss, expected = outcome(alone, separate)
    tuned.set_attn_implementation(attention.NAME)
    add_updates_in_place(tuned)
    fuse_norms(tuned)
    gaps = []
    for enough in 1, sys.maxsize:  # a pass for each row, and one for all
        loss, found = outcome(packed, [pack(trees, enough, sys.maxsize)])
        gaps.append((abs(loss / expected_loss - 1), float((found - expected).norm() / expected.norm())))
    loss_gap, gap = map(max, zip(*gaps, strict=True))
    assert loss_gap < 0.002 and gap < 0.05, f"the loss is {loss_gap:.2%} off, and the gradient {gap:.1%}"
    return (
        f"in {dtype}, the loss is {loss_gap:.4%} off that of {len(separate)} separate rows, and the gradient {gap:.2%}"
    )


def fits(work):
    """It trains under the settings that are chosen for it, in no more memory than was estimated."""
    found = memory.measured(work)
    assert not torch.cuda.is_available() or found["peak"] <= 1.05 * found["estimate"], memory.in_words(found)
    return memory.in_words(found)


def ratio(runs):
    return f"{next(runs):.2f} times as fast, in one run"


def main(tiny, only):
    if not (tiny or torch.cuda.is_available()):
        sys.exit("torch finds no CUDA device. To try the checks on a CPU, add --tiny.")
    with TemporaryDirectory(prefix="reactune-") as name:
        home, failed = Path(name), []
        settings = {
            "env.name": shapes.DESK_ENV,
            "student.model": str(home / "model"),
            "agent": {"max_steps": 2, "max_reply_tokens": 4 if tiny else 24},
            "train": {"epochs": 1, "learning_rate": 1e-2 if tiny else 2e-4},
        }
        count = 4 if tiny else 48
        work = Questions(DESK, count, count, settings)
        dense, mixture = shapes.QWEN3_8B, shapes.QWEN3_30B_A3B
        if tiny:
            dense, mixture = shapes.TINY_QWEN3, shapes.TINY_QWEN3_MOE
        elif hardware.capacity("cuda") < _LARGE_GPU:
            dense, mixture = (shape | {"num_hidden_layers": 4} for shape in (dense, mixture))
        turns, words = (3, 200) if tiny else (30, 20_000)
        talks = partial(shapes.tool_heavy, home, turns=turns, words=words)
        shallow = dense | {"num_hidden_layers": 2}
        checks = {
            "model": lambda: build_model(work, shapes.TINY_LLAMA if tiny else shapes.LLAMA_1B),
            "greedy parity": lambda: greedy_parity(work),
            "probabilities": lambda: probabilities(work),
            "LoRA": lambda: training(work, "lora", home),
            "QLoRA": lambda: training(work, "qlora", home),
            "vLLM": lambda: on_vllm(work, home / "lora-whole" / "adapter"),
            "pipeline": lambda: pipeline(work, home, tiny),
            "branches": lambda: branches(talks(shallow, turns=min(turns, 8), words=words // 3)),
            "long conversation": lambda: fits(talks(dense)),
            "mixture of experts": lambda: fits(talks(mixture)),
            "mixture of experts in 4 bits": lambda: fits(talks(mixture, method="qlora", words=words // 4)),
            "rollouts_vs_generate": lambda: ratio(rollouts.vs_generate(replace(work))),  # a copy, with no open env
            "long_vs_sft_trainer": lambda: ratio(gpu_training.shared_prompt(home, dense, tiny)),
        }
        for label, check in checks.items():  # one failure should not hide the next, as time on a GPU is dear
            if only and label not in ("model", *only):
                continue
            began = time.monotonic()
            try:
                print(f"ok: {label}: {check()} ({time.monotonic() - began:.0f} s)", flush=True)
            except Exception:
                failed.append(label)
                print(f"FAILED: {label}\n{traceback.format_exc()}", flush=True)
            hardware.release_memory()
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main("--tiny" in sys.argv, [name for name in sys.argv[1:] if name != "--tiny"])

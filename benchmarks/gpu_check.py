"""`make gpu-check`: the first thing to run on a GPU. It needs no network, and no file outside the checkout.

`--tiny` runs the same checks on a model that a CPU can manage.
"""

import shutil
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import load_file
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from benchmarks import rollouts, speed
from benchmarks.workloads import DESK, Conversations, Questions
from reactune.core.events import Observer
from reactune.models import hardware, open_model
from reactune.models.weights import load_template
from reactune.stages.train.sft import fine_tune
from reactune.stages.train.trl_setup import TrainingJob
from reactune.student.rows import episode_rows, write_rows
from reactune.student.setup import student_agent

# The shape of Llama 3.2 1B, less its large vocabulary.
FULL = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_attention_heads": 32}
TINY = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 8}
_CHAT = (
    "{% for turn in messages %}<|start|>{{ turn.role }}\n{{ turn.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_STOP_AT = 3


def build_model(work, shape):
    """Random weights, and a tokenizer that is trained on the desk's exemplars."""
    pieces, marks = ByteLevelBPETokenizer(), ["<|start|>", "<|end|>"]
    text = [turn.content for turn in work.few_shot_agent().prompt.shared]
    pieces.train_from_iterator(text, 2048, min_frequency=1, special_tokens=marks, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token=marks[1], chat_template=_CHAT)
    ends = dict.fromkeys(("eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    config = LlamaConfig(
        **shape, **ends, num_key_value_heads=8, vocab_size=len(tokenizer), max_position_embeddings=8192
    )
    torch.manual_seed(0)
    with torch.device(hardware.choose(work.config.student)[0]):
        network = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for part in (tokenizer, network):
        part.save_pretrained(work.config.student.model)
    return f"{network.num_parameters():,} parameters on {network.device}"


def greedy_parity(work):
    work = replace(work, played=6).but(dtype="float32")
    ours, usual = rollouts.ours(work)["written"], rollouts.usual_loop(work, slice(None))["written"]
    same = sum(ours[task] == usual[task] for task in usual)
    assert same == len(usual), f"only {same} of {len(usual)} episodes have the text that `generate` writes"
    return f"{same} episodes have the text that `generate` writes, in fp32"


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


def on_vllm(work, adapter):
    """`auto` picks it wherever it is installed."""
    if not shutil.which("vllm"):
        return "not tried, as vllm is not on PATH"
    model = open_model(work.but(engine="vllm").config.student, tuned=adapter)
    return f"{rollouts.play(work, model, work.played)['episodes']} episodes with the LoRA adapter"


def ratio(runs):
    return f"{next(runs):.2f} times as fast, in one run"


def main(tiny):
    if not (tiny or torch.cuda.is_available()):
        sys.exit("torch finds no CUDA device. To try the checks on a CPU, add --tiny.")
    with TemporaryDirectory(prefix="reactune-") as name:
        home, failed = Path(name), []
        settings = {
            "env.name": "reactune.benchmarks.desk.env:DeskEnv",  # an entry point would need reactune installed
            "student.model": str(home / "model"),
            "agent": {"max_steps": 2, "max_reply_tokens": 4 if tiny else 24},
            "train": {"epochs": 1, "learning_rate": 1e-2 if tiny else 2e-4},
        }
        count = 4 if tiny else 48
        work, long = (kind(DESK, count, count, settings) for kind in (Questions, Conversations))
        checks = {
            "model": partial(build_model, work, TINY if tiny else FULL),
            "greedy parity": partial(greedy_parity, work),
            "LoRA": partial(training, work, "lora", home),
            "QLoRA": partial(training, work, "qlora", home),
            "vLLM": partial(on_vllm, work, home / "lora-whole" / "adapter"),
            "rollouts_vs_generate": partial(ratio, speed.vs_generate(replace(work))),  # a copy, with no open env
            "long_vs_sft_trainer": partial(ratio, speed.vs_sft_trainer(long, [2])),
        }
        for label, check in checks.items():  # one failure should not hide the next, as time on a GPU is dear
            began = time.monotonic()
            try:
                print(f"ok: {label}: {check()} ({time.monotonic() - began:.0f} s)", flush=True)
            except Exception:
                failed.append(label)
                print(f"FAILED: {label}\n{traceback.format_exc()}", flush=True)
            hardware.release_memory()
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main("--tiny" in sys.argv)

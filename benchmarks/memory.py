"""`python -m benchmarks.memory cpu`, `fake` or `cuda`: the estimate of a training step's memory, against its peak.

See docs/results.md.
"""

import sys
import weakref
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import torch
from peft import get_peft_model
from peft.helpers import disable_input_dtype_casting
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from trl.trainer.utils import add_fused_lm_head

from benchmarks import processes, shapes
from benchmarks.workloads import DESK, ToolHeavy
from reactune.core.events import Observer
from reactune.models import hardware
from reactune.models.weights import load_skeleton, load_template
from reactune.stages.train import attention
from reactune.stages.train.layers import add_updates_in_place
from reactune.stages.train.loss import packed_loss
from reactune.stages.train.memory import footprint
from reactune.stages.train.memory_plan import expected_peak, plan_memory
from reactune.stages.train.network import adapter_for
from reactune.stages.train.packing import pack
from reactune.stages.train.sft import fine_tune
from reactune.stages.train.trl_setup import TrainingJob
from reactune.student.rows import episode_rows, write_rows
from reactune.student.setup import student_agent

# The model, its precision, the conversations' words, and whether to checkpoint.
ON_A_CPU = [
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "float32", 2000, False),
    ("HuggingFaceTB/SmolLM2-135M-Instruct", "bfloat16", 6000, True),
    ("HuggingFaceTB/SmolLM2-360M-Instruct", "bfloat16", 2000, False),
    ("HuggingFaceTB/SmolLM3-3B", "bfloat16", 1000, True),
]
LARGE = {"Qwen3-8B": shapes.QWEN3_8B, "Qwen3-30B-A3B": shapes.QWEN3_30B_A3B, "gpt-oss-20b": shapes.GPT_OSS_20B}


def _rows(work):
    agent, model = student_agent(work.config, work.env, None)
    template = load_template(model.model)
    rows = [row for one in work.episodes() for row in episode_rows(one, agent, template, max_branched=sys.maxsize).rows]
    return model, rows, max(len(row.labels) for row in rows)


class _FromTheFirstStep(Observer):
    """Random weights are made whole on the GPU, where stored ones would be quantised on their way to it."""

    def progress(self, label, done, total):
        if torch.cuda.is_initialized():
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        return nullcontext()


def measured(work):
    """On a CPU, only a fresh process knows its true peak, so this gives what it holds at the end."""
    model, rows, longest = _rows(work)
    device, settings = hardware.choose(model)[0], plan_memory(work.config.train, model, longest)
    found = {"tokens": longest, "estimate": expected_peak(settings, model, longest), "settings": settings}
    with TemporaryDirectory() as folder, shapes.random_weights(device):
        write_rows(path := Path(folder, "rows.arrow"), rows)
        fine_tune(TrainingJob(path, model, settings, 0, Path(folder), None), _FromTheFirstStep())
    if device == "cuda":
        return found | {"peak": torch.cuda.max_memory_allocated(), "reserved": torch.cuda.max_memory_reserved()}
    return found | {"peak": psutil.Process().memory_info().rss}


class _Tally(TorchDispatchMode):
    """The most bytes that tensors have held at once."""

    def __init__(self):
        super().__init__()
        self.held, self.peak, self._seen = 0, 0, weakref.WeakSet()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for storage in (one.untyped_storage() for one in tree_leaves(result) if isinstance(one, torch.Tensor)):
            if storage not in self._seen:
                self._seen.add(storage)
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, count):
        self.held += count
        self.peak = max(self.peak, self.held)


def faked(work):
    """A step on tensors that have a size and no data. No allocator is involved, so the estimate leaves out its gaps."""
    model, rows, longest = _rows(work)
    settings, dtype = work.config.train, hardware.choose(model)[1]
    adapter = adapter_for(load_skeleton(model.model, None), settings, None)
    tuned = get_peft_model(shapes.random_network(model.model, "meta", dtype), adapter)
    with FakeTensorMode(allow_non_fake_inputs=True), _Tally() as tally:
        for module in tuned.modules():
            for name, one in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
                fake = torch.empty(one.shape, dtype=one.dtype)
                setattr(
                    module, name, torch.nn.Parameter(fake, one.requires_grad) if name in module._parameters else fake
                )
        add_fused_lm_head(tuned.get_base_model())
        tuned.train().set_attn_implementation(attention.NAME)
        add_updates_in_place(tuned)
        if settings.activation_checkpointing:
            tuned.activation_checkpointing_enable()
        trained = [one for one in tuned.parameters() if one.requires_grad]
        moments = [torch.empty_like(one) for one in trained * 2]
        inputs = {"passes": pack(rows, 1, longest), "weights": torch.ones(sum(len(row.in_reply) for row in rows))}
        with torch.autocast("cpu", dtype), disable_input_dtype_casting(tuned):
            loss = packed_loss(tuned, tuned, inputs)
        loss.backward()
    del moments
    needs = footprint(model, settings)
    estimate = needs.weights + needs.activations(longest)
    return {"tokens": longest, "estimate": estimate, "peak": tally.peak, "settings": settings}


def in_words(found):
    settings = found["settings"]
    plan = settings.method + (" with checkpointing" if settings.activation_checkpointing else "")
    reserved = f" ({found['reserved'] / 1e9:.1f} reserved)" if "reserved" in found else ""
    return (
        f"{found['tokens']:,} tokens by {plan}: estimated {found['estimate'] / 1e9:.1f} GB, "
        f"took {found['peak'] / 1e9:.1f}{reserved}, ratio {found['estimate'] / found['peak']:.2f}"
    )


def on_a_cpu(_):
    for name, dtype, words, checkpointing in ON_A_CPU:
        train = {"epochs": 1, "batch_size": 1, "activation_checkpointing": checkpointing}
        settings = {"student": {"model": name, "dtype": dtype, "device": "cpu"}, "train": train}
        work = ToolHeavy(DESK, 2, 2, settings, turns=6, words=words)
        found = processes.measure("memory.measured", work)
        yield f"{name} in {dtype}", found | {"peak": 1e9 * found["peak_gb"]}


def by_fake_tensors(home):
    for name, shape in LARGE.items():
        for checkpointing in True, False:
            work = shapes.tool_heavy(home, shape, activation_checkpointing=checkpointing)
            yield name, faked(work.but(device="cpu", dtype="bfloat16"))


def on_a_gpu(home):
    """Those that `make gpu-check` leaves out."""
    for name, shape, options in [
        ("Qwen3-8B", shapes.QWEN3_8B, {"words": 5000, "batch_size": 1}),
        ("gpt-oss-20b", shapes.GPT_OSS_20B, {}),
        ("Llama 1B", shapes.LLAMA_1B, {"words": 5000, "batch_size": 1, "method": "full"}),
    ]:
        yield name, measured(shapes.tool_heavy(home, shape, **options))


if __name__ == "__main__":
    with TemporaryDirectory(prefix="reactune-") as scratch:
        for label, figures in {"cpu": on_a_cpu, "fake": by_fake_tensors, "cuda": on_a_gpu}[sys.argv[1]](Path(scratch)):
            print(f"{label}: {in_words(figures)}", flush=True)

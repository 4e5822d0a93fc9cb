"""Training on the same episodes, through reactune's trainer and through a stock SFTTrainer."""

import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from datasets import Dataset
from peft import LoraConfig
from torch.nn.functional import scaled_dot_product_attention
from transformers import PrinterCallback, TrainerCallback, set_seed
from trl import SFTConfig, SFTTrainer

from reactune.core.events import Observer
from reactune.models import hardware
from reactune.models.weights import load_template
from reactune.stages.train import network, tiled_attention
from reactune.stages.train.memory_plan import plan_memory
from reactune.stages.train.sft import fine_tune
from reactune.stages.train.trl_setup import TrainingJob
from reactune.student.rows import episode_rows, write_rows
from reactune.student.setup import student_agent


class _Clock(Observer, TrainerCallback):
    """When each step ended."""

    def __init__(self):
        self.ends = {}

    def advance(self, done, status):
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.ends.setdefault(done, time.perf_counter())

    def on_step_end(self, args, state, control, **_):
        self.advance(state.global_step, "")


def _timed(train, work, *, branches):
    """`per_second` includes loading the model. `last_epoch` is in seconds, with no warming up."""
    agent, model = student_agent(work.config, work.env, None)
    template, episodes, clock = load_template(model.model), work.episodes(), _Clock()
    made = [row for one in episodes for row in episode_rows(one, agent, template, max_branched=branches).rows]
    settings, longest = work.config.train, max(len(row.labels) for row in made)
    # Separate rows of one conversation make one update, as its branched row does.
    settings = settings.model_copy(update={"batch_size": settings.batch_size * len(made) // len(episodes)})
    with TemporaryDirectory() as folder:
        write_rows(rows := Path(folder, "rows.arrow"), made)
        began, used = time.perf_counter(), time.process_time()
        losses = train(TrainingJob(rows, model, settings, work.config.seed, Path(folder), None), longest, clock)
        seconds, used = time.perf_counter() - began, time.process_time() - used
    hardware.release_memory()
    last = max(clock.ends)
    return {
        "episodes": len(episodes),
        "tokens": sum(len(row.labels) for row in made),
        "per_second": len(episodes) / seconds,
        "cpu_seconds": used,
        "last_epoch": clock.ends[last] - clock.ends.get(last - round(last / settings.epochs), began),
        "mean_loss": fmean(losses),
    }


def ours(work):
    def train(job, longest, clock):
        planned = replace(job, settings=plan_memory(job.settings, job.model, longest))
        return [loss for _, loss in fine_tune(planned, clock)["loss"]]

    return _timed(train, work, branches=sys.maxsize)


def attention(tokens):
    """The processor seconds of one layer of Granite 4 (350M), forward and backward, in bf16."""
    hardware.keep_freed_memory()
    hardware.limit_kernel_caches()
    query, pairs = (
        torch.randn(*heads, tokens, 64, dtype=torch.bfloat16, requires_grad=True) for heads in [(1, 16), (2, 4)]
    )

    def seconds(attend):
        began = time.process_time()
        attend().backward(torch.ones_like(query))
        return time.process_time() - began

    ways = {
        "fused": lambda: scaled_dot_product_attention(query, *pairs.split(1), is_causal=True, enable_gqa=True),
        "tiled": lambda: tiled_attention.attend(query, [pairs], 64**-0.5),
    }
    return {name: min(seconds(attend) for _ in range(3)) for name, attend in ways.items()}


def stock(work, micro_batch, checkpointing=False):
    def train(job, _, clock):
        settings, (device, dtype) = job.settings, hardware.choose(job.model)
        set_seed(job.seed)
        trainer = SFTTrainer(
            model=network.load_network(job.model.model, None, dtype),
            processing_class=load_template(job.model.model).tokenizer,
            args=SFTConfig(
                output_dir=str(job.checkpoints),
                num_train_epochs=settings.epochs,
                learning_rate=settings.rate,
                warmup_steps=work.trained // settings.batch_size // 20,
                per_device_train_batch_size=micro_batch,
                gradient_accumulation_steps=settings.batch_size // micro_batch,
                max_length=None,
                use_cpu=device == "cpu",
                bf16=dtype == torch.bfloat16,
                activation_checkpointing=checkpointing,
                logging_steps=1,
                save_strategy="no",
                disable_tqdm=True,
                report_to="none",
                seed=job.seed,
            ),
            train_dataset=Dataset.from_file(str(job.rows)),
            peft_config=LoraConfig(
                task_type="CAUSAL_LM", r=settings.lora_rank, lora_alpha=settings.lora_alpha, target_modules="all-linear"
            ),
            callbacks=[clock],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        return [float(entry["loss"]) for entry in trainer.state.log_history if "loss" in entry]

    return _timed(train, work, branches=0)

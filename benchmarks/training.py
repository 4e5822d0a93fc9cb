"""One epoch on the same rows, through reactune's trainer and through a stock SFTTrainer."""

import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import PrinterCallback, set_seed
from trl import SFTConfig, SFTTrainer

from reactune.core.events import Observer
from reactune.models import hardware
from reactune.models.weights import load_network, load_template
from reactune.stages.train.sft import fine_tune
from reactune.stages.train.trl_setup import TrainingJob
from reactune.student.rows import episode_rows, write_rows
from reactune.student.setup import student_agent


def _timed(train, work):
    """Both sides' times include loading the model."""
    agent, model = student_agent(work.config, work.env, None)
    template, episodes = load_template(model.model), work.episodes()
    with TemporaryDirectory() as folder:
        rows = Path(folder, "rows.arrow")
        write_rows(rows, made := [row for one in episodes for row in episode_rows(one, agent, template).rows])
        began = time.perf_counter()
        losses = train(TrainingJob(rows, model, work.config.train, work.config.seed, Path(folder), None))
        seconds = time.perf_counter() - began
    return {
        "episodes": len(episodes),
        "tokens": sum(len(row.labels) for row in made),
        "per_second": len(episodes) / seconds,
        "mean_loss": fmean(losses),
    }


def ours(work):
    return _timed(lambda job: [loss for _, loss in fine_tune(job, Observer())["loss"]], work)


def stock(work, micro_batch):
    def train(job):
        settings, (device, dtype) = job.settings, hardware.choose(job.model)
        set_seed(job.seed)
        trainer = SFTTrainer(
            model=load_network(job.model.model, None, dtype),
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
                activation_checkpointing=False,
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
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
        return [float(entry["loss"]) for entry in trainer.state.log_history if "loss" in entry]

    return _timed(train, work)

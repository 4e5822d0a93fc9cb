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

from benchmarks.hotpot import CONFIG, guided_episodes, wiki
from reactune.core.events import Observer
from reactune.models import hardware
from reactune.models.weights import load_network, load_template
from reactune.rollout.rows import episode_rows, write_rows
from reactune.stages.train.sft import fine_tune
from reactune.stages.train.trainer import TrainingJob
from reactune.stages.train.training import student_setup


def _timed(train, count):
    """Both sides' times include loading the model."""
    agent, model = student_setup(CONFIG, wiki(), None)
    template, episodes = load_template(model.model), guided_episodes(2 * count)[:count]
    with TemporaryDirectory() as folder:
        rows = Path(folder, "rows.arrow")
        write_rows(rows, (row for episode in episodes for row in episode_rows(episode, agent, template).rows))
        began = time.perf_counter()
        losses = train(TrainingJob(rows, model, CONFIG.train, CONFIG.seed, Path(folder), None))
        seconds = time.perf_counter() - began
    return {"episodes": len(episodes), "per_second": len(episodes) / seconds, "mean_loss": fmean(losses)}


def ours(count):
    return _timed(lambda job: [loss for _, loss in fine_tune(job, Observer())["loss"]], count)


def stock(count, micro_batch):
    def train(job):
        settings, (device, dtype) = job.settings, hardware.choose(job.model)
        set_seed(job.seed)
        trainer = SFTTrainer(
            model=load_network(job.model.model, None, dtype),
            args=SFTConfig(
                output_dir=str(job.checkpoints),
                num_train_epochs=settings.epochs,
                learning_rate=settings.learning_rate,
                warmup_steps=count // settings.batch_size // 20,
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

    return _timed(train, count)

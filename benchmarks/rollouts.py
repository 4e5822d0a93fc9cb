"""Few-shot episodes through our engine, and through the usual ways of running a model."""

import asyncio
import time
from contextlib import ExitStack, aclosing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.processes import measure
from benchmarks.ratios import RUNS
from reactune.config.schema import ApiConfig
from reactune.core.messages import Reply
from reactune.models import open_model
from reactune.models.api.remote import RemoteModel
from reactune.models.gguf_file import usual_context, write_gguf
from reactune.models.servers.llama_cpp import SLOTS, llama_server
from reactune.models.weights import load_for_inference, load_merged
from reactune.rollout.plans import Job

_FP32_EPISODES = 6


class UsualLoop:
    """`generate` on the whole prompt at every step. It stops as early as ours does."""

    name = "generate"

    def __init__(self, config):
        self.network, self.template = load_for_inference(config, None)

    async def generate(self, messages, sampling, handle):
        prompt = self.template.prompt_ids(messages)

        def is_complete(ids, scores):
            return torch.tensor([sampling.is_complete(self.template.decode(ids[0, len(prompt) :]))], device=ids.device)

        ids = torch.tensor([prompt], device=self.network.device)
        output = self.network.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=sampling.max_tokens,
            do_sample=False,
            stopping_criteria=[is_complete],
        )[0, len(prompt) :].tolist()
        text = self.template.decode(output)
        ended = output[-1] == self.template.end_of_turn or sampling.is_complete(text)
        return Reply(text, not ended, len(prompt), len(output))

    async def aclose(self):
        pass


def play(work, model, concurrency, part=slice(None)):
    """The model is loaded before the clock starts, and is closed afterwards."""
    agent, tasks, turns = work.few_shot_agent(), work.tasks()[part], asyncio.Semaphore(concurrency)

    async def one(task):
        async with turns:
            return await agent.run(model, Job(task), source="student")

    async def all_of_them():
        async with aclosing(model):
            began = time.perf_counter()
            episodes = await asyncio.gather(*map(one, tasks))
            return episodes, time.perf_counter() - began

    episodes, seconds = asyncio.run(all_of_them())
    if errors := [episode.error for episode in episodes if episode.error]:
        raise RuntimeError(errors[0])
    return {
        "episodes": len(episodes),
        "steps": sum(len(episode.steps) for episode in episodes),
        "tokens": sum(episode.usage.total for episode in episodes),
        "per_second": len(episodes) / seconds,
        "written": {episode.task_id: [step.model_dump() for step in episode.steps] for episode in episodes},
    }


def ours(work):
    student = work.config.student.model_copy(update={"engine": "torch"})
    return play(work, open_model(student), work.config.compare.concurrency)


def usual_loop(work, part):
    model = UsualLoop(work.config.student)
    return play(work, model, 1, part) | {"dtype": str(model.network.dtype)}


def bare_llama_server(work):
    """With one episode for each slot, so that every slot's prompt cache holds the exemplars and its episode."""
    network, template = load_merged(work.config.student, None)
    with ExitStack() as stack:
        weights = Path(stack.enter_context(TemporaryDirectory()), "model.gguf")
        write_gguf(network, template, "q8_0", weights)
        url = stack.enter_context(llama_server(weights, usual_context(network), "bench")).url
        model = RemoteModel(ApiConfig(model="student", base_url=url, timeout=600), "server", key="bench")
        return play(work, model, SLOTS)


def vs_generate(work):
    """The loop plays one episode at a time, so its rate is the same on few. Each run gives it another part of them."""
    for run in range(RUNS):
        engine, usual = _both_ways(work, slice(run, None, RUNS))
        yield engine["per_second"] / usual["per_second"]
    if usual["dtype"] != "torch.float32":  # in which alone the text should be the same
        _both_ways(replace(work, played=_FP32_EPISODES).but(dtype="float32"), slice(None))


def _both_ways(work, part):
    engine, usual = measure("rollouts.ours", work), measure("rollouts.usual_loop", work, part)
    same = sum(engine["written"][task] == steps for task, steps in usual["written"].items())
    print(f"In {usual['dtype']}, {same} of {usual['episodes']} episodes have the same text.")
    return engine, usual

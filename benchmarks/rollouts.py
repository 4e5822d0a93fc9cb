"""Few-shot episodes through each engine, and through the usual ways of running a model."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.hotpot import CONFIG, timed_episodes
from reactune.config.schema import ApiConfig
from reactune.core.messages import Reply
from reactune.models import open_model
from reactune.models.gguf_file import usual_context, write_gguf
from reactune.models.llama_cpp import SLOTS, llama_server
from reactune.models.remote import RemoteModel
from reactune.models.weights import load_for_inference, load_merged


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


def _figures(episodes, seconds):
    if errors := [episode.error for episode in episodes if episode.error]:
        raise RuntimeError(errors[0])
    return {
        "episodes": len(episodes),
        "per_second": len(episodes) / seconds,
        "successes": sum(episode.success for episode in episodes),
        "written": [[step.model_dump() for step in episode.steps] for episode in episodes],
    }


def ours(count, **settings):
    config = CONFIG.student.model_copy(update=settings)
    concurrency = SLOTS if config.engine == "llama.cpp" else CONFIG.compare.concurrency
    return _figures(*timed_episodes(open_model(config), count, concurrency))


def usual_loop(count, **settings):
    model = UsualLoop(CONFIG.student.model_copy(update=settings))
    return _figures(*timed_episodes(model, count, 1)) | {"dtype": str(model.network.dtype)}


def bare_llama_server(count):
    """With one episode for each slot, so that every slot's prompt cache holds the exemplars and its episode."""
    network, template = load_merged(CONFIG.student, None)
    with ExitStack() as stack:
        weights = Path(stack.enter_context(TemporaryDirectory()), "model.gguf")
        write_gguf(network, template, "q8_0", weights)
        url = stack.enter_context(llama_server(weights, usual_context(network), "bench"))
        model = RemoteModel(ApiConfig(model="student", base_url=url, timeout=600), "server", key="bench")
        return _figures(*timed_episodes(model, count, SLOTS))

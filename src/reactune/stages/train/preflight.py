"""One training step on a made-up episode, before the teacher is paid."""

import gc
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from reactune.config.schema import Config, ModelConfig
from reactune.core.errors import InputError
from reactune.core.events import Observer
from reactune.core.records import FINISH, Episode, Step
from reactune.models.meter import CHARS_PER_TOKEN
from reactune.models.template import ChatTemplate
from reactune.rollout.agent import Agent
from reactune.rollout.rows import Row, episode_rows, write_rows


def check_students(setups: Sequence[tuple[Agent, ModelConfig]], config: Config, observer: Observer) -> None:
    """Raise what `train` would: a model that does not load, a template that fails, a device that is too small."""
    import torch

    from reactune.models.weights import load_template

    # The first of each model, since a variant with the same one differs only in its rows.
    for agent, model in {model.model: (agent, model) for agent, model in reversed(setups)}.values():
        observer.note(f"Checking that {model.model} trains here.")
        template = load_template(str(model.model), model.revision)
        _check_support(agent, model, template, observer)
        _train_one_step(agent, model, template, config)
        gc.collect()
        torch.cuda.empty_cache()


def _check_support(agent: Agent, model: ModelConfig, template: ChatTemplate, observer: Observer) -> None:
    from reactune.models.gguf_file import what_gguf_lacks
    from reactune.models.weights import load_shape

    name = str(model.model)
    if part := what_gguf_lacks(load_shape(name, model.revision), template):
        lack = f"{name} has no GGUF here, for {part}"
        if model.engine == "llama.cpp":
            raise InputError(f"{lack}. So it cannot run on llama.cpp. Set its engine to torch.")
        observer.note(f"{lack}. It will export as merged weights, but not to gguf or ollama.")
    if agent.prompt.shared[0].tools and not template.has_tool_calls:
        observer.note(f"{name} will write its calls as lines of JSON, which other servers do not read as tool calls.")


def _train_one_step(agent: Agent, model: ModelConfig, template: ChatTemplate, config: Config) -> None:
    from reactune.models import hardware
    from reactune.stages.train.sft import fine_tune
    from reactune.stages.train.trainer import TrainingJob, check_settings

    check_settings(model, config.train)
    calls = [Step(thought="I ask.", tool=tool.name, input="a", observation="b") for tool in agent.prompt.tools[:1]]
    episode = Episode(task_id="", source="guide", question="Why?", steps=[*calls, Step(tool=FINISH, input="b")])
    row = episode_rows(episode, agent, template).rows[-1]
    batch = 1
    if hardware.choose(model)[0] != "cpu":
        # As large as a real step could be. On a CPU that takes minutes, and memory is seldom the limit.
        observed = agent.config.max_steps * agent.config.max_observation_chars // CHARS_PER_TOKEN
        extra = min(observed, config.train.max_tokens - len(row.labels))
        row = Row(row.input_ids + row.input_ids[-1:] * extra, row.labels + row.labels[:1] * extra, row.in_reply)
        batch = min(config.train.micro_batch_size, config.train.batch_size)
    settings = config.train.model_copy(update={"epochs": 1, "batch_size": batch, "report_to": []})
    with TemporaryDirectory() as name:
        job = TrainingJob(Path(name, "rows.arrow"), model, settings, config.seed, Path(name), None)
        write_rows(job.rows, [row] * batch)
        fine_tune(job, Observer())

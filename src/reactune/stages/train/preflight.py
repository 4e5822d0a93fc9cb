"""Two training steps on a typical episode, before the teacher is paid or a long training starts."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from heapq import nlargest
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from reactune.config.schema import ModelConfig, TrainConfig
from reactune.core.errors import InputError
from reactune.core.events import Observer
from reactune.core.records import FINISH, Episode, Step
from reactune.models import engine_of
from reactune.models.api.meter import CHARS_PER_TOKEN
from reactune.models.template import ChatTemplate
from reactune.rollout.agent import Agent
from reactune.rollout.context import RunContext
from reactune.stages.train.batching import shared_tokens
from reactune.stages.train.estimate import Forecast, Trial, episodes_to_expect, whole_run
from reactune.stages.train.hyperparameters import RowSizes, derive
from reactune.student.rows import IGNORED, Row, episode_rows, write_rows
from reactune.student.setup import Setup

_SAMPLES, _LONGEST_SAMPLES = 25, 3
_LONG_ROW = 4096


def check_students(run: RunContext, to_collect: int) -> None:
    """Raise what `train` would: a model that does not load, a template that fails, a device that is too small.

    Then say how long the run will take. `to_collect` counts the episodes that the teacher has yet to play.
    """
    setups = [Setup(run, variant) for variant in (run.config.imitator, *run.config.all_variants)]
    # A variant with the same model differs only in its rows.
    by_model: dict[str | None, Forecast] = {}
    for setup in setups:
        model = setup.model
        if model.model not in by_model:
            run.observer.note(f"Checking that {model.model} trains here.")
            by_model[model.model] = _forecast(setup.agent, model, bool(to_collect), run)
            run.observer.note(by_model[model.model].memory)
    run.observer.note(whole_run([by_model[one.model.model] for one in setups], to_collect, run))


def _forecast(agent: Agent, model: ModelConfig, will_collect: bool, run: RunContext) -> Forecast:
    from reactune.models.weights import load_template
    from reactune.stages.train.memory_plan import row_limits

    config, folder = run.config, run.folder
    template = load_template(str(model.model), model.revision)
    _check_support(agent, model, template, run.observer)
    stored = folder.episodes if will_collect else folder.kept
    count = episodes_to_expect(run) if will_collect else sum(not one.round for one in folder.read(stored))
    limits = row_limits(config.train, model, config.agent.context_tokens)
    settings = config.train.with_derived({"max_tokens": limits.max_tokens})

    def rows_of(episode: Episode) -> list[Row]:
        return episode_rows(episode, agent, template, limits.max_tokens, limits.max_branched).rows

    spread = islice(folder.read(stored), 0, None, max(1, count // _SAMPLES))
    samples = _sample_rows(spread, rows_of, run) or [episode_rows(_made_up(agent), agent, template).rows]
    rows = sorted((row for one in samples for row in one), key=lambda row: len(row.labels))
    episodes = count * (1 + settings.swaps)
    sizes = RowSizes.of(rows).times(episodes / len(samples))
    for episode in nlargest(_LONGEST_SAMPLES, folder.read(stored), key=_characters):  # the spread may miss them
        sizes.longest = max([sizes.longest, *(len(row.labels) for row in rows_of(episode))])
    if will_collect:  # the teacher's episodes may be far longer than the exemplars
        observed = agent.config.max_steps * agent.config.max_observation_chars // CHARS_PER_TOKEN
        sizes.longest = max(sizes.longest, min(sizes.longest + observed, settings.max_tokens, _LONG_ROW))
    settings = derive(settings, model, sizes, is_logged=not will_collect)
    typical = rows[len(rows) // 2]
    prompts = Counter(hash(agent.prompt.for_episode(one).shared[0]) for one in folder.read(stored))
    total = prompts.total()
    groups = [sizes.rows * uses // total for uses in prompts.values()]
    trial = _try_training(typical, sizes.longest, model, settings, config.seed)
    return Forecast(model, settings, trial, episodes, sizes, shared_tokens(rows, groups, settings.batch_size))


def _check_support(agent: Agent, model: ModelConfig, template: ChatTemplate, observer: Observer) -> None:
    from reactune.models.gguf_file import what_gguf_lacks
    from reactune.models.weights import load_shape

    name = str(model.model)
    engine = engine_of(model)
    if part := what_gguf_lacks(load_shape(name, model.revision), template):
        lack = f"{name} has no GGUF here, for {part}"
        if engine == "llama.cpp":
            raise InputError(f"{lack}. So it cannot run on llama.cpp. Set its engine to torch.")
        observer.note(f"{lack}. It will export as merged weights, but not to gguf or ollama.")
    if agent.prompt.shared[0].tools and not template.has_tool_calls:
        observer.note(f"{name} will write its calls as lines of JSON, which other servers do not read as tool calls.")


def _sample_rows(
    at_hand: Iterable[Episode], rows_of: Callable[[Episode], list[Row]], run: RunContext
) -> list[list[Row]]:
    """By episode: of those at hand, or else of the exemplars."""
    exemplars = (
        Episode(task_id="", source="guide", **one.model_dump(exclude={"only_for"})) for one in run.env.exemplars
    )

    def rows(episodes: Iterable[Episode]) -> list[list[Row]]:
        return list(filter(None, map(rows_of, islice(episodes, 2 * _SAMPLES))))

    return rows(at_hand) or rows(exemplars)


def _made_up(agent: Agent) -> Episode:
    calls = [Step(thought="I ask.", tool=tool.name, input="a", observation="b") for tool in agent.prompt.tools[:1]]
    return Episode(task_id="", source="guide", question="Why?", steps=[*calls, Step(tool=FINISH, input="b")])


def _characters(episode: Episode) -> int:
    steps = sum(len(step.thought + step.input_text + (step.observation or "")) for step in episode.steps)
    return len(episode.system or "") + len(episode.question) + steps


def _try_training(row: Row, longest: int, model: ModelConfig, settings: TrainConfig, seed: int) -> Trial:
    from reactune.models import hardware
    from reactune.models.weights import load_shape
    from reactune.stages.train.anatomy import can_pack
    from reactune.stages.train.sft import fine_tune
    from reactune.stages.train.trl_setup import TrainingJob, check_settings

    check_settings(model, settings)
    batch, device = 1, hardware.choose(model)[0]
    if device != "cpu":
        # As large as a real step will be. On a CPU that takes minutes, and memory is seldom the limit.
        extra = longest - len(row.labels)
        row = replace(
            row,
            input_ids=row.input_ids[:1] * extra + row.input_ids,
            labels=[IGNORED] * extra + row.labels,
            branches=[(follows + extra, length) for follows, length in row.branches],
        )
        if not can_pack(load_shape(str(model.model), model.revision)):  # packed, its copies would be computed once
            batch = min(settings.micro_batch_size, settings.batch_size)
    # The first step only warms up.
    settings = settings.model_copy(update={"epochs": 2, "batch_size": batch, "report_to": []})
    trial = Trial(device, batch * len(row.labels))
    with TemporaryDirectory() as name:
        job = TrainingJob(Path(name, "rows.arrow"), model, settings, seed, Path(name), None)
        write_rows(job.rows, [row] * batch)
        fine_tune(job, trial)
    return trial

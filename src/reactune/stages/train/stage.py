"""Training one student, by any method: skipping it when nothing has changed, and saving it with its card."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from reactune.config.schema import TrainConfig
from reactune.core.files import write_record, write_text
from reactune.core.records import Episode, Task
from reactune.store.stage_records import StageRecords
from reactune.student.card import RECORD_FILE, Student, TrainingResult
from reactune.student.model_card import model_card
from reactune.student.setup import Setup, student_instructions
from reactune.student.tool_versions import tool_versions
from reactune.student.versions import put_in_place

if TYPE_CHECKING:
    from reactune.stages.train.trl_setup import TrainingJob

_STAGE = "train"


def train_student(
    setup: Setup,
    fingerprint: str,
    settings: TrainConfig,
    seen: Iterable[Episode | Task],
    train: Callable[["TrainingJob"], TrainingResult],
) -> Path:
    run, folder = setup.run, setup.run.folder

    def make(work: Path, result: Path) -> None:
        from reactune.stages.train.trl_setup import TrainingJob, check_settings

        check_settings(setup.model, settings)
        start = folder.student(setup.after) if setup.after else None
        name, logs = f"{folder.path.resolve().name}-{work.name}", folder.tensorboard / work.name
        job = TrainingJob(work / "rows.arrow", setup.model, settings, run.config.seed, work, result, name, logs, start)
        # Among the checkpoints, so that the time of an earlier start lasts as long as its work does.
        with (starts := StageRecords(work)).timing(_STAGE, resumed=True):
            summary = train(job)
        summary.seconds = round(starts.stage(_STAGE).seconds, 1)
        method = summary.derived.get("method", settings.method)
        if setup.parent:
            summary.follow(setup.parent.training)
        student = _card(setup, fingerprint, summary, seen).model_copy(update={"method": method})
        write_text(result / "README.md", model_card(student))
        # safetensors lets only the owner read its files, which would shut out a server run by another user.
        for weights in result.glob("*.safetensors"):
            shutil.copymode(result / "README.md", weights)
        write_record(result / RECORD_FILE, student)

    return put_in_place(folder, setup.variant, fingerprint, make, run.observer)


def _card(setup: Setup, fingerprint: str, summary: TrainingResult, seen: Iterable[Episode | Task]) -> Student:
    config, env, agent, parent = setup.run.config, setup.run.env, setup.agent, setup.parent
    prompts = [(one.question_key, one.system or env.instructions, one.tools) for one in seen]
    systems = {key: system != env.instructions for key, system, _ in prompts}
    was_judged = config.score.uses_judge and (config.filter.success or parent)
    return Student(
        fingerprint=fingerprint,
        base_model=str(setup.model.model),
        revision=setup.model.revision,
        method=config.train.method,
        system_prompt=agent.prompt.system,
        other_prompts={name: one.system for name, one in agent.prompts.items() if one is not agent.prompt},
        format=agent.config.format,
        strategy=agent.config.strategy,
        tools=[tool.schema for tool in max((one.tools for one in agent.prompts.values()), key=len)],
        instructions=student_instructions(config, env),
        own_systems=any(systems.values()) or bool(parent and parent.own_systems),
        prompt_style=config.train.prompt,
        prompt_template=setup.template,
        tool_versions=parent.tool_versions if parent else tool_versions(tools for _, _, tools in prompts),
        chosen_by=config.judge.model if was_judged else None,
        training=summary,
        question_digests=sorted({*systems, *(parent.question_digests if parent else ())}),
    )

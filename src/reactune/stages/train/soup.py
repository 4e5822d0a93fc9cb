"""A model soup (Wortsman et al., 2022): students that start alike and see the rows in other orders, averaged.

On few episodes, each learns other accidents of its rows. Those cancel in the mean, and what they all learn stays.
"""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pydantic import RootModel
from safetensors import safe_open
from safetensors.torch import save_file

from reactune.core.events import Observer
from reactune.core.files import read_record, write_record
from reactune.stages.train import ranks, sft
from reactune.stages.train.trl_setup import Curves, TrainingJob, newest_checkpoint

_CURVES_FILE = "curves.json"
"""Written last, so it marks a member that is done."""


def train_members(job: TrainingJob, observer: Observer) -> Curves:
    """Train `train.soup` students, and save their mean. Their curves are laid end to end."""
    if job.settings.soup == 1:
        return sft.fine_tune(job, observer)
    members = _members(job)
    for member in members:
        if not ranks.on_any_rank((member.checkpoints / _CURVES_FILE).exists()):
            observer.note(f"Member {member.member + 1} of {len(members)} of the soup.")
            _train(member, observer)
    if ranks.is_follower():
        return {}
    assert job.out
    average([_student(member) for member in members], job.out)
    return _end_to_end([read_record(one.checkpoints / _CURVES_FILE, RootModel[Curves]).root for one in members])


def has_begun(job: TrainingJob) -> bool:
    """Whether any of its training is saved."""
    first = _members(job)[0] if job.settings.soup > 1 else job
    return bool(newest_checkpoint(first.checkpoints)[1]) or (first.checkpoints / _CURVES_FILE).exists()


def average(students: Sequence[Path], out: Path) -> None:
    """An adapter's two factors are averaged apart, which keeps its rank. That is sound only from a common start."""
    shutil.copytree(students[0], out, ignore=shutil.ignore_patterns("*.safetensors"), dirs_exist_ok=True)
    for path in students[0].glob("*.safetensors"):
        with ExitStack() as stack:
            files = [stack.enter_context(safe_open(one / path.name, "pt")) for one in students]
            names, means = files[0].keys(), {}
            for name in names:
                first = files[0].get_tensor(name)
                total = sum((file.get_tensor(name).double() for file in files[1:]), first.double())
                means[name] = (total / len(files)).to(first.dtype)
            save_file(means, out / path.name, files[0].metadata())


def _members(job: TrainingJob) -> list[TrainingJob]:
    def member(number: int) -> TrainingJob:
        name = f"member-{number + 1}"
        logs = job.tensorboard and job.tensorboard / name
        return replace(
            job, member=number, checkpoints=job.checkpoints / name, name=f"{job.name}-{name}", tensorboard=logs
        )

    return list(map(member, range(job.settings.soup)))


def _student(member: TrainingJob) -> Path:
    return member.checkpoints / "student"


def _train(member: TrainingJob, observer: Observer) -> None:
    curves = sft.fine_tune(replace(member, out=_student(member)), observer)
    if not ranks.is_follower():
        write_record(member.checkpoints / _CURVES_FILE, RootModel[Curves](curves))
        for checkpoint in member.checkpoints.glob("checkpoint-*"):
            shutil.rmtree(checkpoint)


def _end_to_end(members: Sequence[Curves]) -> Curves:
    joined: Curves = defaultdict(list)
    before = 0
    for curves in members:
        for name, points in curves.items():
            joined[name] += [(before + step, value) for step, value in points]
        before += max(step for points in curves.values() for step, _ in points)
    return joined

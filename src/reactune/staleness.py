"""What is out of date, and why.

Each thing that a run stores carries a fingerprint of what shaped it, and is made again only when that has changed:

    logs -> episodes -> kept episodes -> students -> each arm's episodes -> the cascade's gates

Stored runs hold these digests, so a change to what goes into one makes every user pay for that work again.
`config/fingerprints.py` lists the settings that count, and each part's `identity` says what shapes it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from reactune.config.fingerprints import shaping
from reactune.config.schema import CANDIDATE, SFT, AgentConfig, Config, FilterConfig, ToolsConfig, TrainConfig
from reactune.core.files import file_digest, read_record
from reactune.core.records import FINISH, Episode, Task
from reactune.core.text import cut, digest
from reactune.core.user_code import code_digest
from reactune.envs.copies import modules_digest
from reactune.envs.safeguards import can_judge_turns
from reactune.envs.tools_env import ToolsEnv
from reactune.prompts.formats.base import Format
from reactune.rollout.agent import Agent, settings_identity
from reactune.rollout.context import RunContext
from reactune.rollout.plans import Job
from reactune.store.edits import unfiltered_digest
from reactune.store.folder import PROMOTION, RunFolder
from reactune.store.stage_records import StageRecord
from reactune.student.card import Student
from reactune.student.setup import Setup
from reactune.student.training_set import training_episodes
from reactune.synthesis.backwards import conversation_ids

IMPORT, COLLECT, FILTER, REDACT = "import", "collect", "filter", "redact"
_INSTRUCTIONS, _SERVER = "instructions", "student server"
_LEARNT = {"question", "history", "opening", "steps", "system", "tools"}
_NOT_LEARNT = {"charge"}
# An MCP server's arguments may hold a password, and the others are digests.
_NOT_SHOWN = ("the prompt", "env.tools", "env.pages", "env.code", "env.mcp", "teacher.weights", "teacher.extra_body")


def import_inputs(run: RunContext, settings: ToolsConfig, files: Iterable[Path]) -> dict[str, Any]:
    read_by = [settings.columns, settings.outcomes, run.env.identity, [task.id for task in run.env.tasks.collect]]
    if settings.agent:
        read_by.append(settings.agent)
    if scorers := [run.env.scoring.identity(task) for task in run.env.tasks.collect if can_judge_turns(run.env, task)]:
        read_by.append(scorers)
    return {"logs": digest(list(map(file_digest, files)), read_by)}


class CollectionFingerprints:
    """Of the teacher's and the guide's episodes. Without an `agent`, the prompt is judged by what goes into it."""

    def __init__(self, run: RunContext, agent: Agent | None) -> None:
        config, env, folder = run.config, run.env, run.folder
        self._run, self._tasks = run, {task.id: task for task in env.tasks.collect}
        self._synthetic = set(conversation_ids(config.collect.backwards))
        self._before = folder.stage(COLLECT).settings
        exemplars = env.unredacted_exemplars if isinstance(env, ToolsEnv) else env.exemplars  # so that no code runs
        self._instructions = digest(env.instructions, exemplars)
        is_same = folder.stage(_INSTRUCTIONS).settings.get("digest", self._instructions) == self._instructions
        as_it_was = {"the prompt": is_same and self._before.get("the prompt")}
        identity = agent.identity if agent else settings_identity(env, config.agent) | as_it_was
        self._greedy = identity | {"teacher.model": config.teacher.model, "teacher.revision": config.teacher.revision}
        if more := folder.model_identity(config.teacher):
            self._greedy["teacher.extra_body" if config.teacher.base_url else "teacher.weights"] = more
        self._sampled = self._greedy | {"collect.temperature": config.collect.temperature, "seed": config.seed}
        self._guided = [env.identity, config.agent.max_steps, config.agent.max_observation_chars]
        self.has_new_settings = self._before != self._sampled

    def add(self, tasks: Iterable[Task]) -> None:
        self._tasks |= {task.id: task for task in tasks}

    def of(self, episode: Episode) -> str | None:
        """A synthetic conversation has none: it stays true, whichever teacher wrote it."""
        if episode.source == "synthetic":
            return None
        task = self._run.task_identity(self._tasks[episode.task_id])
        if episode.source == "guide":
            return digest(self._guided, task)
        settings = self._sampled if episode.sample else self._greedy
        return digest(settings | _limit_it_ran_under(episode, self._run.config.agent), task)

    def is_current(self, episode: Episode) -> bool | None:
        """None for an episode of practice, which shares the file."""
        if episode.round:
            return None
        if episode.source == "synthetic":
            return episode.task_id in self._synthetic
        if episode.fingerprint is None or episode.source not in ("teacher", "guide"):
            return True
        is_wanted = episode.task_id in self._tasks and (episode.source != "guide" or self._run.config.collect.guide)
        return is_wanted and episode.fingerprint == self.of(episode)

    def why(self, outdated: Sequence[Episode]) -> str:
        before, now = self._before, self._sampled if self._before else {}
        changed = [name for name in before | now if before.get(name) != now.get(name)]
        if changed:
            return "; ".join(_change(name, before.get(name), now.get(name)) for name in changed)
        if any(episode.source == "guide" for episode in outdated) and not self._run.config.collect.guide:
            return "collect.guide is off"
        if all(episode.source == "synthetic" for episode in outdated):
            return "collect.backwards is lower"
        if all(episode.written and episode.task_id not in self._tasks for episode in outdated):
            return "collect.new_tasks is lower, or the tasks that they came from are gone"
        return "their tasks changed or are gone"

    def record(self, seconds: float) -> None:
        self._before = self._sampled
        self._run.folder.record_stage(COLLECT, StageRecord(settings=self._sampled, seconds=seconds))
        self._run.folder.record_stage(_INSTRUCTIONS, StageRecord(settings={"digest": self._instructions}))


def _change(name: str, before: object, now: object) -> str:
    if name == "env.files":
        return "a module or file that the tools rest on changed"
    return f"{name} changed" if name in _NOT_SHOWN else f"{name} was {before}, and is now {now}"


def _limit_it_ran_under(episode: Episode, config: AgentConfig) -> dict[str, Any]:
    """A higher limit on a reply's tokens outdates only the episodes that met the lower one."""
    then = episode.max_reply_tokens
    never_cut = all(step.fault != "cut_off" for step in episode.steps)
    return {"agent.max_reply_tokens": then} if then and then < config.max_reply_tokens and never_cut else {}


def filter_inputs(run: RunContext, settings: FilterConfig, form: Format, reads: frozenset[str]) -> dict[str, Any]:
    folder, tasks, limit = run.folder, run.split, run.config.agent.max_observation_chars
    sides = [
        [digest(task.model_dump()) for task in side] for side in (tasks.collect, tasks.held_out + tasks.validation)
    ]
    inputs = {"episodes": unfiltered_digest(folder), "tasks": digest(sides), **shaping("filter", settings)}
    if folder.imported_agent.exists():
        inputs["max_observation_chars"] = limit
    if not settings.cut:
        inputs["shown"] = [limit, type(form).__name__]
    if reads:
        inputs["reads"] = sorted(reads)
    if folder.edits.exists():
        inputs["edits"] = file_digest(folder.edits)
    return inputs


def is_filtered(folder: RunFolder) -> bool:
    """Whether the filters have seen the episodes and the edits as they are now. It needs no tasks."""
    seen, edits = folder.stage(FILTER).settings, file_digest(folder.edits) if folder.edits.exists() else None
    return folder.kept.exists() and (seen.get("episodes"), seen.get("edits")) == (unfiltered_digest(folder), edits)


def student_fingerprint(setup: Setup, episodes: Iterable[Episode], settings: TrainConfig, *more: object) -> str:
    agent, model, limit = setup.agent, setup.model, setup.run.config.agent.max_observation_chars

    def learnt(episode: Episode) -> str:
        content = episode.model_dump(
            include=_LEARNT, exclude={"steps": {"__all__": _NOT_LEARNT}}, exclude_defaults=True
        )
        results = (step.observation or "" for step in episode.steps[:-1] if step.tool != FINISH)
        return digest(content, limit) if any(cut(text, limit) != text for text in results) else digest(content)

    prompt = [*(one.system for one in agent.prompts.values()), *agent.prompt.shared[0].tools]
    weights = [model.model, model.revision, *setup.run.folder.model_identity(model)]
    rows = list(map(learnt, episodes)), [*prompt, agent.config.format, agent.config.strategy, *weights]
    parent = [setup.parent.fingerprint] if setup.parent else []

    def under(train: TrainConfig) -> str:
        return digest(*rows, [shaping("train", train), setup.run.config.seed], *parent, *more)

    present = Student.find(setup.run.folder.student(setup.variant))
    if present and any(under(one) == present.fingerprint for one in _unpinned(settings, present)):
        return present.fingerprint
    return under(settings)


def _unpinned(settings: TrainConfig, student: Student) -> Iterator[TrainConfig]:
    """With `auto` for each value that was derived for this student, and which the user has since written down."""
    # A fixed number of epochs would not have stopped early.
    derived = student.training.derived | ({"epochs": 0} if student.training.validation_losses else {})
    pinned = {name for name, value in derived.items() if getattr(settings, name) == value}
    for names in pinned, pinned | {"prompt"}:  # the prompt itself is hashed too
        yield TrainConfig.model_construct(settings.model_fields_set - names, **dict(settings))


class _Fingerprinted(BaseModel):
    fingerprint: str


def practice_fingerprint(run: RunContext) -> str:
    first = Student.find(run.folder.student(SFT))
    sections = [shaping(name, getattr(run.config, name)) for name in ("practice", "dpo", "grpo")]
    return digest(first and first.fingerprint, sections)


def is_student_outdated(run: RunContext, variant: str | None) -> bool:
    """Whether training again would give another student than the one in the folder."""
    if variant:
        return _has_other_rows(run, variant)
    if run.config.practice.methods:
        path = run.folder.practice
        is_practised = path.exists() and read_record(path, _Fingerprinted).fingerprint == practice_fingerprint(run)
        return _has_other_rows(run, run.config.imitator) or not is_practised
    # A student that has beaten its successor is as current as that one is.
    declined = run.folder.stage(PROMOTION).settings.get("declined")
    has_won = run.config.cascade.validate_students and declined == rival_students(run.folder)
    return _has_other_rows(run, None) and (not has_won or _has_other_rows(run, CANDIDATE))


def _has_other_rows(run: RunContext, variant: str | None) -> bool:
    config, folder, setup = run.config, run.folder, Setup(run, variant)
    present = Student.find(folder.student(variant))
    if not (present and folder.kept.exists()):
        return False
    return present.fingerprint != student_fingerprint(setup, training_episodes(config, folder, variant), config.train)


def rival_students(folder: RunFolder) -> list[str | None]:
    """The fingerprints of the student in use, and of the candidate for its place."""
    students = (Student.find(folder.student(variant)) for variant in (None, CANDIDATE))
    return [student.fingerprint if student else None for student in students]


def outdated_students(run: RunContext) -> list[str | None]:
    variants = [None, *run.config.all_variants]
    return [one for one in variants if run.folder.student(one).exists() and is_student_outdated(run, one)]


def played_fingerprint(run: RunContext, played_under: str, task: Task | None) -> str | None:
    """Of an attempt in practice, or of a task that was played to choose a threshold. None if the task is gone."""
    return digest(played_under, run.task_identity(task)) if task else None


class ArmFingerprints:
    """Of an arm's episodes of these jobs."""

    def __init__(self, run: RunContext, agent: Agent, model_identity: list[object], jobs: Iterable[Job]) -> None:
        self._run, self._limits, self._model = run, agent.config, model_identity
        self._agent = agent.identity | ({"seed": run.config.seed} if agent.strategy.with_vote else {})
        self._jobs = {(job.task.id, job.sample): job for job in jobs}

    def of(self, episode: Episode) -> str:
        job = self._jobs[episode.task_id, episode.sample]
        arm = digest(self._agent | _limit_it_ran_under(episode, self._limits), *self._model)
        logged = [[step.model_dump(exclude=_NOT_LEARNT) for step in job.logged.steps]] if job.logged else []
        return digest(arm, self._run.task_identity(job.task), *logged)

    def is_current(self, episode: Episode) -> bool:
        return (episode.task_id, episode.sample) in self._jobs and episode.fingerprint == self.of(episode)


def threshold_fingerprint(
    run: RunContext, student: Agent, model_identity: list[object], by_tool: Mapping[str, float]
) -> str:
    config, listed = run.config, getattr(run.config.env, "read_only", None)
    reads = [sorted(listed)] if listed else []
    return digest(student.identity, model_identity, config.teacher.model, config.compare.margin, by_tool, *reads)


def is_other_server(run: RunContext, *, is_named: bool) -> bool:
    """Nothing shows whether the weights behind a URL have changed, so to name a finished arm is to play it again."""
    before, server = run.folder.stage(_SERVER).settings, _server_digest(run.config)
    return bool(before.get("server", server) != server or (is_named and before.get("finished", True)))


def record_server(run: RunContext, *, finished: bool) -> None:
    run.folder.record_stage(_SERVER, StageRecord(settings={"server": _server_digest(run.config), "finished": finished}))


def _server_digest(config: Config) -> str:
    return digest(config.student_server.base_url, config.student_server.extra_body)


def redactor_digest(config: Config) -> str | None:
    path = getattr(config.env, "redact", None)
    return path and digest(code_digest(path), modules_digest(path))


def needs_redaction(run: RunContext) -> bool:
    """Whether the run may hold text that the present `redact` has not seen."""
    seen_by = run.folder.stage(REDACT).settings.get("code")
    return run.folder.is_run() and redactor_digest(run.config) not in (None, seen_by)

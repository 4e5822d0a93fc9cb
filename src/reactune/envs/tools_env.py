"""A user's own agent: their tools, instructions, tasks and scorer."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from reactune.config.fingerprints import shaping
from reactune.config.schema import Config, ToolsConfig
from reactune.core.errors import InputError, did_you_mean
from reactune.core.files import read_records, read_text
from reactune.core.records import Episode, Example, Step, Task
from reactune.core.redaction import Redact, redact_example
from reactune.core.tasks import CALL, Tasks, hold_out, safer_side
from reactune.core.text import digest, well_formed
from reactune.core.user_code import blaming, code_digest, load_function
from reactune.envs.base import Env, NotRun, Score, Session
from reactune.envs.copies import modules_digest, support_digest
from reactune.envs.journals import EffectLog, Recording
from reactune.envs.scoring import describe, forbidden_calls, missing_calls, score_answer
from reactune.store.folder import RunFolder
from reactune.store.imported import imported_agent, imported_tasks
from reactune.tools.schemas import described_tool
from reactune.tools.tool import Arguments, Tool, canonical
from reactune.tools.toolbox import Toolbox, load_toolbox
from reactune.tools.workspace import Workspace
from reactune.wire.task_files import hub_tasks, read_tasks


class ToolsEnv(Env):
    """Reads each file only when it is needed, so that no command runs code that it has no use for."""

    def __init__(self, config: Config, folder: RunFolder) -> None:
        assert isinstance(config.env, ToolsConfig)
        self.settings, self.scoring = config.env, config.score
        self._config, self._folder, self._resources = config, folder, ExitStack()
        self._logged = imported_agent(folder)
        self.instructions = (
            read_text(config.env.instructions).strip() if config.env.instructions else self._logged.instructions
        )
        self.scorer = describe(config.score, config.judge.model)
        self.scores_the_state = bool(config.score.function)

    @cached_property
    def toolbox(self) -> Toolbox:
        return load_toolbox(self.settings, self._resources)

    @cached_property
    def tools(self) -> Sequence[Tool]:
        return self.toolbox.tools or list(map(described_tool, self._logged.tools))

    @cached_property
    def exemplars(self) -> Sequence[Example]:
        return [redact_example(one, self.redact or str) for one in self.unredacted_exemplars]

    @cached_property
    def unredacted_exemplars(self) -> list[Example]:
        return list(read_records(self.settings.exemplars, Example)) if self.settings.exemplars else []

    @cached_property
    def redact(self) -> Redact | None:
        if not (path := self.settings.redact):
            return None
        function = load_function(path, "redact")

        def redact(text: str) -> str:
            with blaming(path):
                if not isinstance(result := function(text), str):
                    raise TypeError(f"redact must return text, not {type(result).__name__}")
                return well_formed(result)

        return redact

    @cached_property
    def score_function(self) -> Callable[..., Any] | None:
        return load_function(self.scoring.function, "score") if self.scoring.function else None

    @cached_property
    def tasks(self) -> Tasks:
        settings = self.settings
        given, apart = self._read(settings.tasks, settings.split), self._read(settings.eval_tasks, settings.eval_split)
        logged = {task.id: self._as_scored(task) for task in imported_tasks(self._folder)}
        # A log may say which side a task of the user's file is on.
        given = [_placed(task, logged.pop(task.id, None)) for task in given]
        known = {name for task in (*given, *apart) for name in (task.id, task.question_key)}
        imported = [task for task in logged.values() if known.isdisjoint((task.id, task.question_key))]
        sides = {
            side: [task for task in (*given, *imported) if task.split == side] for side in (None, "validation", "test")
        }
        held_out, validation = apart + sides["test"], sides["validation"]
        if not held_out:
            held_out, validation = validation, []
        if not apart:
            held_out += hold_out(sides[None], settings.eval_share, self._config.seed)
        tasks = Tasks(given, held_out, imported, validation)
        for example in self.unredacted_exemplars:
            if tasks.overlaps(Task(id="", question=example.question).question_key):
                raise InputError(
                    f"{settings.exemplars}: {example.question!r} is also an evaluation task. Remove one of the two."
                )
        return tasks

    def _as_scored(self, task: Task) -> Task:
        """A logged answer is a target only for want of any scorer that could tell right from wrong."""
        if task.logged_answer and (self.scoring.function or self.scoring.uses_judge):
            return task.model_copy(update={"answers": [], "logged_answer": False})
        return task

    def take_in_logs(self) -> None:
        """Read again what an import has written."""
        self._logged = imported_agent(self._folder)
        self.instructions = self.instructions if self.settings.instructions else self._logged.instructions
        for name in "tasks", "tools":
            vars(self).pop(name, None)

    def _read(self, path: Path | None, split: str | None) -> list[Task]:
        settings = self.settings
        has_logs = bool(settings.logs) or self._folder.imported_tasks.exists()
        if path and not path.exists() and self._folder.episodes.exists():
            raise InputError(
                f"{path}: no such file. If it has moved, set env.tasks or env.eval_tasks to its new place."
            )
        if path:
            return read_tasks(path, settings.columns, settings.sheet, lenient=has_logs)
        if settings.dataset and split:
            return hub_tasks(settings.dataset, settings.subset, split, settings.columns)
        return []

    @cached_property
    def identity(self) -> dict[str, Any]:
        settings = self.settings
        optional = {
            "mcp": {name: [server.command, server.args] for name, server in settings.mcp.items()},
            "effects": settings.effects == "real" and "real",
            "files": self._folder.contents.counting(support_digest(self._config, self._folder)),
        }
        return {"tools": settings.tools and code_digest(settings.tools)} | {k: v for k, v in optional.items() if v}

    def task_identity(self, task: Task) -> list[Any]:
        picks_exemplars = any(one.only_for for one in self.unredacted_exemplars)
        return [*task.shown, task.kind] if picks_exemplars else task.shown

    def scoring_identity(self, task: Task) -> str:
        expected = task.model_dump(include={"answers", "required", "forbidden"})
        judge = self._config.judge if self.needs_judge(task) else None
        weights = self._folder.model_identity(judge) if judge else []
        metadata = task.metadata if self.scoring.function else None
        return digest(self._scorer_identity, judge and judge.model, expected, metadata, *weights)

    @cached_property
    def _scorer_identity(self) -> list[Any]:
        function = self.scoring.function
        modules = self._folder.contents.counting(modules_digest(function))
        return [shaping("score", self.scoring), function and code_digest(function), *modules]

    def was_misjudged(self, episode: Episode, task: Task) -> bool:
        is_approved = episode.success and episode.verdict
        is_redacted = episode.redacted_from or (self.redact and self.recording)
        if self.scoring.function or self.needs_judge(task) or is_approved or is_redacted:
            return False
        if forbidden_calls(episode, task) or missing_calls(episode, task):
            return episode.success is not False
        if not task.answers:
            return bool(task.required) and episode.success != (episode.stop_reason == "finished")
        score = score_answer(episode.answer, task.answers, self.scoring)
        return (score.success, score.f1) != (episode.success, episode.f1)

    def needs_judge(self, task: Task) -> bool:
        method = self.scoring.method
        return method == "judge" or (method != "function" and not task.answers and self.scoring.unanswered == "judge")

    def can_score(self, task: Task) -> bool:
        return bool(task.answers or task.required or self.scoring.function or self.needs_judge(task))

    def can_run(self, task: Task) -> bool:
        needed = {one["function"]["name"] for one in task.tools} or {tool.name for tool in self.tools}
        return needed <= {tool.name for tool in self.toolbox.tools}

    def check_effects(self) -> None:
        if self.toolbox.unmarked:
            raise InputError(self.toolbox.unmarked)

    def check_bulk_use(self) -> None:
        if self.settings.effects != "real":
            for tool in self.tools:
                if tool.has_effects and not (tool.stand_in or tool.unmarked):
                    raise InputError(
                        f"The tool {tool.name} has effects, and no stand-in. Give it one in the tools file's EFFECTS, "
                        "or set env.effects to real."
                        + " If it is an MCP tool that only reads, list it in its server's read_only."
                        * bool(self.settings.mcp)
                    )
        names = [tool.name.lower() for tool in self.tools]
        for task in (*self.tasks.collect, *self.tasks.held_out):
            for name, _ in CALL.findall(" ".join([*task.required, *task.forbidden])):
                if name.lower() not in names:
                    raise InputError(
                        f"The task {task.id} lists {name!r}, which is no tool. {did_you_mean(name, names)}"
                    )
        if self.settings.results == "replay" and not self._folder.whole.tool_results.exists():
            raise InputError("env.results is replay, but this run has recorded nothing. Set it to record first.")
        if missing := [path for path in self.settings.files if not path.exists()]:
            raise InputError(f"env.files: {missing[0]} does not exist")
        _ = self.score_function, self.redact  # a fault in either should not wait for the first paid episode

    @cached_property
    def recording(self) -> Recording | None:
        mode = self.settings.results
        return None if mode == "live" else Recording(self._folder.tool_results, self.redact, may_call=mode == "record")

    @cached_property
    def effect_log(self) -> EffectLog:
        return EffectLog(self._folder.effects, self.redact)

    def start(self, task: Task) -> Session:
        return _Session(self, task)

    def close(self) -> None:
        self._resources.close()


def _placed(task: Task, logged: Task | None) -> Task:
    if not logged:
        return task
    return task.model_copy(update={"split": safer_side(task.split, logged.split), "group": task.group or logged.group})


class _Session(Session):
    def __init__(self, env: ToolsEnv, task: Task) -> None:
        self._env, self._task = env, task
        self._effects: set[str] = set()

    @cached_property
    def tools(self) -> Sequence[Tool]:  # type: ignore[override]
        """Loaded late, as most scoring runs no code."""
        offered = {one["function"]["name"] for one in self._task.tools}
        return [tool for tool in self._env.tools if tool.name in offered] if offered else self._env.tools

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(lambda: self._env.toolbox.new_state(), isolated=True)

    async def approve(self, tool: Tool, step: Step) -> None:
        if not tool.has_effects:
            return
        # Even a call that failed or timed out may have had its effect.
        if (call := digest(step.tool, step.input)) in self._effects:
            raise NotRun(f"{tool.name} was already called with this input, and is not run again.")
        self._effects.add(call)
        if self.permit and not await self.permit(step):
            raise NotRun(f"{tool.name} was not allowed, and was not run.")

    def allow_repeats(self) -> None:
        self._effects.clear()

    async def restore(self, steps: Sequence[Step]) -> None:
        made = (canonical(step, self.tools) for step in steps if step.fault != "not_run")
        self._effects |= {digest(step.tool, step.input) for step in made}
        await super().restore(steps)

    async def call(self, tool: Tool, arguments: Arguments) -> str:
        env, for_real = self._env, partial(tool.call, arguments, self.workspace)
        if self.permit:
            return await for_real()
        if not tool.has_effects:
            is_recorded = self.name and not tool.stateful
            return await (
                env.recording.result(tool, arguments, for_real) if is_recorded and env.recording else for_real()
            )
        if self.name and env.settings.effects == "real":
            return await env.effect_log.result(self.name, tool, arguments, for_real)
        if tool.stand_in is None:
            raise NotRun(f"{tool.name} has effects, and was not run.")
        return await tool.stand_in.call(arguments, self.workspace)

    async def grade(self, episode: Episode) -> None:
        """A task that needs the judge is left unscored, unless it has failed already."""
        env, task = self._env, self._task
        forbidden, missing = forbidden_calls(episode, task), missing_calls(episode, task)
        episode.forbidden_calls = len(forbidden)
        score = await self._outcome(episode)
        if forbidden or missing:
            reason = f"made a forbidden call of {forbidden[0].tool}" if forbidden else f"never called {missing[0]}"
            score = replace(score or Score(False), success=False, reason=reason)
        if score:
            score.mark(episode)
        if score or not env.needs_judge(task):
            episode.scored_by = env.scoring_identity(task)

    async def _outcome(self, episode: Episode) -> Score | None:
        env, task = self._env, self._task
        if (function := env.score_function) and env.scoring.function:
            copy = episode.model_copy(deep=True)
            with blaming(env.scoring.function):
                result = await self.workspace.run(lambda: function(copy, task, self.workspace.state))
                if result not in (True, False):
                    raise TypeError(f"score must return True or False, not {result!r:.40}")
                changed = getattr(function, "__globals__", {}).get("changed")
                is_changed = (
                    bool(await self.workspace.run(lambda: changed(self.workspace.state)))
                    if inspect.isfunction(changed)
                    else None
                )
            return Score(bool(result), changed=is_changed)
        if env.needs_judge(task):
            return None if episode.answer else Score(False)
        if task.answers:
            # A recorded result is redacted before the model sees it.
            as_seen = map(env.redact, episode.expected) if env.redact and env.recording else ()
            return score_answer(episode.answer, [*episode.expected, *as_seen], env.scoring)
        return Score(episode.stop_reason == "finished") if task.required else None

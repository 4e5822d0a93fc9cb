"""What the web page calls. These routes are the page's own, and are no public interface."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from textwrap import shorten
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field, field_validator

from reactune.core.errors import InputError
from reactune.core.messages import Message
from reactune.core.records import FINISH, Episode, Key, Step, Task, final_answer
from reactune.core.redaction import redact_episode
from reactune.envs.base import Env
from reactune.evaluation.arms import Live
from reactune.providers.openai_chat import Body, read_tools
from reactune.rollout.loop import OnStep, run_episode
from reactune.rollout.plans import Job
from reactune.scoring.answers import mentions
from reactune.server.api.streams import event_stream
from reactune.server.guard import Refusal
from reactune.server.students import MAIN, students_of
from reactune.server.ui.corrections import Corrections
from reactune.server.ui.library import Library, WhyDropped
from reactune.store.folder import RunFolder

PAGE_SIZE = 50

Side = Literal["tuned", "few-shot"]


class Draft(Body):
    question: str
    history: list[Message] = Field([])
    steps: list[Step] = Field([])
    system: str = ""
    tools: list[dict[str, Any]] = Field([])
    corrects: Key | None = None

    @field_validator("question")
    @classmethod
    def _not_blank(cls, question: str) -> str:
        if not question.strip():
            raise Refusal(400, "invalid_request", "Type a question first.")
        return question

    def task(self) -> Task:
        return Task(
            id="", question=self.question, history=self.history, system=self.system, tools=read_tools(self.tools)
        )


class Save(BaseModel):
    file: str
    key: Key
    dropped: str | None
    """Why the filters keep it out of training."""


class Removal(Body):
    key: Key


class Question(Draft):
    side: Side
    thought: str | None = None


def _why_refused(episode: Episode, task: Task, env: Env) -> str:
    """The scorer's own reason, and all that the task says of a right episode."""
    wanted = {
        "Expected answer": " or ".join(episode.expected),
        "Required calls": ", ".join(task.required),
        "Forbidden calls": ", ".join(task.forbidden),
    }
    is_other_answer = episode.expected and not any(mentions(episode.answer or "", one) for one in episode.expected)
    # A score function, or an environment, finds what else it wants among the task's other fields.
    if task.metadata and not (episode.verdict or is_other_answer):
        wanted["The task's data"] = shorten(json.dumps(task.metadata, ensure_ascii=False), 600)
    reason = f": {episode.verdict.rstrip('.')}" if episode.verdict else ""
    details = (f"{name}: {value}" for name, value in (wanted | {"Scored by": env.scorer}).items() if value)
    return "\n".join([f"Not saved, since the scorer fails it{reason}.", *details])


def page_routes(
    few_shot: Callable[[], Awaitable[Live]], env: Env, folder: RunFolder, why_dropped: WhyDropped
) -> APIRouter:
    router = APIRouter(prefix="/api", include_in_schema=False)
    library, corrections = Library(folder, why_dropped), Corrections(folder)

    def original_of(draft: Draft) -> Episode | None:
        return (library.find(draft.corrects) or corrections.find(draft.corrects)) if draft.corrects else None

    @router.post("/ask")
    async def ask(asked: Question, http: Request) -> Any:
        if not (served := students_of(http).get(MAIN)):
            raise Refusal(503, "no_student", "No student is loaded yet.")

        async def run(on_step: OnStep) -> Episode:
            live, task = served.live if asked.side == "tuned" else await few_shot(), asked.task()
            original = original_of(asked)
            world = task_of(asked, original) if original else task  # a benchmark's task has a world of its own
            agent, policy = live.arm.agent, live.arm.agent.policy(live.model, thought=asked.thought)
            # With no permit, stand-ins run: a question goes to two models, and may be run on many times.
            return await run_episode(
                Job(task, start=asked.steps),
                agent.start(world),
                policy,
                agent.config,
                source="student",
                on_step=on_step,
            )

        return event_stream(
            run, [], lambda step: {"step": step.model_dump()}, lambda one: [{"episode": one.model_dump()}]
        )

    def task_of(draft: Draft, original: Episode | None) -> Task:
        """With its id and what it expects, wherever those are known."""
        own, known = draft.task(), {}
        with suppress(InputError):  # the tasks are not needed to serve
            known = {task.id: task for task in env.tasks.held_out} | env.tasks.by_id
        if original:
            stored = {"id": original.task_id if original.expected else "", "answers": original.expected}
            return known.get(original.task_id) or own.model_copy(update=stored | {"kind": original.kind})
        alike = (task for task in known.values() if task.question_key == own.question_key)
        return next(alike, own)

    async def check_not_wrong(episode: Episode, task: Task) -> None:
        async with aclosing(env.start(task)) as session:
            await session.restore(episode.steps)
            await session.grade(episode)
        if episode.success is False:
            raise Refusal(400, "invalid_request", _why_refused(episode, task, env))

    @router.post("/corrections")
    async def save(draft: Draft) -> Save:
        if not draft.steps or draft.steps[-1].tool != FINISH:
            raise Refusal(400, "invalid_request", "Only an episode that ends in an answer can be saved.")
        original = original_of(draft)
        task = task_of(draft, original)
        episode = Episode.of(draft.task(), source="student", steps=draft.steps, answer=final_answer(draft.steps[-1]))
        episode.task_id, episode.kind = task.id or task.question_key, task.kind
        episode.expected = [] if task.logged_answer else task.answers
        if original:
            episode.task_id, episode.world, episode.opening = original.task_id, original.world, original.opening
            episode.redacted_from, episode.user_goal = original.redacted_from, original.user_goal
            episode.expected = original.expected if original.redacted_from else episode.expected
            episode.corrects = original.corrects if original.key[1:3] == episode.key[1:3] else original.key
        if task.id and not task.logged_answer:
            await check_not_wrong(episode, task)
        episode.success, episode.score, episode.verdict = True, 1.0, "approved on the web page"
        key = corrections.save(redact_episode(episode, env.redact))
        dropped = next((one.dropped for one in await asyncio.to_thread(saves) if one.key == key), None)
        return Save(file=folder.corrections.name, key=key, dropped=dropped)

    @router.get("/corrections")
    def saves() -> list[Save]:
        return [
            Save(file=folder.corrections.name, key=one.episode.key, dropped=one.why if one.fate == "dropped" else None)
            for one in library.entries()
            if one.is_saved
        ]

    @router.post("/corrections/remove")
    async def remove(removal: Removal) -> None:
        corrections.remove(removal.key)

    @router.get("/episodes")
    def episodes(
        fate: str = "", text: str = "", start: Annotated[int, Query(ge=0)] = 0, count: int = 0
    ) -> dict[str, Any]:
        found = [entry for entry in library.entries() if entry.matches(fate, text)]
        return {"total": len(found), "entries": found[start : start + max(count, PAGE_SIZE)]}

    return router

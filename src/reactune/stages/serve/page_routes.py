"""What the web page calls. These routes are the page's own, and are no public interface."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from reactune.core.messages import Message
from reactune.core.records import FINISH, Episode, Step, Task, final_answer
from reactune.core.redaction import redact_episode
from reactune.envs.base import Env
from reactune.rollout.arms import Live
from reactune.rollout.loop import OnStep, run_episode
from reactune.rollout.plans import Job
from reactune.stages.serve.guard import Refusal
from reactune.stages.serve.library import Library
from reactune.stages.serve.streams import event_stream
from reactune.store.folder import RunFolder
from reactune.wire.openai_chat import Body, read_tools

PAGE_SIZE = 50

Side = Literal["tuned", "few-shot"]


class Draft(Body):
    question: str = Field(pattern=r"\S")
    history: list[Message] = Field([])
    steps: list[Step] = Field([])
    system: str = ""
    tools: list[dict[str, Any]] = Field([])

    def task(self) -> Task:
        return Task(
            id="", question=self.question, history=self.history, system=self.system, tools=read_tools(self.tools)
        )


class Question(Draft):
    side: Side
    thought: str | None = None


def page_routes(open_side: Callable[[Side], Awaitable[Live]], env: Env, folder: RunFolder) -> APIRouter:
    router, library = APIRouter(prefix="/api", include_in_schema=False), Library(folder)

    @router.post("/ask")
    async def ask(asked: Question) -> Any:
        async def run(on_step: OnStep) -> Episode:
            live, task = await open_side(asked.side), asked.task()
            agent, policy = live.arm.agent, live.arm.agent.policy(live.model, thought=asked.thought)
            # With no permit, stand-ins run: a question goes to two models, and may be run on many times.
            return await run_episode(
                Job(task, start=asked.steps), agent.start(task), policy, agent.config, source="student", on_step=on_step
            )

        return event_stream(
            run, [], lambda step: {"step": step.model_dump()}, lambda one: [{"episode": one.model_dump()}]
        )

    @router.post("/corrections")
    async def save(draft: Draft) -> dict[str, str]:
        if not draft.steps or draft.steps[-1].tool != FINISH:
            raise Refusal(400, "invalid_request", "Only an episode that ends in an answer can be saved.")
        episode = Episode.of(draft.task(), source="student", steps=draft.steps, answer=final_answer(draft.steps[-1]))
        episode.task_id = episode.question_key
        episode.success, episode.score, episode.verdict = True, 1.0, "approved on the web page"
        library.add_correction(redact_episode(episode, env.redact))
        return {"file": folder.corrections.name}

    @router.get("/episodes")
    def episodes(fate: str = "", text: str = "", start: Annotated[int, Query(ge=0)] = 0) -> dict[str, Any]:
        wanted = text.casefold()
        found = [
            entry
            for entry in library.entries()
            if fate in ("", entry.fate) and wanted in f"{entry.episode.question} {entry.why}".casefold()
        ]
        return {"total": len(found), "entries": found[start : start + PAGE_SIZE]}

    return router

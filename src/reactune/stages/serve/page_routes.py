"""What the web page calls. These routes are the page's own, and are no public interface."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import Field

from reactune.agent.actions import final_answer
from reactune.agent.loop import OnStep
from reactune.data.folder import RunFolder
from reactune.data.records import FINISH, Episode, Message, Step, Task
from reactune.data.redaction import redact_episode
from reactune.envs.base import Env
from reactune.stages.serve.guard import Refusal
from reactune.stages.serve.library import Library
from reactune.stages.serve.live import Live
from reactune.stages.serve.protocol import Body
from reactune.stages.serve.streams import event_stream

PAGE_SIZE = 50

Side = Literal["tuned", "few-shot"]


class Draft(Body):
    question: str = Field(pattern=r"\S")
    history: list[Message] = Field([])
    steps: list[Step] = Field([])

    def task(self) -> Task:
        task = Task(id="", question=self.question, history=self.history)
        return task.model_copy(update={"id": task.wording})


class Question(Draft):
    side: Side
    thought: str | None = None


def page_routes(open_side: Callable[[Side], Awaitable[Live]], env: Env, folder: RunFolder) -> APIRouter:
    router, library = APIRouter(prefix="/api", include_in_schema=False), Library(folder)

    @router.post("/ask")
    async def ask(asked: Question) -> Any:
        async def run(on_step: OnStep) -> Episode:
            live, task = await open_side(asked.side), asked.task()
            policy = live.arm.agent.policy(live.model, thought=asked.thought)
            # With no permit, stand-ins run: a question goes to two models, and may be run on many times.
            return await live.answer(task, live.arm.agent.start(task), on_step, policy=policy, start=asked.steps)

        return event_stream(
            run, [], lambda step: {"step": step.model_dump()}, lambda one: [{"episode": one.model_dump()}]
        )

    @router.post("/corrections")
    async def save(draft: Draft) -> dict[str, str]:
        if not draft.steps or draft.steps[-1].tool != FINISH:
            raise Refusal(400, "invalid_request", "Only an episode that ends in an answer can be saved.")
        episode = Episode.of(draft.task(), source="student", steps=draft.steps, answer=final_answer(draft.steps[-1]))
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

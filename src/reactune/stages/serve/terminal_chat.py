"""Asking in a terminal, where the person approves each effect or, by hand, plays the tools."""

import json
from collections.abc import Iterable
from itertools import count

from reactune.core.errors import InputError
from reactune.core.events import Observer
from reactune.core.messages import Message, exchange
from reactune.core.records import Episode, Task
from reactune.core.text import well_formed
from reactune.envs.base import Session
from reactune.rollout.arms import Live
from reactune.rollout.context import RunContext
from reactune.rollout.loop import run_episode
from reactune.rollout.plans import Job
from reactune.tools.tool import Arguments, Tool, as_json


def _spelt(tool: Tool, arguments: Arguments) -> str:
    return f"{tool.name}({json.dumps(as_json(arguments), ensure_ascii=False)})"


class ManualSession(Session):
    """No tool runs. Where none is declared yet, the model may call any that its instructions describe."""

    def __init__(self, tools: Iterable[Tool], observer: Observer) -> None:
        self.tools, self._observer, self._typed = list(tools), observer, ""

    def find(self, name: str) -> Tool | None:
        return super().find(name) if self.tools else _AnyInput(name, "", {}, None)

    def runs(self, tool: Tool) -> bool:
        return True

    async def approve(self, tool: Tool, arguments: Arguments) -> None:
        if (typed := self._observer.ask(f"Result of {_spelt(tool, arguments)}: ")) is None:
            raise InputError("No result was typed.")
        self._typed = typed

    async def call(self, tool: Tool, arguments: Arguments) -> str:
        return self._typed


class _AnyInput(Tool):
    def bind(self, given: str | Arguments) -> Arguments:
        return given if isinstance(given, dict) else {"input": given}


async def converse(questions: Iterable[str], arm: str, run: RunContext, *, manual: bool) -> list[Episode]:
    """Each question follows on from those before it."""
    observer = run.observer

    async def permit(tool: Tool, arguments: Arguments) -> bool:
        typed = observer.ask(f"{_spelt(tool, arguments)} has effects. Run it? [y/N] ")
        return (typed or "").strip().lower() in ("y", "yes")

    async def answer(task: Task) -> Episode:
        session = ManualSession(live.arm.agent.prompt.tools, observer) if manual else live.arm.agent.start(task)
        session.permit, numbers = permit, count()
        agent, show = live.arm.agent, lambda step: observer.step(task, next(numbers), step)
        return await run_episode(
            Job(task), session, agent.policy(live.model), agent.config, source=live.arm.source, on_step=show
        )

    episodes: list[Episode] = []
    history: list[Message] = []
    async with Live.open(arm, run) as live:
        for question in map(well_formed, questions):
            episodes.append(episode := await answer(Task(id="", question=question, history=history)))
            if episode.answer is not None:
                history = history + exchange(question, episode.answer)
            else:
                observer.outcome(episode)
                history = [] if episode.stop_reason == "context_full" else history
    return episodes

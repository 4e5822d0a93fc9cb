"""Asking in a terminal, where the person approves each effect or, by hand, plays the tools."""

import json
from collections.abc import Iterable
from contextlib import aclosing
from itertools import count

from reactune.config import Config
from reactune.data.folder import RunFolder
from reactune.data.records import Episode, Message, Task, exchange
from reactune.data.text import well_formed
from reactune.envs.base import Env, Session
from reactune.envs.tools import Arguments, Tool, as_json
from reactune.envs.workspace import Workspace
from reactune.errors import InputError
from reactune.events import Observer
from reactune.stages.serve.live import Live


def _spelt(tool: Tool, arguments: Arguments) -> str:
    return f"{tool.name}({json.dumps(as_json(arguments), ensure_ascii=False)})"


class ManualSession(Session):
    """No tool runs. Where none is declared yet, the model may call any that its instructions describe."""

    def __init__(self, tools: Iterable[Tool], observer: Observer) -> None:
        self.tools, self._observer, self._typed = list(tools), observer, ""

    def find(self, name: str) -> Tool | None:
        return super().find(name) if self.tools else _AnyInput(name, "", {}, _never_run)

    async def approve(self, tool: Tool, arguments: Arguments) -> None:
        if (typed := self._observer.ask(f"Result of {_spelt(tool, arguments)}: ")) is None:
            raise InputError("No result was typed.")
        self._typed = typed

    async def call(self, tool: Tool, arguments: Arguments) -> str:
        return self._typed


async def _never_run(arguments: Arguments, workspace: Workspace) -> None: ...


class _AnyInput(Tool):
    def bind(self, given: str | Arguments) -> Arguments:
        return given if isinstance(given, dict) else {"input": given}


async def converse(
    questions: Iterable[str], arm: str, config: Config, env: Env, folder: RunFolder, observer: Observer, *, manual: bool
) -> list[Episode]:
    """Each question follows on from those before it."""

    async def permit(tool: Tool, arguments: Arguments) -> bool:
        typed = observer.ask(f"{_spelt(tool, arguments)} has effects. Run it? [y/N] ")
        return (typed or "").strip().lower() in ("y", "yes")

    async def answer(task: Task) -> Episode:
        session = ManualSession(live.arm.agent.prompt.tools, observer) if manual else live.arm.agent.start(task)
        session.permit, numbers = permit, count()
        return await live.answer(task, session, lambda step: observer.step(task, next(numbers), step))

    episodes: list[Episode] = []
    history: list[Message] = []
    async with aclosing(await Live.open(arm, config, env, folder, observer)) as live:
        for question in map(well_formed, questions):
            episodes.append(episode := await answer(Task(id="ask", question=question, history=history)))
            if episode.answer is not None:
                history = history + exchange(question, episode.answer)
            else:
                observer.outcome(episode)
                history = [] if episode.stop_reason == "context_full" else history
    return episodes

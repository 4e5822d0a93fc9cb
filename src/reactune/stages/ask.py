"""Asking in a terminal, where the person approves each effect or, by hand, plays the tools."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

from reactune.core.errors import InputError
from reactune.core.events import Observer
from reactune.core.records import Episode, Step, Task
from reactune.core.text import well_formed
from reactune.envs.base import Session
from reactune.envs.safeguards import can_run
from reactune.evaluation.arms import Live
from reactune.rollout.context import RunContext
from reactune.rollout.loop import run_episode
from reactune.rollout.plans import Job
from reactune.rollout.users import User
from reactune.tools.tool import Arguments, Tool


def _spelt(step: Step) -> str:
    return f"{step.tool}({step.input_text})"


class ManualSession(Session):
    """No tool runs. Where none is declared yet, the model may call any that its instructions describe."""

    def __init__(self, tools: Iterable[Tool], observer: Observer) -> None:
        self.tools, self._observer, self._typed = (
            [replace(tool, stateful=True) for tool in tools],
            observer,
            deque[str](),
        )

    def find(self, name: str) -> Tool | None:
        return super().find(name) if self.tools else _AnyInput(name, "", {}, None, stateful=True)

    def runs(self, tool: Tool) -> bool:
        return True

    async def approve(self, tool: Tool, step: Step) -> None:
        if (typed := self._observer.ask(f"Result of {_spelt(step)}: ")) is None:
            raise InputError("No result was typed.")
        self._typed.append(typed)

    async def call(self, tool: Tool, arguments: Arguments) -> str:
        return self._typed.popleft()


class _AnyInput(Tool):
    def bind(self, given: str | Arguments) -> Arguments:
        return given if isinstance(given, dict) else {"input": given}

    canonical = bind


class Person(User):
    is_patient = True

    def __init__(self, messages: Iterator[str], session: Session, observer: Observer) -> None:
        self._messages, self._session, self._observer = messages, session, observer
        self.has_left = False

    async def speak(self, episode: Episode) -> str | None:
        if episode.answer is None:
            self._observer.outcome(episode)
        self._session.allow_repeats()
        message = next(self._messages, None)
        self.has_left = message is None
        return message


async def converse(typed: Iterable[str], arm: str, run: RunContext, *, manual: bool) -> list[Episode]:
    """One episode, unless a full context or a fault ends it while there is more to say."""
    observer, messages = run.observer, map(well_formed, typed)

    async def permit(step: Step) -> bool:
        thought = f"Thought: {step.thought}\n" if step.thought else ""
        said = observer.ask(f"{thought}{_spelt(step)} has effects. Run it? [y/N] ") or ""
        return said.strip().lower() in ("y", "yes")

    async def talk(task: Task) -> bool:
        """Return whether the person has left."""
        agent, numbers = live.arm.agent, count()
        by_hand = manual or not can_run(run.env, task)
        session = ManualSession(agent.prompt.tools, observer) if by_hand else agent.start(task)
        session.permit, person = permit, Person(messages, session, observer)

        def show(step: Step) -> None:
            observer.step(task, next(numbers), step)

        job, policy = Job(task, user=person), agent.policy(live.model)
        episodes.append(await run_episode(job, session, policy, agent.config, source=live.arm.source, on_step=show))
        if not person.has_left:
            observer.outcome(episodes[-1])
        return person.has_left

    episodes: list[Episode] = []
    async with Live.open(arm, run) as live:
        for question in messages:
            if await talk(Task(id="", question=question)):
                break
    return episodes

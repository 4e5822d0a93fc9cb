"""What the stages say while they work. This base class listens and shows nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

from reactune.core.funnel import Funnel
from reactune.core.records import Episode, Step, Task


class Observer:
    def heading(self, text: str) -> None:
        """A stage begins."""

    def note(self, text: str) -> None:
        """Something that the user should know."""

    def step(self, task: Task, number: int, step: Step) -> None:
        """A step of an episode that is being shown. The first has the number 0."""

    def outcome(self, episode: Episode) -> None:
        """The episode that was being shown has ended."""

    def funnel(self, funnel: Funnel) -> None:
        """The filters have run."""

    @contextmanager
    def progress(self, label: str, done: int, total: int) -> Iterator[None]:
        """Work of known size is under way."""
        yield

    def advance(self, done: int, status: str) -> None:
        """The work under way has moved on."""

    def ask(self, prompt: str) -> str | None:
        """A line from the person at the terminal. None if there is no one, or they have left."""
        return None

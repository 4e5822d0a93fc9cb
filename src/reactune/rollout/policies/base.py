"""What the loop needs of whoever picks the steps."""

from abc import ABC, abstractmethod

from reactune.core.records import Episode, Step


class Policy(ABC):
    """Serves one episode."""

    @abstractmethod
    async def next_steps(self, episode: Episode) -> list[Step]:
        """The calls of one reply."""

    async def back_off(self, episode: Episode) -> list[Step]:
        """A last try, once the episode has ended with no answer."""
        return []

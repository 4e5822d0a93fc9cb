"""Which of the agents in the store of traffic a run learns from."""

from collections.abc import Mapping
from dataclasses import dataclass

from reactune.config.schema import ALL_AGENTS
from reactune.logs.logged import Logged
from reactune.rollout.context import RunContext
from reactune.stages.importing.progress import Progress
from reactune.traffic.agents import OWN, Profile

Known = Mapping[str, tuple[Profile, int]]
"""By name, with the number of requests of each."""


@dataclass(frozen=True)
class OwnAgents:
    names: tuple[str, ...] | None
    """None for any."""
    words: str = ""
    """Those that the system prompt must hold."""

    @classmethod
    def of(cls, setting: str | None, main: str | None, known: Known) -> "OwnAgents":
        if not setting:
            return cls((OWN, main) if main else (OWN,))
        if setting == ALL_AGENTS:
            return cls(None)
        names = tuple(name.strip() for name in setting.split(","))
        return cls(names) if known.keys() >= set(names) else cls(None, setting)

    def wrote(self, piece: Logged) -> bool:
        return self.words in piece.system if self.names is None else piece.labels.agent in self.names


def choose_main_agent(run: RunContext, progress: Progress, known: Known) -> None:
    if progress.is_a_guess and not run.folder.adapter.exists():
        progress.agent = _likest(Profile.of("", []), known)
    elif progress.agent not in known:
        own = Profile.of(run.env.instructions, [tool.schema for tool in run.env.tools])
        progress.agent, progress.is_a_guess = _likest(own, known), not (own.words or own.tools)


def _likest(own: Profile, known: Known) -> str | None:
    """The one most like what the run already knows. Failing that, the busiest, and by choice one that has tools."""
    ranks = {
        name: (bool(own.words or own.tools) and own.likeness(one) > 0, bool(one.tools), requests)
        for name, (one, requests) in known.items()
        if not (own.tools and one.tools and own.tools.isdisjoint(one.tools))
    }
    return max(ranks, key=ranks.__getitem__, default=None)

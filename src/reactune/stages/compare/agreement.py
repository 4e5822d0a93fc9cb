"""From replayed conversations to the figures of agreement."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, cast

from reactune.core.records import FINISH, Episode, Step
from reactune.evaluation.evaluation import Evaluation
from reactune.evaluation.replay import paired_turns, target_turns
from reactune.evaluation.report import Agreement, Comparison, Rate, Replay, ToolAgreement
from reactune.evaluation.statistics import clustered_comparison, clustered_rate
from reactune.rollout.plans import Job
from reactune.scoring.calls import same_calls
from reactune.scoring.copying import Copying
from reactune.scoring.seen import Seen

MEASURES = ("decision", "tool", "arguments")


@dataclass(frozen=True)
class ReplayedTurn:
    job: Job
    place: int
    logged: Sequence[Step]
    own: Sequence[Step]
    unseen: str | None
    """An identifier in its own steps that stands nowhere before."""

    @property
    def name(self) -> tuple[str, int, int]:
        return self.job.task.id, self.job.sample, self.place

    @property
    def cluster(self) -> str:
        """Conversations of one scenario are alike, so they count together."""
        return self.job.task.group or self.job.task.id

    @property
    def logged_tool(self) -> str | None:
        return None if self.logged[0].tool == FINISH else self.logged[0].tool

    @property
    def decision(self) -> bool:
        return self.own[0].tool is not None and (self.own[0].tool == FINISH) == (self.logged_tool is None)

    @property
    def tool(self) -> bool | None:
        return {step.tool for step in self.own} == {step.tool for step in self.logged} if self.logged_tool else None

    @property
    def arguments(self) -> bool | None:
        return same_calls(self.own, self.logged) if self.logged_tool else None


Replayed = Mapping[str, Sequence[ReplayedTurn]]
"""By arm."""


def replayed_turns(
    evaluation: Evaluation, episodes: Sequence[Episode], kept: Iterable[Episode]
) -> Iterator[ReplayedTurn]:
    agent = evaluation.arm.agent
    instructions = f"{agent.env.instructions}\n{[tool.schema for tool in agent.prompt.tools]}"
    copying = Copying(kept, instructions)
    for job, episode in zip(evaluation.jobs, episodes, strict=True):
        assert job.logged
        steps, seen, read = job.logged.steps, Seen(job.logged, instructions), 0
        for place, logged, own in paired_turns(job.logged, episode, agent):
            copying.follow(steps[read:place], seen)
            read = place
            yield ReplayedTurn(job, place, logged, own, copying.invented(own, seen, wary=True))


def summarise_replay(
    evaluations: Mapping[str, Evaluation],
    episodes: Mapping[str, Sequence[Episode]],
    replayed: Replayed,
    subject: str,
    margin: float,
) -> Replay:
    def failed(name: str) -> bool:
        return any(episode.stop_reason == "error" for episode in episodes[name])

    every = {turn.name: turn for own in replayed.values() for turn in own}.values()
    called = Counter(turn.logged_tool for turn in every if turn.logged_tool)
    return Replay(
        conversations=len({turn.name[:2] for turn in every}),
        clusters=len({turn.cluster for turn in every}),
        commonest_tool=max(called.values()) / called.total() if called else None,
        arms={name: _agreement(evaluations[name], episodes[name], own) for name, own in replayed.items()},
        comparisons={
            name: _paired(replayed[subject], own, margin, has_errors=failed(subject) or failed(name))
            for name, own in replayed.items()
            if name != subject and subject in replayed
        },
    )


def _clusters(replayed: Iterable[ReplayedTurn], outcome: Callable[[ReplayedTurn], int | None]) -> list[list[int]]:
    clusters: defaultdict[str, list[int]] = defaultdict(list)
    for turn in replayed:
        if (value := outcome(turn)) is not None:
            clusters[turn.cluster].append(value)
    return list(clusters.values())


def _agreement(evaluation: Evaluation, episodes: Sequence[Episode], replayed: Sequence[ReplayedTurn]) -> Agreement:
    def rates(some: Sequence[ReplayedTurn], measures: Sequence[str]) -> dict[str, Any]:
        return {measure: clustered_rate(_clusters(some, attrgetter(measure))) for measure in measures}

    arm, called = evaluation.arm, Counter(turn.logged_tool for turn in replayed if turn.logged_tool)
    limit = arm.agent.config.max_observation_chars
    return Agreement(
        model=str(arm.model.model),
        exemplars=arm.agent.prompt.exemplars_shown,
        unseen_values=cast(Rate, clustered_rate(_clusters(replayed, lambda turn: bool(turn.unseen)))),
        by_tool={
            tool: ToolAgreement(**rates([turn for turn in replayed if turn.logged_tool == tool], MEASURES[1:]))
            for tool, _ in called.most_common()
        },
        turns_left_out=sum(len(target_turns(job.logged, limit)) for job in evaluation.jobs if job.logged)
        - len(replayed),
        tokens=sum(episode.usage.total for episode in episodes) / len(replayed),
        **rates(replayed, MEASURES),
    )


def _paired(
    subject: Sequence[ReplayedTurn], other: Sequence[ReplayedTurn], margin: float, *, has_errors: bool
) -> dict[str, Comparison]:
    theirs = {turn.name: turn for turn in other}

    def gain(measure: str, turn: ReplayedTurn) -> int | None:
        ours = getattr(turn, measure) if turn.name in theirs else None
        return None if ours is None else int(ours - getattr(theirs[turn.name], measure))

    found = {}
    for measure in MEASURES:
        if one := clustered_comparison(_clusters(subject, partial(gain, measure)), margin):
            own = sum(bool(getattr(turn, measure)) for turn in subject if turn.name in theirs) / one.n
            one.rates, one.verdict = (own, own - one.difference), "withheld" if has_errors else one.verdict
            found[measure] = one
    return found

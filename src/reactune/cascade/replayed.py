"""What a cascade would have made of a logged conversation, given the student's proposal at each of its turns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from reactune.cascade.bill import Request, charges_left, cost_of, requests_of, tokens_of
from reactune.cascade.policy import TOO_LONG, Threshold, why_handed_over
from reactune.cascade.reply_judge import ReplyVerdicts
from reactune.cascade.routes import route_of
from reactune.core.records import FINISH, Charge, Episode, Step
from reactune.evaluation.evaluation import Evaluation
from reactune.evaluation.replay import paired_turns, target_turns
from reactune.models.api.prices import Prices
from reactune.rollout.context import RunContext
from reactune.rollout.policies.confidence import FreeWording
from reactune.scoring.calls import same_turn
from reactune.scoring.replies import turns_agree
from reactune.tools.tool import canonical


@dataclass(frozen=True)
class Proposal:
    steps: list[Step]
    route: str
    is_proven: bool
    """It is a read that the log makes before its next reply, the log's own write or words, or a reply that the judge
    finds as good."""
    is_right: bool
    """It is proven or, with no judge, a reply that gives the facts of the log's."""

    @property
    def confidence(self) -> float:
        return self.steps[0].confidence or 0


@dataclass
class Outcome:
    saved: set[int] = field(default_factory=set)
    """The places of the requests that the provider no longer gets."""
    wasted: dict[int, int] = field(default_factory=dict)
    """By place, the tokens of a read that the log never makes."""
    taken: list[Proposal] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


@dataclass
class ReplayedChat:
    logged: Episode
    requests: list[Request]
    reads: frozenset[str]
    read_tokens: Mapping[str, int]
    """What a needless call of each adds to every later request."""
    steps: list[Step]
    """The log's, spelt as the student's are."""
    proposals: dict[int, Proposal] = field(default_factory=dict)
    """By place."""
    too_long: set[int] = field(default_factory=set)

    def reads_ahead(self, place: int) -> dict[tuple[str | None, str], int]:
        """Each read of the log from this place up to its next reply, and where it is first made."""
        ahead: dict[tuple[str | None, str], int] = {}
        for number, step in enumerate(self.steps[place:], place):
            if step.tool == FINISH:
                break
            if step.tool in self.reads:
                ahead.setdefault(step.exact_call, number)
        return ahead

    def under(self, gate: Threshold) -> Outcome:
        """After a read that the log does not make just then, the teacher is taken to go on as it did."""
        outcome, made = Outcome(), set[int]()
        for request in self.requests:
            place, own = request.place, self.proposals.get(request.place)
            logged = set(range(place, place + len(request.steps)))
            if logged <= made:
                pass  # the student has read this ahead of the log
            elif not own:
                outcome.doubts.append(TOO_LONG if place in self.too_long else "not replayed")
            elif not gate(self.logged, own.steps):
                outcome.doubts.append(why_handed_over(own.steps, gate))
            else:
                outcome.taken.append(own)
                made |= self._read(own, place, outcome) if own.route in self.reads else logged
            if logged <= made:
                outcome.saved.add(place)
        return outcome

    def _read(self, own: Proposal, place: int, outcome: Outcome) -> set[int]:
        """Return the logged calls that it stands for."""
        ahead = self.reads_ahead(place)
        if needless := [step for step in own.steps if step.exact_call not in ahead]:
            outcome.wasted[place] = sum(self.read_tokens[str(step.tool)] for step in needless)
        return {ahead[step.exact_call] for step in own.steps if step.exact_call in ahead}

    def charges(self, outcome: Outcome) -> list[tuple[Charge, Prices]]:
        return charges_left(self.requests, outcome.saved, outcome.wasted)

    def cost(self, gate: Threshold) -> float:
        return cost_of(self.charges(self.under(gate)))


def replayed_chats(evaluation: Evaluation, free: FreeWording, run: RunContext) -> list[ReplayedChat]:
    agent, reads, verdicts = evaluation.arm.agent, run.env.reads, ReplyVerdicts(run)
    read_tokens = _usual_tokens([job.logged for job in evaluation.jobs if job.logged], reads)
    chats = []
    for job, episode in zip(evaluation.jobs, evaluation.episodes() or (), strict=True):
        logged = job.logged
        assert logged
        tools = agent.prompt.for_episode(logged).tools
        steps = [canonical(step, tools) for step in logged.steps]
        chat = ReplayedChat(logged, requests_of(logged, run), reads, read_tokens, steps)
        for place, theirs, own in paired_turns(logged, episode, agent):
            route, before = route_of(own, reads), logged.before(place)
            if route in reads:
                ahead = chat.reads_ahead(place)
                is_proven = is_right = all(step.exact_call in ahead for step in own)
            elif (verdict := verdicts.find(before, theirs, own)) is not None:
                is_proven = is_right = verdict
            else:
                is_proven = same_turn(own, theirs)
                is_right = turns_agree(own, theirs, before, free_replies=free.replies)
            chat.proposals[place] = Proposal(own, route, is_proven, is_right)
        targets = target_turns(logged, agent.config.max_observation_chars)
        chat.too_long = {turn.start for turn in targets} - chat.proposals.keys()
        chats.append(chat)
    return chats


def _usual_tokens(log: Sequence[Episode], reads: frozenset[str]) -> dict[str, int]:
    """The mean for a call of each read and its result or, for one that the log lacks, that for any call."""
    calls = [(step.tool, tokens_of([step])) for episode in log for step in episode.calls]
    usual = fmean([size for _, size in calls] or [0])
    return {name: round(fmean([size for tool, size in calls if tool == name] or [usual])) for name in reads}

"""Ways of attacking a task: one method, a vote among chains of thought, or one of those backed by the other."""

from collections.abc import Callable
from dataclasses import dataclass

from reactune.prompts.methods import ACT, COT, REACT, REACT_IM, STANDARD, Method
from reactune.rollout.policies.base import Policy
from reactune.rollout.policies.voting import ActThenVote, Vote, VoteThenAct


@dataclass(frozen=True)
class Strategy:
    method: Method
    """The one that acts, if any does."""
    with_vote: Callable[[Policy, Vote], Policy] | None = None
    """Combines that method's policy with a vote."""

    @property
    def methods(self) -> list[Method]:
        return [self.method, COT] if self.with_vote and self.method is not COT else [self.method]


# In the order in which arms run, so that the back-offs find the votes of `cot-sc`.
STRATEGIES = {
    "standard": Strategy(STANDARD),
    "cot": Strategy(COT),
    "cot-sc": Strategy(COT, lambda _, vote: vote),
    "act": Strategy(ACT),
    "react": Strategy(REACT),
    "react-im": Strategy(REACT_IM),
    "cot-sc-then-react": Strategy(REACT, VoteThenAct),
    "react-then-cot-sc": Strategy(REACT, ActThenVote),
}

"""What the filters did, as `funnel.json` stores it."""

from pydantic import BaseModel

from reactune.core.records import FORMAT_VERSION, Key, Source

REFUSED, REPEATED = "refused by the tool", "repeated action"
"""Two of the reasons for which a turn is masked."""


class FunnelStep(BaseModel):
    filter: str
    enabled: bool
    dropped: int
    left: int
    reasons: dict[str, int]
    masked: dict[str, int] = {}
    """By reason, the turns that stay as context and are not trained on."""


class Funnel(BaseModel):
    format_version: int = FORMAT_VERSION
    collected: int
    steps: list[FunnelStep]
    kept: int
    collected_by_source: dict[str, int]
    kept_by_source: dict[str, int]
    collected_by_kind: dict[str, int]
    kept_by_kind: dict[str, int]
    turns: int = 0
    """The agent's, in the kept episodes."""
    trained_turns: int = 0
    cut_results: int = 0
    """Those in the kept episodes that a prompt shows only in part."""

    @property
    def turns_in_words(self) -> str:
        counts = [item for step in self.steps for item in step.masked.items()]
        if (others := self.turns - self.trained_turns - sum(count for _, count in counts)) > 0:
            counts.append(("learnt elsewhere, or marked as not to be learnt", others))
        masked = "; ".join(f"{reason} {count:,}" for reason, count in counts)
        return (
            f"{self.trained_turns:,} of their {self.turns:,} turns are kept for training."
            + (f" Kept only as context: {masked}." if masked else "")
            + (f" Results cut at agent.max_observation_chars: {self.cut_results:,}." if self.cut_results else "")
        )

    def commonest_reasons(self) -> list[tuple[str, int]]:
        reasons = [item for step in self.steps for item in step.reasons.items()]
        return sorted(reasons, key=lambda item: -item[1])


class Dropped(BaseModel):
    task_id: str
    source: Source
    round: int
    sample: int
    filter: str
    reason: str

    @property
    def key(self) -> Key:
        return self.task_id, self.source, self.round, self.sample

"""Token rows from episodes. Each turn is trained after exactly the tokens that will later prompt it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import pyarrow as pa

from reactune.core.records import Episode, turns
from reactune.models.template import ChatTemplate
from reactune.prompts.prompt import Prompt
from reactune.rollout.agent import Agent

IGNORED = -100
_SCHEMA = pa.schema({"input_ids": pa.list_(pa.int32()), "labels": pa.list_(pa.int32())})
_ROWS_PER_BATCH = 256


@dataclass
class Row:
    input_ids: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)


def episode_rows(episode: Episode, agent: Agent, template: ChatTemplate) -> list[Row]:
    """The episode as each of the agent's methods would have it."""
    return [row for prompt in agent.prompts.values() for row in _rows(episode, prompt, template)]


def _rows(episode: Episode, prompt: Prompt, template: ChatTemplate) -> list[Row]:
    """A turn joins the row before it whenever that row is a prefix of its prompt, and else starts its own."""
    steps = prompt.method.steps(episode)
    if not (prompt.form.has_parallel_calls and template.has_parallel_calls):
        steps = [step.model_copy(update={"parallel": False}) for step in steps]
    rows: list[Row] = []
    for turn in turns(steps):
        # With the filter for them off, invalid steps stay in the context, but are never imitated.
        if any(not step.trained or step.invalid for step in steps[turn]):
            continue
        shown = template.prompt_ids(prompt.messages(episode, steps[: turn.start]))
        reply = template.reply_ids(prompt.reply(steps[turn]))
        if not rows or shown[: len(rows[-1].input_ids)] != rows[-1].input_ids:
            rows.append(Row())
        row = rows[-1]
        row.labels += [IGNORED] * (len(shown) - len(row.input_ids)) + reply
        row.input_ids = shown + reply
    return rows


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    """As an Arrow stream, which every rank maps into memory, and none has to hold."""
    path.parent.mkdir(parents=True, exist_ok=True)
    left = iter(rows)
    with pa.ipc.new_stream(str(path), _SCHEMA) as stream:
        while batch := [vars(row) for row in islice(left, _ROWS_PER_BATCH)]:
            stream.write_batch(pa.RecordBatch.from_pylist(batch, _SCHEMA))

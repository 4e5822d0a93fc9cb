"""Token rows from episodes. Each turn is trained after exactly the tokens that will later prompt it."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from reactune.core.records import Episode, turns
from reactune.models.template import ChatTemplate
from reactune.rollout.agent import Agent

IGNORED = -100
_ROWS_PER_BATCH = 256


@dataclass
class Row:
    input_ids: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)


@dataclass
class Rows:
    rows: list[Row] = field(default_factory=list)
    turns: int = 0
    turns_left_out: int = 0
    """Those that would pass the limit on a row's length."""


def episode_rows(episode: Episode, agent: Agent, template: ChatTemplate, max_tokens: int = sys.maxsize) -> Rows:
    """The episode as each of the agent's methods would have it.

    A turn joins the row before it whenever that row is a prefix of its prompt, and else starts its own. No history is
    ever shortened: where the conversation outgrows `max_tokens`, its later turns are left out.
    """
    made = Rows()
    for prompt in agent.prompts.values():
        steps, row = prompt.method.steps(episode), None
        if not (prompt.form.has_parallel_calls and template.has_parallel_calls):
            steps = [step.model_copy(update={"parallel": False}) for step in steps]
        trained = [turn for turn in turns(steps) if all(step.in_loss for step in steps[turn])]
        for done, turn in enumerate(trained):
            shown = template.prompt_ids(prompt.messages(episode, steps[: turn.start]))
            reply = template.reply_ids(prompt.reply(episode, steps[turn]))
            if len(shown) + len(reply) > max_tokens:
                made.turns_left_out += len(trained) - done
                break
            if row is None or shown[: len(row.input_ids)] != row.input_ids:
                made.rows.append(row := Row())
            row.labels += [IGNORED] * (len(shown) - len(row.input_ids)) + reply
            row.input_ids = shown + reply
            made.turns += 1
    return made


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    """As an Arrow stream, which every rank maps into memory, and none has to hold."""
    import pyarrow as pa

    schema = pa.schema({"input_ids": pa.list_(pa.int32()), "labels": pa.list_(pa.int32())})
    path.parent.mkdir(parents=True, exist_ok=True)
    left = iter(rows)
    with pa.ipc.new_stream(str(path), schema) as stream:
        while batch := [vars(row) for row in islice(left, _ROWS_PER_BATCH)]:
            stream.write_batch(pa.RecordBatch.from_pylist(batch, schema))

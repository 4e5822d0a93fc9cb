"""Token rows from episodes. Each turn is trained after exactly the tokens that will later prompt it."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from reactune.core.messages import Message
from reactune.core.records import FINISH, Episode, Step, turns
from reactune.core.text import common_length
from reactune.models.template import ChatTemplate
from reactune.prompts.formats.text import TextFormat
from reactune.prompts.prompt import Prompt
from reactune.rollout.agent import Agent

IGNORED = -100
_ROWS_PER_BATCH = 256
# Rows that share so little would save no work as one, and would take far more memory.
_MOST_TRUNKS_IN_A_ROW = 3


@dataclass
class Row:
    input_ids: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    in_reply: list[bool] = field(default_factory=list)
    """For each trained token, whether it is in the words of a reply to the user, after the choice to reply."""
    branches: list[tuple[int, int]] = field(default_factory=list)
    """The runs of tokens after the row's trunk: how many of the trunk's tokens each follows, and its length.

    A branch sees only those tokens and itself. Its first token is never trained.
    """
    opening: int = 0
    """How many of its tokens come before the user's first message: the system prompt and the tools."""

    @property
    def trunk(self) -> int:
        """Its length."""
        return len(self.labels) - sum(length for _, length in self.branches)


@dataclass
class Rows:
    rows: list[Row] = field(default_factory=list)
    turns: int = 0
    turns_left_out: int = 0
    """Those that would pass the limit on a row's length."""


def episode_rows(
    episode: Episode, agent: Agent, template: ChatTemplate, max_tokens: int = sys.maxsize, max_branched: int = 0
) -> Rows:
    """The episode as each of the agent's methods would have it.

    A turn joins the row before it whenever that row is a prefix of its prompt, and else starts its own. Such rows
    then become branches of the last, up to `max_branched` tokens in all. No history is ever shortened: where the
    conversation outgrows `max_tokens`, its later turns are left out.
    """
    made = Rows()
    for prompt in agent.prompts.values():
        steps, rows = prompt.method.steps(episode), list[Row]()
        is_text = isinstance(prompt.form, TextFormat)  # the template then has no part in how calls are written
        if not (prompt.form.has_parallel_calls and (is_text or template.has_parallel_calls)):
            steps = [step.model_copy(update={"parallel": False}) for step in steps]
        trained = [turn for turn in turns(steps) if all(step.in_loss for step in steps[turn])]
        opening = template.prompt_ids([*prompt.for_episode(episode).shared, Message(role="user", content=".")])
        for done, turn in enumerate(trained):
            shown = template.prompt_ids(prompt.messages(episode, steps[: turn.start]))
            reply = template.reply_ids(prompt.reply(episode, steps[turn]))
            if len(shown) + len(reply) > max_tokens:
                made.turns_left_out += len(trained) - done
                break
            # Our prompts hold the header. It is trained too, for the servers that leave it to the model.
            header = shown[len(shown) - template.header_length :]
            if not rows or shown[: len(rows[-1].input_ids)] != rows[-1].input_ids:
                rows.append(Row(opening=common_length(shown, opening)))
            row = rows[-1]
            row.labels += [IGNORED] * (len(shown) - len(row.input_ids) - len(header)) + header + reply
            row.input_ids = shown + reply
            chosen = _choice_length(reply, episode, steps[turn], prompt, template)
            row.in_reply += [place >= chosen for place in range(-len(header), len(reply))]
            made.turns += 1
        made.rows += branched(rows, max_branched)
    return made


def branched(rows: Sequence[Row], max_tokens: int) -> list[Row]:
    """The rows of one conversation as one: the last is the trunk, and each other adds only where it parts from that."""
    trees: list[Row] = []
    trunk: list[int] = []
    for row in reversed(rows):
        first_trained = next(place for place, label in enumerate(row.labels) if label != IGNORED)
        shared = min(common_length(trunk, row.input_ids), first_trained - 1, len(trunk) - 1)
        own = len(row.labels) - shared
        if not trees or len(trees[-1].labels) + own > min(max_tokens, _MOST_TRUNKS_IN_A_ROW * len(trunk)):
            trunk = row.input_ids
            trees.append(Row(list(row.input_ids), list(row.labels), list(row.in_reply), opening=row.opening))
            continue
        tree = trees[-1]
        tree.input_ids += row.input_ids[shared:]
        tree.labels += row.labels[shared:]
        tree.in_reply += row.in_reply
        tree.branches.append((shared, own))
    return trees[::-1]


def _choice_length(
    reply: list[int], episode: Episode, steps: Sequence[Step], prompt: Prompt, template: ChatTemplate
) -> int:
    """How many of a turn's tokens say what the agent does: all of a call, and of a reply those up to its first word."""
    if steps[0].tool != FINISH:
        return len(reply)
    wordless = template.reply_ids(prompt.reply(episode, [steps[0].model_copy(update={"input": ""})]))
    return common_length(wordless, reply) + 1


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    """As an Arrow stream, which every rank maps into memory, and none has to hold."""
    import pyarrow as pa

    tokens = pa.list_(pa.int32())
    lists = {"input_ids": tokens, "labels": tokens, "in_reply": pa.list_(pa.bool_()), "branches": pa.list_(tokens)}
    schema = pa.schema({**lists, "opening": pa.int32()})
    path.parent.mkdir(parents=True, exist_ok=True)
    left = iter(rows)
    with pa.ipc.new_stream(str(path), schema) as stream:
        while batch := [vars(row) for row in islice(left, _ROWS_PER_BATCH)]:
            stream.write_batch(pa.RecordBatch.from_pylist(batch, schema))

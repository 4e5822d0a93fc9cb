"""The agent's limits, format and prompt, as they follow from the training side of a log."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from reactune.config.schema import AgentConfig, Config, PromptStyle, ToolsConfig
from reactune.core.records import Episode, exchanges, good_turns, turns
from reactune.core.text import digest
from reactune.evaluation.arms import TEACHER
from reactune.rollout.context import RunContext
from reactune.store.edits import unfiltered_digest
from reactune.store.folder import RunFolder
from reactune.store.stage_records import StageRecord

_STAGE = "defaults"
_USUAL = AgentConfig()
# Results are mostly JSON, which takes more tokens than prose does.
_CHARS_PER_TOKEN = 3
_SMALLEST_CONTEXT = 4096
_SHORTEST_LIMIT = 1000
_MOST_STEPS = 500
_SHARE_THAT_MUST_FIT = 0.95
_TURNS_TO_LEARN_A_PROMPT = 300
_LONG_PROMPT_CHARS = 300


@dataclass(frozen=True)
class _Sizes:
    """Of one conversation, in characters."""

    prompt: int
    question: int
    written: list[int]
    """By turn."""
    heard: list[int]
    """What the user said after each turn."""
    results: list[list[int]]
    most_steps: int

    @classmethod
    def of(cls, episode: Episode) -> "_Sizes":
        by_turn = [episode.steps[turn] for turn in turns(episode.steps)]
        return cls(
            prompt=len(episode.system),
            question=len(episode.question) + sum(len(one.content) for one in episode.history),
            written=[sum(len(step.thought) + len(step.input_text) for step in steps) for steps in by_turn],
            heard=[len(steps[-1].user_message or "") for steps in by_turn],
            results=[[len(step.observation or "") for step in steps if step.is_call] for steps in by_turn],
            most_steps=max((len(list(turns(episode.steps[part]))) for part in exchanges(episode.steps)), default=0),
        )

    def turns_within(self, room: int, result_limit: int) -> int:
        used = self.question
        for number, written in enumerate(self.written):
            used += written
            if used > room:
                return number
            used += self.heard[number] + sum(min(size, result_limit) for size in self.results[number])
        return len(self.written)


def apply_stored(config: Config, folder: RunFolder) -> None:
    """Put what was derived for this run into `config`. Those settings still count as `auto`."""
    for name, values in _chosen(config, folder.stage(_STAGE).settings).items():
        vars(getattr(config, name)).update(values)


def _chosen(config: Config, record: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        name: {key: value for key, value in record.get(name, {}).items() if key in getattr(config, name).auto}
        for name in ("agent", "train")
    }


def derive(run: RunContext) -> None:
    """Work the settings out again if the log or the student has changed, and say what they are."""
    config, folder = run.config, run.folder
    if not (folder.imported_tasks.exists() and (config.agent.auto or "prompt" in config.train.auto)):
        return
    before = folder.stage(_STAGE).settings
    # Practice and scoring rewrite the episodes too, so their file only says when to look closer.
    student = [config.student.model, config.agent.context_tokens, bool(config.student.instructions)]
    file = digest(unfiltered_digest(folder), student)
    if before.get("file") == file:
        return
    names, sizes, is_paid_for = [], [], any(folder.evaluations.glob(f"{TEACHER}*.jsonl"))
    for episode in folder.read(folder.episodes):
        is_paid_for = is_paid_for or episode.source == "teacher"
        if _is_learnt(episode, run):
            names.append(episode.fingerprint)
            sizes.append(_Sizes.of(episode))
    record = before | {"file": file, "log": digest(sorted(map(str, names)), student)}
    if sizes and record["log"] != before.get("log"):
        record["train"] = {"prompt": _prompt(sizes, config)}
        if not is_paid_for:  # other limits would outdate the teacher's episodes
            record["agent"] = _agent_settings(sizes, config)
    folder.record_stage(_STAGE, StageRecord(settings=record))
    apply_stored(config, folder)
    chosen = _chosen(config, record)
    if chosen != _chosen(config, before):
        listed = ", ".join(f"{name}.{key} {value}" for name, values in chosen.items() for key, value in values.items())
        run.observer.note(f"Chosen from the log: {listed}.")


def _is_learnt(episode: Episode, run: RunContext) -> bool:
    is_sound = episode.success is not False or bool(good_turns(episode)) or not run.config.filter.success
    return episode.source == "import" and is_sound and not run.env.tasks.holds_out(episode)


def _agent_settings(sizes: Sequence[_Sizes], config: Config) -> dict[str, Any]:
    """A limit is above the longest in the log, and moves in large steps, since a change makes every arm play again."""
    most_steps = max(one.most_steps for one in sizes)
    longest_turn = max(size for one in sizes for size in (0, *one.written)) / _CHARS_PER_TOKEN
    return {
        "format": _format(sizes, config),
        "max_steps": min(_doubled(_USUAL.max_steps, most_steps + 1), _MOST_STEPS),
        "max_reply_tokens": _doubled(_USUAL.max_reply_tokens, longest_turn),
        "max_observation_chars": _result_limit(sizes, config),
    }


def _format(sizes: Sequence[_Sizes], config: Config) -> str:
    if config.teacher.model and config.collect.teacher_tasks != 0:
        return _USUAL.format
    if any(len(turn) > 1 for one in sizes for turn in one.results):
        return "parallel"
    return "compact" if _teaches_the_prompt(sizes) else _USUAL.format


def _doubled(start: int, needed: float) -> int:
    return start << math.ceil(math.log2(max(1, needed / start)))


def _result_limit(sizes: Sequence[_Sizes], config: Config) -> int:
    """The largest under which nearly as many turns fit the student's context as under any."""
    longest = max((size for one in sizes for turn in one.results for size in turn), default=0)
    whole = _doubled(_USUAL.max_observation_chars, longest)
    prompt = _prompt(sizes, config) if "prompt" in config.train.auto else config.train.prompt
    is_shown = prompt != "minimal"

    def fitting(context_tokens: int, limit: int) -> int:
        room = context_tokens * _CHARS_PER_TOKEN
        return sum(one.turns_within(room - (one.prompt if is_shown else 0), limit) for one in sizes)

    # A log of short conversations is imported without a look at the hub.
    smallest = min(_SMALLEST_CONTEXT, config.agent.context_tokens or _SMALLEST_CONTEXT)
    if fitting(smallest, whole) == fitting(smallest, _SHORTEST_LIMIT):
        return whole
    context = _context_tokens(config)
    counts = {limit: fitting(context, limit) for limit in _halvings(whole)}
    return max(limit for limit, count in counts.items() if count >= _SHARE_THAT_MUST_FIT * max(counts.values()))


def _halvings(limit: int) -> Iterator[int]:
    while limit >= _SHORTEST_LIMIT:
        yield limit
        limit //= 2


def _context_tokens(config: Config) -> int:
    from reactune.models.weights import context_limit, load_shape

    return context_limit(load_shape(config.student.model, config.student.revision), config.agent.context_tokens)


def _teaches_the_prompt(sizes: Sequence[_Sizes]) -> bool:
    """With few examples, a student still needs to be told its tools and rules."""
    return sum(len(one.written) for one in sizes) >= _TURNS_TO_LEARN_A_PROMPT


def _prompt(sizes: Sequence[_Sizes], config: Config) -> PromptStyle:
    if not _teaches_the_prompt(sizes):
        return "short"
    is_written_by_hand = config.student.instructions or (
        isinstance(config.env, ToolsConfig) and config.env.instructions
    )
    is_long = max(one.prompt for one in sizes) > _LONG_PROMPT_CHARS
    return "minimal" if is_long and not is_written_by_hand else "bare"

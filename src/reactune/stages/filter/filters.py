"""The filters. Each takes the episodes still standing, and yields those to drop, or turns to keep out of the loss."""

import json
import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import median_low
from typing import NamedTuple

from reactune.config.schema import FilterConfig
from reactune.core.funnel import REFUSED, REPEATED
from reactune.core.records import (
    EMPTY_RESULTS,
    FINISH,
    Episode,
    Step,
    Task,
    cut_results,
    exchanges,
    good_turns,
    repeats,
    turns,
    wrong_calls,
)
from reactune.core.tasks import Tasks
from reactune.core.text import digest
from reactune.prompts.formats import FORMATS
from reactune.prompts.formats.base import Format
from reactune.scoring.calls import early_reads
from reactune.scoring.copying import Copying, values_in
from reactune.scoring.evidence import can_be_copied, is_supported, observed
from reactune.scoring.seen import Seen, pieces, written
from reactune.stages.filter.refusals import Refusals


@dataclass(frozen=True)
class Context:
    settings: FilterConfig
    tasks: Tasks
    collected: Sequence[Episode]
    instructions: str = ""
    """The instructions and the tools' descriptions, which every turn has seen."""
    observation_chars: int = sys.maxsize
    form: Format = FORMATS["react"]
    empty_results: tuple[str, ...] = EMPTY_RESULTS
    sound_reads: frozenset[str] = frozenset()
    """The tools whose calls are worth learning even from a logged conversation that failed."""

    def as_shown(self, step: Step) -> Step:
        if not step.is_call:
            return step
        return step.model_copy(update={"observation": self.form.result(step.observation or "", self.observation_chars)})

    def evidence(self, episodes: Sequence[Episode]) -> list[Episode]:
        """What these are judged by: failures too, but nothing held out, and no later round of practice."""
        latest = max((one.cohort for one in episodes), default=(0, False))
        real = (one for one in self.collected if one.source != "synthetic")
        return [one for one in real if one.cohort <= latest and not self.tasks.holds_out(one)]

    def task(self, episode: Episode) -> Task:
        known = self.tasks.by_id.get(episode.task_id)
        if known and known.question_key == episode.question_key:
            return known
        return Task(id=episode.task_id, question=episode.question, kind=episode.kind)


class Drop(NamedTuple):
    episode: Episode
    reason: str
    step: int | None = None
    """With this, only the turn of that step goes, and it stays as context."""


Drops = Iterator[Drop]

_UNSEEN = "uses an identifier that it had not seen"
_IN_A_FAILURE = "in a conversation that failed, and no early read"
_FAILED_TURN = "after a message that it got wrong"
UNSCORED = "no expected answer to score by"
_WORDS_OF_A_SENTENCE = 4
_NUMBER = re.compile(r"(?<![a-z_\d])\d+")
_CALL_AS_TEXT = re.compile(r'\{\s*+"(?:action|name|tool)"\s*+:\s*+"([\w.-]++)"')
_ENDINGS = {
    "max_steps": "ran out of steps",
    "context_full": "context full",
    "refused": "the model refused",
    "error": "error",
}


def success(episodes: Sequence[Episode], context: Context) -> Drops:
    for episode in episodes:
        if episode.is_cascade and not any(step.in_loss for step in episode.steps):
            yield Drop(episode, "nothing was handed over")
        elif episode.source == "synthetic" and not episode.success:
            yield Drop(episode, "no calls ran, or no request gave all their arguments")
        elif episode.written and episode.success is None and episode.stop_reason == "finished":
            yield Drop(episode, "a new task whose attempts differ, or made no call that ran")
        elif good_turns(episode):
            for part, was_right in zip(exchanges(episode.steps), episode.turn_success, strict=False):
                places = () if was_right else range(part.start, part.stop)
                yield from (Drop(episode, _FAILED_TURN, place) for place in places)
        elif reads := early_reads(episode, context.sound_reads):
            others = (turn.start for turn in turns(episode.steps) if turn.start not in reads)
            yield from (Drop(episode, _IN_A_FAILURE, place) for place in others)
        # A step that was handed over is the teacher's own, and is worth learning unless it is known to have failed.
        elif not episode.success and not (episode.is_cascade and episode.success is None):
            finished = "wrong answer or end state" if episode.answer or episode.source == "import" else "gave no answer"
            reason = UNSCORED if episode.success is None else finished
            reason = "made a forbidden call" if episode.forbidden_calls else reason
            is_unscored_log = episode.source == "import" and episode.success is None
            yield Drop(episode, reason if is_unscored_log else _ENDINGS.get(episode.stop_reason, reason))


def overlap(episodes: Sequence[Episode], context: Context) -> Drops:
    held_out = {
        _transcript(one) for one in context.collected if one.source == "import" and context.tasks.holds_out(one)
    }
    for episode in episodes:
        if context.tasks.holds_out(episode) or (held_out and _transcript(episode) in held_out):
            yield Drop(episode, "held out for evaluation" + (" or validation" if context.tasks.validation else ""))


def _transcript(episode: Episode) -> str:
    """Without the system prompt's numbers, as a clock may be all that tells two conversations apart."""
    return digest(
        _NUMBER.sub("", episode.system),
        episode.history,
        episode.question,
        [(step.call, step.observation) for step in episode.steps],
    )


def invalid(episodes: Sequence[Episode], context: Context) -> Drops:
    refusals = Refusals(context.evidence(episodes), context.instructions)
    for episode in episodes:
        if any(step.fault == "not_recorded" and step.trained for step in episode.steps):
            yield Drop(episode, "not recorded")  # all that follows rests on a result that no tool gave
            continue
        refused = {*wrong_calls(episode.steps), *refusals.places(episode)}
        for number, step in enumerate(episode.steps):
            if step.invalid or number in refused:
                yield Drop(episode, str(step.fault).replace("_", " ") if step.invalid else REFUSED, number)


def repeated(episodes: Sequence[Episode], context: Context) -> Drops:
    for episode in episodes:
        # A correction is meant to start with a mistake.
        start = sum(not step.trained and not step.masked for step in episode.steps) if episode.is_correction else 0
        yield from (Drop(episode, REPEATED, start + number) for number in repeats(episode.steps[start:]))


def invented(episodes: Sequence[Episode], context: Context) -> Drops:
    copying = Copying(context.evidence(episodes), context.instructions, context.empty_results)
    for episode in episodes:
        seen = Seen(episode, context.instructions)
        for turn in turns(episode.steps):
            steps = episode.steps[turn]
            if not (steps[0].edited or steps[0].unaided) and copying.invented(steps, seen):
                yield Drop(episode, _UNSEEN, turn.start)
            # Where `cut` is off, what the student is not shown is as good as invented.
            copying.follow(steps if context.settings.cut else list(map(context.as_shown, steps)), seen)


def cut(episodes: Sequence[Episode], context: Context) -> Drops:
    """A logged agent saw each result whole. Any other saw it as the student will."""
    logged = [one for one in episodes if one.source == "import" and cut_results(one.steps, context.observation_chars)]
    own_words = _own_words(context.evidence(episodes), context.instructions) if logged else set()
    for episode in logged:
        whole, shown = Seen(episode, context.instructions), Seen(episode, context.instructions)
        for turn in turns(episode.steps):
            steps = episode.steps[turn]
            text = "\n".join(f"{step.thought}\n{written(step)}" for step in steps)
            used = {*pieces(text), *values_in(steps)} - own_words
            if any(whole.has(value) and not shown.has(value) for value in used):
                yield Drop(episode, "rests on the part of a result over agent.max_observation_chars", turn.start)
            whole.add_results(steps)
            shown.add_results(list(map(context.as_shown, steps)))
            shown.add(text)  # even a turn that is not trained stays in the prompt


def _own_words(log: Sequence[Episode], instructions: str) -> set[str]:
    """Those that the agent also writes where nothing has given them, such as "the" or "SELECT"."""
    found: set[str] = set()
    for episode in log:
        seen = Seen(episode, instructions)
        for step in episode.steps:
            found |= set(pieces(f"{step.thought}\n{written(step)}")) - seen.words
            seen.add(step.observation)
    return set(filter(str.isalpha, found))


def unsupported(episodes: Sequence[Episode], context: Context) -> Drops:
    """Where a task does not say whether it is extractive, its kind is if most of its answers were observed."""
    judged = [
        (episode, is_supported(episode))
        for episode in episodes
        if context.task(episode).extractive is not False
        and not any(step.masked == _IN_A_FAILURE for step in episode.steps)
        and can_be_copied(episode.answer)
        and not (_is_corrected(episode) or episode.is_conversation)
    ]
    by_kind: defaultdict[str, list[bool]] = defaultdict(list)
    for episode, supported in judged:
        by_kind[episode.kind].append(supported)
    extractive = {kind for kind, flags in by_kind.items() if 2 * sum(flags) >= len(flags)}
    for episode, supported in judged:
        said_to_be = context.task(episode).extractive
        if not supported and (said_to_be or (episode.kind in extractive and not _is_worded(episode))):
            yield Drop(episode, "answer not in any observation")


def _is_worded(episode: Episode) -> bool:
    """A reply in the agent's own words, with no expected answer to look for in its place."""
    words = pieces(episode.answer or "")
    observed_words = {word for text in observed(episode) for word in pieces(text)}
    return not episode.expected and (len(words) >= _WORDS_OF_A_SENTENCE or not observed_words.isdisjoint(words))


def lucky(episodes: Sequence[Episode], context: Context) -> Drops:
    """Where nothing had to be done, a scorer of the end state also passes an agent that failed to do anything."""
    latest = max((one.round for one in episodes), default=0)  # a later round must not change what was learnt
    acting = {one.kind for one in context.collected if one.success and one.changed and one.round <= latest} - {"all"}
    for episode in (one for one in episodes if one.success and one.steps and not (one.changed or one.is_conversation)):
        blob = _CALL_AS_TEXT.search(episode.steps[-1].input_text)
        since_a_sound_call = takewhile(lambda step: step.masked, reversed(episode.calls))
        if (
            episode.steps[-1].tool == FINISH
            and blob
            and f'"{blob[1]}"' in f"{context.instructions}{json.dumps(episode.tools)}"
        ):
            yield Drop(episode, "ended with a call written as a reply")
        elif any(step.masked == _UNSEEN and step.found_nothing(context.empty_results) for step in since_a_sound_call):
            yield Drop(episode, "gave up after looking for an invented identifier")
        elif not episode.calls and episode.changed is False and episode.kind in acting:
            yield Drop(episode, "did nothing, without looking")


def duplicates(episodes: Sequence[Episode], context: Context) -> Drops:
    def actions(episode: Episode) -> Hashable:
        calls = tuple((step.call, episode.source == "import" and step.thought) for step in episode.steps)
        asked = " ".join(episode.question.casefold().split())
        # Two tasks that read the same once redacted are still two.
        unredacted = episode.redacted_from and (episode.redacted_from, episode.world)
        return asked, unredacted, tuple(episode.history), episode.opening, calls, _circumstances(episode)

    copies = list(_beyond(1, episodes, actions))
    yield from (Drop(episode, "same question and actions") for episode in copies)
    gone = set(map(id, copies))
    yield from _failures_with_no_news([episode for episode in episodes if id(episode) not in gone])


def _failures_with_no_news(episodes: Sequence[Episode]) -> Drops:
    """A failure is worth its tokens only for a message that no other episode of its task gets right."""
    shown = {(one.task_id, said) for one in episodes if one.success for said in (one.question, *one.user_messages)}
    for episode in sorted(filter(good_turns, episodes), key=lambda one: (-len(good_turns(one)), _length(one))):
        said = [episode.question, *episode.user_messages]
        own = {(episode.task_id, said[number]) for number in good_turns(episode)}
        if own <= shown:
            yield Drop(episode, "a failure whose good turns are in other episodes")
        shown |= own


def per_task(episodes: Sequence[Episode], context: Context) -> Drops:
    def case(episode: Episode) -> Hashable:
        if episode.success is False and context.sound_reads:
            return episode.task_id  # a task's failures make much the same reads, however its user talks
        return episode.task_id, episode.source == "import" and _circumstances(episode)

    limit = context.settings.per_task or 0
    for episode in _beyond(limit, episodes, case):
        yield Drop(episode, f"more than {limit} for one task")


def balance(episodes: Sequence[Episode], context: Context) -> Drops:
    """Trims a kind that outdoes the median kind by the set ratio, both in episodes and in episodes per task."""
    # Practice leans towards the hard kinds on purpose, and a log is the mix that the student will meet.
    episodes = [one for one in episodes if not (one.round or one.written or one.source in ("import", "synthetic"))]
    tasks = Counter(task.kind for task in context.tasks.by_id.values())
    attempted = Counter({one.task_id: one.kind for one in context.collected}.values())
    standing = Counter(episode.kind for episode in episodes)
    size = {kind: tasks[kind] or attempted[kind] for kind in standing}
    usual_count = median_low(list(standing.values()) or [0])
    usual_rate = median_low([standing[kind] / size[kind] for kind in standing] or [0])
    ratio = context.settings.balance or 0
    # Half always stays: one kind with a lone success must not cost the others nearly all of theirs.
    caps = {
        kind: math.ceil(round(max(ratio * usual_count, ratio * usual_rate * size[kind], count / 2), 6))
        for kind, count in standing.items()
    }

    # Every task's best episode comes before any task's second. Beyond that the choice is blind, since
    # taking the shortest would keep only the easiest tasks.
    rank: Counter[str] = Counter()
    order = []
    for episode in sorted(episodes, key=_length):
        order.append(((rank[episode.task_id], digest(episode.key)), episode))
        rank[episode.task_id] += 1
    for _, episode in sorted(order, key=lambda entry: entry[0]):
        caps[episode.kind] -= 1
        if caps[episode.kind] < 0:
            yield Drop(episode, f"too many of the kind {episode.kind}")


FILTERS: dict[str, Callable[[Sequence[Episode], Context], Drops]] = {
    one.__name__: one
    for one in (success, overlap, invalid, repeated, invented, cut, unsupported, lucky, duplicates, per_task, balance)
}


def _beyond(limit: int, episodes: Sequence[Episode], group: Callable[[Episode], Hashable]) -> Iterator[Episode]:
    """All but the best few of each group."""
    seen: Counter[Hashable] = Counter()
    for episode in sorted(episodes, key=_length):
        name = group(episode)
        seen[name] += 1
        if seen[name] > limit:
            yield episode


def _circumstances(episode: Episode) -> str:
    """What it was told. Two customers may ask the same, and yet be different cases."""
    instructions = (step.observation for step in episode.steps if episode.source == "import" or step.tool == FINISH)
    return digest(episode.system, episode.question, list(dict.fromkeys(filter(None, instructions))))


def _is_corrected(episode: Episode) -> bool:
    return any(step.edited for step in episode.steps)


def _length(episode: Episode) -> tuple[object, ...]:
    chars = sum(len(step.thought) + len(str(step.input)) for step in episode.steps)
    is_flawed = any(step.masked for step in episode.steps)
    return not episode.success, not _is_corrected(episode), is_flawed, len(episode.steps), chars, episode.key

"""The filters. Each takes the episodes still standing, and yields those to drop, with the reason."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low

from reactune.config.schema import FilterConfig
from reactune.core.evidence import can_be_copied, is_supported
from reactune.core.records import Episode, Step, Task, first_repeat
from reactune.core.tasks import Tasks
from reactune.core.text import digest


@dataclass(frozen=True)
class Context:
    settings: FilterConfig
    tasks: Tasks
    collected: Sequence[Episode]

    def task(self, episode: Episode) -> Task:
        known = self.tasks.by_id.get(episode.task_id)
        if known and known.question_key == episode.question_key:
            return known
        return Task(id=episode.task_id, question=episode.question, kind=episode.kind)


Drops = Iterator[tuple[Episode, str]]

_ENDINGS = {"max_steps": "ran out of steps", "context_full": "context full", "error": "error"}


def success(episodes: Sequence[Episode], context: Context) -> Drops:
    for episode in episodes:
        if not episode.success:
            finished = "wrong answer or end state" if episode.answer else "gave no answer"
            reason = "no expected answer to score by" if episode.success is None else finished
            reason = "made a forbidden call" if episode.forbidden_calls else reason
            yield episode, _ENDINGS.get(episode.stop_reason, reason)


def overlap(episodes: Sequence[Episode], context: Context) -> Drops:
    for episode in episodes:
        if context.tasks.overlaps(episode.question_key, context.task(episode).group):
            yield episode, "held out for evaluation" + " or validation" * bool(context.tasks.validation)


def invalid(episodes: Sequence[Episode], context: Context) -> Drops:
    for episode in episodes:
        if fault := next(
            (step.fault for step in _imitated(episode) if step.invalid or step.fault == "not_recorded"), None
        ):
            yield episode, fault.replace("_", " ")


def repeated(episodes: Sequence[Episode], context: Context) -> Drops:
    for episode in episodes:
        if first_repeat(_imitated(episode)) is not None:
            yield episode, "repeated action"


def unsupported(episodes: Sequence[Episode], context: Context) -> Drops:
    """Where a task does not say whether it is extractive, its kind is if most of its answers were observed."""
    judged = [
        (episode, is_supported(episode))
        for episode in episodes
        if context.task(episode).extractive is not False
        and can_be_copied(episode.answer)
        and not _is_corrected(episode)
    ]
    observed: defaultdict[str, list[bool]] = defaultdict(list)
    for episode, supported in judged:
        observed[episode.kind].append(supported)
    extractive = {kind for kind, flags in observed.items() if 2 * sum(flags) >= len(flags)}
    for episode, supported in judged:
        if not supported and (context.task(episode).extractive or episode.kind in extractive):
            yield episode, "answer not in any observation"


def duplicates(episodes: Sequence[Episode], context: Context) -> Drops:
    def actions(episode: Episode) -> Hashable:
        calls = tuple(step.call for step in episode.steps)
        return " ".join(episode.question.casefold().split()), tuple(episode.history), episode.opening, calls

    for episode in _beyond(1, episodes, actions):
        yield episode, "same question and actions"


def per_task(episodes: Sequence[Episode], context: Context) -> Drops:
    limit = context.settings.per_task or 0
    for episode in _beyond(limit, episodes, lambda episode: episode.task_id):
        yield episode, f"more than {limit} for one task"


def balance(episodes: Sequence[Episode], context: Context) -> Drops:
    """Trims a kind that outdoes the median kind by the set ratio, both in episodes and in episodes per task."""
    episodes = [one for one in episodes if not one.round]  # practice leans towards the hard kinds on purpose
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
            yield episode, f"too many of the kind {episode.kind}"


FILTERS: dict[str, Callable[[Sequence[Episode], Context], Drops]] = {
    one.__name__: one for one in (success, overlap, invalid, repeated, unsupported, duplicates, per_task, balance)
}


def _beyond(limit: int, episodes: Sequence[Episode], group: Callable[[Episode], Hashable]) -> Iterator[Episode]:
    """All but the best few of each group."""
    seen: Counter[Hashable] = Counter()
    for episode in sorted(episodes, key=_length):
        name = group(episode)
        seen[name] += 1
        if seen[name] > limit:
            yield episode


def _imitated(episode: Episode) -> list[Step]:
    """A correction is meant to start with a mistake."""
    return [step for step in episode.steps if step.trained or not episode.is_correction]


def _is_corrected(episode: Episode) -> bool:
    return any(step.edited for step in episode.steps)


def _length(episode: Episode) -> tuple[bool, bool, int, int, object]:
    written = sum(len(step.thought) + len(str(step.input)) for step in episode.steps)
    return not episode.success, not _is_corrected(episode), len(episode.steps), written, episode.key

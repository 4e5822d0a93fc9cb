"""Preference pairs: the one turn at which a success and a failure of the same task part ways."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from reactune.core.records import Episode, Step, turns
from reactune.models.template import ChatTemplate
from reactune.prompts.prompt import Prompt
from reactune.stages.practice.mistakes import first_difference
from reactune.tools.tool import Tool, canonical


@dataclass(frozen=True)
class Pair:
    success: Episode
    failure: Episode
    place: int

    @property
    def chosen(self) -> list[Step]:
        return _turn_at(self.success, self.place)

    @property
    def rejected(self) -> list[Step]:
        return _turn_at(self.failure, self.place)

    def row(self, prompt: Prompt, template: ChatTemplate) -> dict[str, list[int]]:
        """TRL scores every token of a completion, so all observations are in the prompt."""

        def reply(steps: list[Step]) -> list[int]:
            return template.reply_ids(prompt.reply(self.failure, prompt.method.rewrite(self.success.question, steps)))

        before = prompt.messages(self.failure, self.failure.steps[: self.place])
        return {
            "prompt_ids": template.prompt_ids(before),
            "chosen_ids": reply(self.chosen),
            "rejected_ids": reply(self.rejected),
        }


def _turn_at(episode: Episode, place: int) -> list[Step]:
    return next(episode.steps[turn] for turn in turns(episode.steps) if turn.start == place)


def pairs(
    kept: Iterable[Episode], attempts: Iterable[Episode], per_task: int, tools: Sequence[Tool] = ()
) -> Iterator[Pair]:
    """A failure meets the success that it followed longest: the student's own, or else one that it was taught."""
    successes: defaultdict[str, list[Episode]] = defaultdict(list)
    failures: defaultdict[str, list[Episode]] = defaultdict(list)
    for episode in kept:
        if episode.success:
            successes[episode.task_id].append(episode)
    for episode in attempts:
        if episode.success is False:
            failures[episode.task_id].append(episode)
    for task, failed in failures.items():
        best = filter(None, (_latest_divergence(successes[task], one, tools) for one in failed))
        distinct = {(one.place, *(canonical(step, tools).call for step in one.rejected)): one for one in best}
        yield from islice(distinct.values(), per_task)


def _latest_divergence(successes: list[Episode], failure: Episode, tools: Sequence[Tool]) -> Pair | None:
    places = ((one, first_difference(one, failure, tools)) for one in successes)
    found = [Pair(one, failure, place) for one, place in places if place is not None]
    sound = [one for one in found if not any(step.invalid or step.masked for step in one.chosen)]
    return max(sound, key=lambda one: (one.place, one.success.source == "student"), default=None)

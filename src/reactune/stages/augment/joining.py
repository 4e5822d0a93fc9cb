"""Copies of a conversation that take in turns of others, so that a student acts on the message and not on habit."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from random import Random

from reactune.core.records import Episode, Key, Step, Task
from reactune.core.text import leaves
from reactune.scoring.spellings import occurrences
from reactune.stages.augment.exchanges import Exchange, followed_by, right_exchanges, unbegun
from reactune.stages.augment.swapping import Swapped, Swapper
from reactune.stages.augment.values import WORD

_SHARE_OF_GAPS_FILLED, _SHARE_IN_ONE_MESSAGE = 0.7, 0.4
_MOST_WEIGHED, _DRAWS_FOR_A_GAP = 1000, 12
_TRIES = 1, 1, 0.5, 0.5
_RECENT_CALLS = 3


def stands_apart(episode: Episode) -> bool:
    """Whether each message is a job in itself. One that got only words may be half of the next."""
    return not (episode.history or episode.opening) and all(one.tools for one in list(right_exchanges(episode))[:-1])


class Joiner:
    def __init__(self, lenders: Iterable[Episode], worlds: Mapping[Key, Task], swapper: Swapper) -> None:
        self._swapper, self._worlds = swapper, worlds
        self._texts = {name: _texts(task) for name, task in {one.id: one for one in worlds.values()}.items()}
        self._names = {name: _parts_of_names(texts) for name, texts in self._texts.items()}
        self._exchanges = [one for episode in lenders for one in right_exchanges(episode) if one.tools]
        shown = {(tool, one.alone.question) for one in self._exchanges for tool in one.tools}
        self._examples = Counter(tool for tool, _ in shown)
        self._versions = Counter(one.alone.question for one in self._exchanges)
        self._tries = Counter[str]()

    async def copy(self, episode: Episode, task: Task, offered: set[str], chance: Random) -> Episode | None:
        """Its own turns in their order, with others in the gaps. A turn that no longer holds is left out."""
        own, made = list(right_exchanges(episode)), _Conversation(episode, chance)
        asked, renamed = {one.alone.question for one in own}, dict[str, str]()
        for exchange in [*own, None]:
            has_gap = not (exchange and exchange.leans_on_the_last) and chance.random() < _SHARE_OF_GAPS_FILLED
            for other in self._draw(episode.system, offered, asked, chance) if has_gap else ():
                self._tries[other.alone.question] += 1
                if self._is_true_in(task, other) and (placed := await self._place(other, made, task, chance)):
                    made.add(placed.copy)
                    asked.add(other.alone.question)
                    break
            if not exchange:
                break
            # A file that got another name in one turn has it in the next.
            for version in [exchange.renamed(renamed), exchange] if renamed else [exchange]:
                if placed := await self._place(version, made, task, chance):
                    made.add(placed.copy)
                    renamed = placed.changes | renamed
                    self._tries[exchange.alone.question] += 1
                    break
        return made.episode if made.episode.steps and not self._swapper.gives_away(made.episode) else None

    def _draw(self, system: str, offered: set[str], asked: set[str], chance: Random) -> Iterator[Exchange]:
        """Another system prompt may have other rules, or name another customer."""
        some = chance.sample(self._exchanges, min(len(self._exchanges), _MOST_WEIGHED))
        alike = (one for one in some if one.alone.system == system and one.tools <= offered)
        if fitting := [one for one in alike if one.alone.question not in asked]:
            yield from chance.choices(fitting, list(map(self._weight, fitting)), k=_DRAWS_FOR_A_GAP)

    def _weight(self, exchange: Exchange) -> float:
        """A message is likelier the rarer its tools are, and the less it has been tried.

        If only uses counted, those that fit nowhere would come to take all the draws.
        """
        said, rarest = exchange.alone.question, min(self._examples[tool] for tool in exchange.tools)
        return 1 / (rarest * self._versions[said] * (1 + self._tries[said]) ** 2)

    def _is_true_in(self, task: Task, exchange: Exchange) -> bool:
        """A message that tells of its own world, as with a customer's name, needs one that has the same."""
        there, said = self._worlds[exchange.alone.key].id, exchange.alone.question
        if (self._names[there] - self._names[task.id]).intersection(WORD.findall(said)):
            return False
        return not any(occurrences(text, said) for text in self._texts[there] - self._texts[task.id])

    async def _place(self, exchange: Exchange, after: "_Conversation", task: Task, chance: Random) -> Swapped | None:
        if (references := exchange.references(after.episode, after.last_job)) is None:
            return None
        swap, alone, earlier = self._swapper.swap, exchange.alone, after.episode.calls
        if not (as_it_was := await swap(alone, task, chance, [0], earlier, references)):
            return None
        placed = await swap(alone, task, chance, _TRIES, earlier, references) or as_it_was
        just_made = {step.exact_call for step in earlier[-_RECENT_CALLS:]}
        return None if just_made.issuperset(step.exact_call for step in placed.copy.calls) else placed


def _texts(task: Task) -> set[str]:
    """Those of its initial state. A figure is left out, as it may stand in a message by chance."""
    return {value for _, value in leaves(task.initial_state) if isinstance(value, str) and any(map(str.isalpha, value))}


def _parts_of_names(texts: Iterable[str]) -> set[str]:
    """Greta Holm may say "This is Greta", or be Ms Holm."""
    return {word for text in texts if text.istitle() for word in WORD.findall(text)}


class _Conversation:
    def __init__(self, episode: Episode, chance: Random) -> None:
        self.episode, self._chance, self._can_extend = unbegun(episode), chance, False
        self.last_job: Sequence[Step] = ()

    def add(self, exchange: Episode) -> None:
        """At times in one message with the turn before, as a small student tends to reply with a job half done."""
        extends = self._can_extend and self._chance.random() < _SHARE_IN_ONE_MESSAGE
        self.episode, self._can_extend = followed_by(self.episode, exchange, in_one_message=extends), not extends
        self.last_job = exchange.calls
        if exchange.task_id != self.episode.task_id:
            self.episode.derived_from = sorted({*self.episode.derived_from, exchange.task_id})

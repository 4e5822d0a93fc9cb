"""Working backwards: finding calls that run, and having the teacher write the request that they answer."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from random import Random
from typing import Any

from reactune.core.records import FINISH, Episode, Step, Task
from reactune.core.text import digest
from reactune.models import open_model
from reactune.models.base import Model, OutsideFault
from reactune.rollout.context import RunContext
from reactune.rollout.driver import Play
from reactune.synthesis.material import Material, Turn, arguments_of, messages_to_write
from reactune.synthesis.sequences import AS_BEFORE, CallSequence
from reactune.synthesis.values import Argument, is_stated, names_of, result_fields, stands_in, values_under
from reactune.synthesis.writer import Call, CallList, Writer
from reactune.tools.tool import Tool

EXAMPLES = 4
REQUESTS_PER_MESSAGE = 2
_EXAMPLE_SETS = 4
_SEQUENCES_PER_REQUEST = 20
_SHARE_EXPLORED = 0.25
_LONGEST_EXAMPLE = 300
_PLACEHOLDER = re.compile(rf"<|\b(?:call \d|{AS_BEFORE}>)")


def conversation_ids(count: int) -> list[str]:
    return [f"synthetic-{number}" for number in range(1, count + 1)]


@asynccontextmanager
async def composing(run: RunContext, material: Material) -> AsyncIterator[Play]:
    """A player for the driver. Of a job, only its task's id counts."""
    config = run.config
    teacher = open_model(config.teacher, context_tokens=config.agent.context_tokens, spending=run.folder.spending)
    async with aclosing(teacher):
        composer = Composer(run, material, teacher)
        yield lambda job, _: composer.conversation(job.task.id)


class Suggestions:
    """The teacher's examples of each tool's arguments, asked for once."""

    def __init__(self) -> None:
        self._known: dict[str, list[dict[str, Any]]] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def of(self, tool: Tool, writer: Writer) -> list[dict[str, Any]]:
        async with self._locks.setdefault(tool.name, asyncio.Lock()):
            if tool.name not in self._known:
                self._known[tool.name] = await writer.suggest(tool)
        return self._known[tool.name]


class Composer:
    def __init__(self, run: RunContext, material: Material, teacher: Model) -> None:
        self._run, self._material, self._teacher = run, material, teacher
        self._list, self._suggestions = CallList(run.env.tools), Suggestions()
        self._example_sets = _example_sets(material)
        self._tool_names = [tool.name for tool in run.env.tools if "_" in tool.name]

    async def conversation(self, name: str) -> Episode:
        """It is a failure if not even one request could be used."""
        chance = Random(digest(self._run.config.seed, name))
        world = self._material.draw_world(chance)
        writer = Writer(self._teacher, self._run.config, chance.getrandbits(32))
        episode = Episode.of(world.as_world(name), source="synthetic", model=self._teacher.name)
        examples, length = chance.choice(self._example_sets), messages_to_write(self._material.worlds)
        shown = [(self._list.spelt(_as_calls(turn, self._material)), turn.request) for turn in examples]
        sources = {world.id, *(turn.task_id for turn in examples)}
        try:
            for _ in range(REQUESTS_PER_MESSAGE * length):
                if not (sequence := await self._find_calls(world, episode.calls, writer, chance)):
                    break
                if await self._add_turn(episode, sequence, writer, shown):
                    sources |= sequence.task_ids
                if episode.steps and 1 + len(episode.user_messages) == length:
                    break
        except OutsideFault as fault:
            episode.stop_reason, episode.error = "error", str(fault)
        episode.success, episode.usage = bool(episode.steps), writer.usage
        episode.verdict = None if episode.success else episode.verdict or "No calls ran without fault."
        episode.derived_from = self._material.lineage(sources)
        return episode

    async def _find_calls(
        self, world: Task, earlier: Sequence[Step], writer: Writer, chance: Random
    ) -> CallSequence | None:
        """Each try has a session of its own, as one that is given up may have changed the state."""
        for _ in range(_SEQUENCES_PER_REQUEST):
            async with aclosing(self._run.env.start(world)) as session:
                await session.restore(earlier)
                sequence = CallSequence(self._material, world.id, session, earlier, self._run.config.agent, chance)
                turn = self._material.draw_turn(session.tools, chance)
                if turn and chance.random() > _SHARE_EXPLORED:
                    has_run = await sequence.follow(turn)
                else:
                    tool = self._material.draw_tool(session.tools, chance)
                    has_run = await sequence.explore(tool, lambda tool: self._suggestions.of(tool, writer))
            made = {step.exact_call for step in earlier}
            if has_run and not made.issuperset(step.exact_call for step in sequence.calls):
                return sequence
        return None

    async def _add_turn(
        self, episode: Episode, sequence: CallSequence, writer: Writer, examples: Sequence[tuple[str, str]]
    ) -> bool:
        calls = [(str(step.tool), given) for step, given in zip(sequence.calls, sequence.arguments, strict=True)]
        request = await writer.describe(self._list.spelt(calls), examples)
        gives_away = _PLACEHOLDER.search(request) or any(name in request for name in self._tool_names)
        if not request or gives_away or not sequence.is_grounded_in(request):
            episode.verdict = f"This request does not fit its calls: {request!r}\n{self._list.spelt(calls)}"
            return False
        is_worded = self._material.has_worded_replies and self._run.config.train.reply_weight > 0
        reply = await writer.reply(request, sequence.calls) if is_worded else ""
        if is_worded and not reply:
            return False
        if episode.steps:
            episode.steps[-1].observation = request
        else:
            episode.question = request
        episode.steps += [*sequence.calls, Step(tool=FINISH, input=reply)]
        episode.answer = reply
        return True


def _example_sets(material: Material) -> list[list[Turn]]:
    """Real requests that give all their values. Those of a set share no tool, and several calls show the most."""
    sets: list[list[Turn]] = [[] for _ in range(_EXAMPLE_SETS)]
    usable = (turn for turn in material.turns if turn.was_right and len(turn.request) <= _LONGEST_EXAMPLE)
    for turn in sorted(usable, key=lambda turn: len(turn.calls) not in (2, 3)):
        calls = [list(arguments.values()) for _, arguments in _as_calls(turn, material)]
        given = [one for call in calls for one in call]
        is_whole = all(one.origin or one.is_usual for one in given)
        has_values = all(any(not isinstance(one.value, bool) for one in call) for call in calls)
        is_telling = has_values and not all(one.origin for one in given)
        is_new = all(turn.tools != other.tools for chosen in sets for other in chosen)
        for chosen in sets if is_whole and is_telling and is_new else ():
            if len(chosen) < EXAMPLES and not any(set(turn.tools) & set(other.tools) for other in chosen):
                chosen.append(turn)
                break
    return [chosen for chosen in sets if chosen] or [[]]


def _as_calls(turn: Turn, material: Material) -> list[Call]:
    """As they would be shown, had they been found here."""

    def argument(place: int, name: str, value: Any) -> Argument:
        if is_stated(value, turn.request) or material.is_usual(turn.calls[place].tool, name, value):
            return Argument(value, is_usual=True)
        for number in reversed(range(place)):
            result = result_fields(turn.calls[number])
            if len(values_under(names_of(value, result), result)) == 1:
                return Argument(value, origin=f"from call {number + 1}")
        return Argument(value, origin=AS_BEFORE if stands_in(value, turn.earlier) else "")

    return [
        (str(step.tool), {name: argument(place, name, value) for name, value in arguments_of(step).items()})
        for place, step in enumerate(turn.calls)
    ]

"""Tasks that the teacher writes, for the tools and kinds that have few examples."""

import asyncio
from collections.abc import Iterable
from contextlib import aclosing
from heapq import nlargest
from itertools import count
from random import Random

from reactune.config.schema import Config
from reactune.core.errors import ReactuneError
from reactune.core.event_loop import run_to_end
from reactune.core.files import append_record, mend
from reactune.core.records import Episode
from reactune.core.text import counted, digest
from reactune.envs.safeguards import check_effects
from reactune.envs.tools_env import ToolsEnv
from reactune.models import open_model
from reactune.models.base import Model, OutsideFault
from reactune.rollout.context import RunContext
from reactune.scoring.seen import stems
from reactune.store.written import WrittenTask, task_ids, written_tasks
from reactune.synthesis.backwards import Suggestions
from reactune.synthesis.material import Material
from reactune.synthesis.sequences import CallSequence
from reactune.synthesis.values import all_fields
from reactune.synthesis.writer import Writer
from reactune.tools.tool import Tool

READS_SHOWN, REQUESTS_SHOWN = 2, 3
_READS_TRIED = 6
STAGE = "new tasks"


def attempts_at_a_new_task(config: Config) -> int:
    """It takes two to agree."""
    return max(config.collect.samples, 1 if config.judge.model else 2)


def tasks_to_write(run: RunContext) -> list[str]:
    written = {task.id for task in written_tasks(run.folder)}
    return [name for name in task_ids(run.config.collect.new_tasks) if name not in written]


def write_tasks(run: RunContext, episodes: Iterable[Episode]) -> bool:
    """Write those that are missing, each stored as it comes. Return whether any were."""
    if not (names := tasks_to_write(run)):
        return False
    assert isinstance(run.env, ToolsEnv)
    check_effects(run.env)
    if not run.env.reads:
        run.observer.note(
            "No tool is known to only read, so the teacher is shown no data, and will make up names and ids. "
            "List those that leave the episode's state alone in env.read_only."
        )
    # A folder with no record of a stage would not be taken for a run's, after a crash.
    run.folder.record_stage(STAGE, run.folder.stage(STAGE))
    mend(run.folder.written_tasks, WrittenTask)
    try:
        with run.folder.timing(STAGE, resumed=True), run.observer.progress(STAGE, 0, len(names)):
            run_to_end(_write_all(names, run, Material(run, episodes)))
    except OutsideFault as fault:
        raise ReactuneError(f"The teacher failed to write a task ({fault}). Run the same command to go on.") from None
    finally:
        run.env.read_again()
    usable = sum(task.written for task in run.env.tasks.collect)
    run.observer.note(f"The teacher has written {counted(usable, 'different task')}, in {run.folder.written_tasks}.")
    return True


async def _write_all(names: list[str], run: RunContext, material: Material) -> None:
    config, suggestions, left, done = run.config, Suggestions(), iter(names), count(1)

    async def work() -> None:
        for name in left:
            append_record(run.folder.written_tasks, await _write(name, run, material, teacher, suggestions))
            run.observer.advance(next(done), "")

    teacher = open_model(config.teacher, context_tokens=config.agent.context_tokens, spending=run.folder.spending)
    async with aclosing(teacher):
        workers = [asyncio.create_task(work()) for _ in range(config.collect.concurrency)]
        try:
            await asyncio.gather(*workers)
        finally:
            for worker in workers:
                worker.cancel()
            await asyncio.gather(*workers, return_exceptions=True)


async def _write(
    name: str, run: RunContext, material: Material, teacher: Model, suggestions: Suggestions
) -> WrittenTask:
    config, env, chance = run.config, run.env, Random(digest(run.config.seed, name))
    world, writer = material.draw_world(chance), Writer(teacher, config, chance.getrandbits(32))
    async with aclosing(env.start(world)) as session:
        tool = material.draw_tool(session.tools, chance)
        reads = [one for one in session.tools if one.name in env.reads]
        weights = [(1 + len(_subject(one) & _subject(tool))) ** 2 for one in reads]
        found = CallSequence(material, world.id, session, [], config.agent, chance)
        for read in chance.choices(reads, weights, k=_READS_TRIED) if reads else ():
            await found.explore(read, lambda one: suggestions.of(one, writer))
    # A teacher that is shown no value for a parameter makes one up.
    shown = nlargest(READS_SHOWN, found.calls, key=lambda call: len(tool.parameters.keys() & dict(all_fields(call))))
    others = [task for task in material.worlds if task.question and task.kind == world.kind]
    others = chance.sample(others, min(REQUESTS_SHOWN, len(others)))
    question = await writer.new_task(tool, world.system or env.instructions, shown, [one.question for one in others])
    return WrittenTask(
        id=name,
        question=(env.redact or str)(question),
        kind=world.kind if world.id else tool.name,
        world_of=world.id,
        derived_from=material.lineage({world.id, *found.task_ids, *(one.id for one in others)}),
        usage=writer.usage,
    )


def _subject(tool: Tool) -> set[str]:
    """Tools that work on the same records have words in common."""
    return stems(" ".join([tool.name, *tool.parameters]))

"""A teacher's other words for a copy's request, so that the student learns the task and not its wording."""

from collections.abc import Container, Sequence
from contextlib import aclosing
from itertools import count
from random import Random

from reactune.core.errors import InputError, ReactuneError
from reactune.core.event_loop import run_jobs
from reactune.core.files import append_record, read_mended
from reactune.core.messages import Message
from reactune.core.records import Episode, Rewording, question_key
from reactune.core.text import digest, leaves
from reactune.models import open_model
from reactune.models.base import CacheHandle, ContextFull, Declined, Model, OutsideFault, Sampling
from reactune.prompts.formats.labels import without_reasoning
from reactune.rollout.context import RunContext
from reactune.stages.grow.renaming import NUMBER, occurrences

_INSTRUCTIONS = """\
Say each request again in other words, as another customer might. Keep its meaning, and every name, number, date, \
address and quoted text. Do not answer it. Write only the new request."""
_EXAMPLES = {
    "Where is parcel 4471?": "Could you track down parcel 4471 for me?",
    "Move Ida's visit to May 3.": "Ida wants to come on May 3 instead. Please change the visit.",
    "Tell bo@example.com that the shop is closed.": "Would you let bo@example.com know that the shop is closed?",
}
_PROMPT = [
    Message(role="system", content=_INSTRUCTIONS),
    *(
        turn
        for asked, again in _EXAMPLES.items()
        for turn in (Message(role="user", content=f"Request: {asked}"), Message(role="assistant", content=again))
    ),
]


def identity(run: RunContext) -> object:
    return run.config.train.reworded and [run.config.train.reworded, _teacher(run)]


def _teacher(run: RunContext) -> list[object]:
    teacher = run.config.teacher
    if not teacher.model:
        raise InputError("train.reworded needs teacher.model.")
    return [teacher.model, teacher.revision, *run.folder.model_identity(teacher)]


async def reword(copies: Sequence[Episode], held_out: Container[str], run: RunContext) -> None:
    """Change the first message of a share of the copies, wherever the teacher's words hold."""
    config, teacher = run.config, _teacher(run)
    chosen = [one for one in copies if Random(digest(config.seed, one.key, one.swap)).random() < config.train.reworded]
    names = [digest(teacher, config.seed, one.question, one.swap) for one in chosen]
    texts, changed = await _ask({name: one.question for name, one in zip(names, chosen, strict=True)}, run), 0
    for name, copy in zip(names, chosen, strict=True):
        if holds(copy, texts[name]) and question_key(texts[name], copy.history) not in held_out:
            copy.question, changed = texts[name], changed + 1
    run.observer.note(f"The teacher's rewording holds for {changed:,} of {len(chosen):,} requests.")


def holds(copy: Episode, text: str) -> bool:
    """Whether it is another request of about that length, with the same figures and all that the agent copied."""
    old = copy.question
    written = (str(value) for step in copy.steps for _, value in leaves(step.input))
    copied = [value for value in written if value and occurrences(value, old)]
    return (
        len(old) / 2 <= len(text) <= 3 * len(old)
        and question_key(text) != question_key(old)
        and set(NUMBER.findall(text)) == set(NUMBER.findall(old))
        and all(occurrences(value, text) for value in copied)
    )


async def _ask(requests: dict[str, str], run: RunContext) -> dict[str, str]:
    """Each reply is stored as it comes, so that none is paid for twice."""
    config, path = run.config, run.folder.rewordings
    texts = {one.name: one.text for one in read_mended(path, Rewording)}
    if not (left := [name for name in requests if name not in texts]):
        return texts
    done = count(1)

    async def ask(model: Model, name: str) -> None:
        messages = [*_PROMPT, Message(role="user", content=f"Request: {requests[name]}")]
        sampling = Sampling(config.agent.max_reply_tokens, config.collect.temperature, seed=int(name[:7], 16))
        try:
            reply = await model.generate(messages, sampling, CacheHandle(shared_messages=len(_PROMPT)))
            text = "" if reply.cut_off else without_reasoning(reply.text).strip()
        except (ContextFull, Declined):
            text = ""
        except OutsideFault as fault:
            raise ReactuneError(f"The teacher failed to reword ({fault}). Run the same command to go on.") from fault
        texts[name] = (run.env.redact or str)(text)
        append_record(path, Rewording(name=name, text=texts[name]))
        run.observer.advance(next(done), "")

    async with aclosing(open_model(config.teacher, spending=run.folder.spending)) as model:
        with run.observer.progress("rewordings", 0, len(left)):
            jobs = (ask(model, name) for name in left)
            await run_jobs(lambda: next(jobs, None), config.collect.concurrency)
    return texts

"""The student on llama.cpp, Ollama or vLLM, and the check that it is really the student that answers there."""

import asyncio
from contextlib import aclosing, suppress
from difflib import SequenceMatcher
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from pydantic import BaseModel

from reactune.config.schema import Config, ModelConfig
from reactune.core.errors import InputError, ReactuneError
from reactune.core.files import read_record, write_record
from reactune.core.messages import Message
from reactune.core.text import common_length
from reactune.models import open_model
from reactune.models.base import CacheHandle, ContextFull, Model, OutsideFault, Sampling
from reactune.models.template import ChatTemplate
from reactune.prompts.call_text import calls_as_text
from reactune.rollout.agent import Agent
from reactune.rollout.context import RunContext
from reactune.store.folder import RunFolder
from reactune.student.card import Student

if TYPE_CHECKING:
    from reactune.models.api.remote import RemoteModel

_PROBES = 6
_SAMPLING = Sampling(max_tokens=32)
# Quantised weights change a word here and there. Another model shares little but the labels.
_LEAST_LIKENESS = 0.6


class Probe(BaseModel):
    messages: list[Message]
    tuned: str
    untuned: str


class Probes(BaseModel):
    fingerprint: str
    probes: list[Probe]


async def open_student_server(run: RunContext, agent: Agent) -> Model:
    from reactune.models.api.remote import RemoteModel
    from reactune.models.weights import load_saved_template

    config, folder = run.config, run.folder
    settings, template = config.student_server, load_saved_template(folder.student(None))
    model = RemoteModel(settings, "student_server", context_tokens=config.agent.context_tokens, template=template)
    try:
        if settings.check:
            verdict = await _check(model, template, await _probes(config, agent, folder))
            run.observer.note(f"Checked {settings.base_url}: {verdict}")
    except BaseException:
        await model.aclose()
        raise
    return model


async def check_student_server(run: RunContext) -> None:
    if not run.config.student_server.base_url:
        raise InputError("No server to check. Set student_server.base_url.")
    student = Student.load(run.folder.student(None))
    await (await open_student_server(run, student.agent(run.env, run.config, student.learnt_tools))).aclose()


async def _probes(config: Config, agent: Agent, folder: RunFolder) -> list[Probe]:
    """Training prompts, and what the model writes after each with and without its training. They are found once."""
    student = Student.load(folder.student(None))
    if folder.probes.exists() and (saved := read_record(folder.probes, Probes)).fingerprint == student.fingerprint:
        return saved.probes
    episodes = list(islice(folder.read(folder.kept), _PROBES))
    # First and last turns alike, since a template may differ only in how it writes earlier replies.
    chats = [agent.prompt.messages(one, one.steps[:-1] if odd % 2 else []) for odd, one in enumerate(episodes, 1)]
    if not chats:
        raise InputError(f"{folder.kept} is empty, so the server cannot be checked. Set student_server.check=false.")
    tuned, untuned = [await _local_replies(student.model(config), one, chats) for one in (folder.student(None), None)]
    probes = [Probe(messages=chat, tuned=a, untuned=b) for chat, a, b in zip(chats, tuned, untuned, strict=True)]
    with suppress(OSError):  # a folder that is read-only can still be served
        write_record(folder.probes, Probes(fingerprint=student.fingerprint, probes=probes))
    return probes


async def _local_replies(config: ModelConfig, weights: Path | None, chats: list[list[Message]]) -> list[str]:
    async with aclosing(open_model(config, tuned=weights)) as model:
        replies = await asyncio.gather(*(model.generate(chat, _SAMPLING, CacheHandle()) for chat in chats))
    return [reply.text for reply in replies]


async def _check(model: "RemoteModel", template: ChatTemplate, probes: list[Probe]) -> str:
    written, evidence = [], "it does not say what prompt it makes"
    for probe in probes:
        try:
            reply = await model.generate(probe.messages, _SAMPLING, CacheHandle())
        except (ContextFull, OutsideFault) as fault:
            raise ReactuneError(f"The student's server failed: {str(fault) or 'its context is too small'}") from None
        theirs, tokens = await model.server_prompt(probe.messages), len(template.prompt_ids(probe.messages))
        _compare_prompts(template.prompt_text(probe.messages), theirs)
        if reply.prompt_tokens not in (0, tokens):
            raise InputError(
                f"The student's server makes {reply.prompt_tokens} tokens of a prompt that had {tokens} in training. "
                "It has another chat template or tokenizer, or too small a context."
            )
        if theirs or reply.prompt_tokens:
            evidence = "it makes the training prompt" if theirs else "its prompts are as long as in training"
        written.append(calls_as_text([Message(role="assistant", content=reply.text, calls=reply.calls)])[0].content)

    like_tuned = fmean(map(_likeness, written, (probe.tuned for probe in probes)))
    like_untuned = fmean(map(_likeness, written, (probe.untuned for probe in probes)))
    figures = f"{like_tuned:.0%} like the tuned student's, and {like_untuned:.0%} like the untuned model's"
    if like_tuned < like_untuned or like_tuned < _LEAST_LIKENESS:
        cause = "does not apply the adapter" if like_untuned >= _LEAST_LIKENESS else "runs another model"
        raise InputError(
            f"The student's server {cause}: its replies are {figures}. Is student_server.model the tuned one's name?"
        )
    doubt = " That cannot show whether the adapter is applied." if like_tuned == like_untuned else ""
    return f"{evidence}, and its {len(probes)} replies are {figures}.{doubt}"


def _compare_prompts(ours: str, theirs: str | None) -> None:
    if theirs is not None and theirs != ours:
        start = max(0, common_length(ours, theirs) - 20)
        raise InputError(
            f"The student's server has another chat template. It writes {theirs[start : start + 60]!r} "
            f"where training had {ours[start : start + 60]!r}."
        )


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first.split(), second.split(), autojunk=False).ratio()

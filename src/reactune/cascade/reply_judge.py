"""The judge's word on whether a student's reply is as good as the logged one. Each is paid for once."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing

from pydantic import BaseModel

from reactune.core.errors import ReactuneError
from reactune.core.event_loop import run_to_end
from reactune.core.files import append_record, mend, read_records
from reactune.core.messages import Message
from reactune.core.records import FINISH, Episode, Step
from reactune.core.text import digest
from reactune.evaluation.evaluation import Evaluation
from reactune.evaluation.replay import paired_turns
from reactune.models import open_model
from reactune.models.base import ContextFull, Declined, Model, OutsideFault
from reactune.rollout.context import RunContext
from reactune.rollout.judge import judge, reply_messages
from reactune.scoring.calls import same_turn


class _Verdict(BaseModel):
    question: str
    """A digest of the judge and of all that it was shown."""
    is_as_good: bool


class ReplyVerdicts:
    def __init__(self, run: RunContext) -> None:
        self._run, self._path = run, run.folder.reply_verdicts
        self._known = {one.question: one.is_as_good for one in read_records(self._path, _Verdict, appended=True)}

    def find(self, before: Episode, logged: Sequence[Step], own: Sequence[Step]) -> bool | None:
        messages = self._question(before, logged, own)
        return self._known.get(self._name(messages)) if messages else None

    def complete(self, evaluation: Evaluation) -> None:
        """Ask about each reply of a replay that has no verdict yet."""
        questions = {}
        for job, episode in zip(evaluation.jobs, evaluation.episodes() or (), strict=False):
            assert job.logged
            for place, logged, own in paired_turns(job.logged, episode, evaluation.arm.agent):
                before = job.logged.before(place)
                if (messages := self._question(before, logged, own)) and self._name(messages) not in self._known:
                    questions[self._name(messages)] = messages
        if questions:
            self._run.observer.note(f"The judge compares {len(questions):,} of the student's replies with the log's.")
            mend(self._path, _Verdict)
            run_to_end(self._ask_all(questions))

    def _question(self, before: Episode, logged: Sequence[Step], own: Sequence[Step]) -> list[Message] | None:
        score = self._run.config.score
        if not score.uses_judge or not own[0].tool == logged[0].tool == FINISH:
            return None
        if own[0].doubt or same_turn(own, logged):
            return None
        instructions = self._run.env.instructions
        return reply_messages(before, logged[0].input_text, own[0].input_text, score.rubric, instructions)

    def _name(self, messages: list[Message]) -> str:
        return digest(self._run.config.judge.model, messages)

    async def _ask_all(self, questions: dict[str, list[Message]]) -> None:
        config, waiting = self._run.config, list(questions.items())

        async def work(model: Model) -> None:
            while waiting:
                name, messages = waiting.pop()
                try:
                    is_as_good = (await judge(model, messages, config.judge.max_reply_tokens)).success
                except (ContextFull, Declined):
                    is_as_good = False
                self._known[name] = is_as_good
                append_record(self._path, _Verdict(question=name, is_as_good=is_as_good))

        async with aclosing(open_model(config.judge, spending=self._run.folder.spending)) as model:
            ends = await asyncio.gather(
                *(work(model) for _ in range(config.compare.concurrency)), return_exceptions=True
            )
        for fault in filter(None, ends):
            if isinstance(fault, OutsideFault):
                raise ReactuneError(f"The judge failed on a reply: {fault}. Run the same command to go on.")
            raise fault

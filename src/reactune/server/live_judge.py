"""The judge's verdict on each served conversation that has gone quiet, and has no outcome."""

import asyncio
from dataclasses import dataclass

from reactune.core.errors import ReactuneError
from reactune.core.records import FINISH, Episode
from reactune.core.redaction import redact_episode
from reactune.models.base import ContextFull, Declined, Model, OutsideFault
from reactune.rollout.context import RunContext
from reactune.rollout.judge import judge, judge_messages
from reactune.server.groups import Groups

_MOST_WAITING = 2048
_AT_ONCE = 8


@dataclass
class _Quiet:
    request: str
    episode: Episode
    timer: asyncio.TimerHandle


class LiveJudge:
    """It is not told the group, nor who wrote any turn."""

    def __init__(self, model: Model, groups: Groups, run: RunContext) -> None:
        self._model, self._groups, self._run = model, groups, run
        self._waiting: dict[str, _Quiet] = {}
        self._judging: set[asyncio.Task[None]] = set()
        self._turns, self._is_failing = asyncio.Semaphore(_AT_ONCE), False

    def watch(self, member: str, request: str, episode: Episode) -> None:
        """`episode` is the conversation up to the answer to that request."""
        if earlier := self._waiting.pop(member, None):
            earlier.timer.cancel()
        timer = asyncio.get_running_loop().call_later(self._run.config.serve.idle_seconds, self._start, member)
        self._waiting[member] = _Quiet(request, episode, timer)
        if len(self._waiting) > _MOST_WAITING:
            self._start(next(iter(self._waiting)))

    def _start(self, member: str) -> None:
        quiet = self._waiting.pop(member)
        quiet.timer.cancel()
        if len(self._judging) < _MOST_WAITING:
            self._judging.add(task := asyncio.create_task(self._judge(member, quiet.request, quiet.episode)))
            task.add_done_callback(self._judging.discard)

    async def _judge(self, member: str, request: str, episode: Episode) -> None:
        config, env = self._run.config, self._run.env
        episode.answer = episode.steps[-1].input_text if episode.steps[-1].tool == FINISH else None
        try:
            shown = await asyncio.to_thread(redact_episode, episode, env.redact)
        except ReactuneError:  # its words may quote the conversation, and the recorder has said that it fails
            return
        try:
            async with self._turns:
                if not await self._groups.awaits_an_outcome(request):
                    return
                messages = judge_messages(shown, config.score.rubric, env.instructions)
                score = await judge(self._model, messages, config.judge.max_reply_tokens)
        except (ContextFull, Declined):
            return
        except (OutsideFault, ReactuneError) as fault:
            if not self._is_failing:
                self._run.observer.note(f"The judge failed, and will be asked again: {fault}")
            self._is_failing = True
            if member not in self._waiting and len(self._waiting) < _MOST_WAITING:
                self.watch(member, request, episode)
            return
        self._is_failing = False
        self._groups.note_verdict(member, success=score.success)

    async def aclose(self) -> None:
        for quiet in self._waiting.values():
            quiet.timer.cancel()
        for task in self._judging:
            task.cancel()
        await asyncio.gather(*self._judging, return_exceptions=True)
        await self._model.aclose()

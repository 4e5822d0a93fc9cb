"""Who speaks for the user: a script, or a model that is given a goal. A person is in `stages/ask.py`."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from reactune.config.schema import Config, UserConfig
from reactune.core.errors import InputError
from reactune.core.messages import Message
from reactune.core.records import FINISH, Episode, Task
from reactune.core.text import digest
from reactune.models import open_model
from reactune.models.base import CacheHandle, ContextFull, Model, OutsideFault, Sampling
from reactune.prompts.formats.labels import without_reasoning
from reactune.store.folder import RunFolder

END = "[END]"
_INSTRUCTIONS = f"""\
You play a person who is writing to an assistant. Write only that person's next message, briefly and in their words. \
Give details when they are needed, and make up none that your goal lacks. Once your goal is met, or cannot be, write \
{END} and nothing else.

Your goal: """
_CUE = "(The chat has begun.)"


class User:
    """Says the messages of a script, one after each reply."""

    is_patient = False
    """Whether the conversation goes on after a turn in which the agent gave no reply."""

    def __init__(self, script: Sequence[str] = ()) -> None:
        self._script = script

    async def speak(self, episode: Episode) -> str | None:
        """The next message, or None to end the conversation."""
        said = len(episode.user_messages)
        return self._script[said] if said < len(self._script) else None


class SimulatedUser(User):
    """Goes on where its script ends. It sees what a person would: the replies, and no call or thought."""

    def __init__(self, task: Task, model: Model, settings: UserConfig, seed: int) -> None:
        super().__init__(task.user_messages)
        self._goal, self._model, self._settings, self._seed = task.user_goal, model, settings, seed
        self._handle = CacheHandle()

    async def speak(self, episode: Episode) -> str | None:
        settings, said = self._settings, len(episode.user_messages)
        if episode.question and (scripted := await super().speak(episode)):
            return scripted
        if episode.question and said + 1 >= settings.max_turns:
            return None
        sampling = Sampling(
            settings.max_reply_tokens, settings.temperature, int(digest(self._seed, episode.key, said), 16)
        )
        try:
            reply = await self._model.generate(self._messages(episode), sampling, self._handle)
        except (ContextFull, OutsideFault) as fault:
            raise OutsideFault(f"the user's model failed: {str(fault) or 'its context is full'}") from None
        text = without_reasoning(reply.text).strip()
        if not episode.question and not (text := text.replace(END, "").strip()):
            raise OutsideFault("the user's model wrote no first message")
        return None if END in text else text or None

    def _messages(self, episode: Episode) -> list[Message]:
        """The chat with its roles swapped."""
        said = [_CUE, episode.question] if episode.question else [_CUE]
        for step in episode.steps:
            if step.tool == FINISH:
                said += [step.input_text or "(no reply)", *filter(None, [step.user_message])]
        turns = (Message(role="assistant" if number % 2 else "user", content=text) for number, text in enumerate(said))
        return [Message(role="system", content=_INSTRUCTIONS + self._goal), *turns]


class Users:
    """The users of one stage. Their model is opened when the first one needs it."""

    def __init__(self, config: Config, folder: RunFolder) -> None:
        self._config, self._folder = config, folder

    @cached_property
    def _model(self) -> Model:
        return open_model(self._config.user, spending=self._folder.spending)

    def of(self, task: Task) -> User:
        config = self._config
        return (
            SimulatedUser(task, self._model, config.user, config.seed) if task.user_goal else User(task.user_messages)
        )

    async def aclose(self) -> None:
        if model := vars(self).pop("_model", None):
            await model.aclose()


def check_users(config: Config, tasks: Iterable[Task]) -> None:
    if not config.user.model and (task := next((one for one in tasks if one.user_goal), None)):
        raise InputError(f"The task {task.id} has a user_goal, and no model to play the user. Set user.model.")


def user_identity(settings: UserConfig, task: Task) -> list[Any]:
    """What of the user's side shapes an episode, beyond the task."""
    shaping = settings.model, settings.revision, settings.max_turns, settings.max_reply_tokens, settings.temperature
    return list(shaping) if task.user_goal else []

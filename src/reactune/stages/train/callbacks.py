"""What happens between the trainer's steps."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from transformers import TrainerCallback

from reactune.core.events import Observer
from reactune.stages.train.ranks import on_any_rank


class Progress(TrainerCallback):  # type: ignore[misc]
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._status = ""

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._show(state)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if logs.get("reward") is not None:
            self._status = f"reward {float(logs['reward']):.2f}"
        elif "loss" in logs:
            self._status = f"loss {float(logs['loss']):.3f}"
        self._show(state)  # a step is logged after its end

    def _show(self, state: Any) -> None:
        self._observer.advance(min(state.global_step, state.max_steps), self._status)


class SaveOnSigterm(TrainerCallback):  # type: ignore[misc]
    """The ranks agree on the step. Under the trainer's own `enable_jit_checkpoint`, each stops when its timer fires."""

    def __init__(self) -> None:
        self._signalled = self.has_stopped = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        with ExitStack() as restore:
            if threading.current_thread() is threading.main_thread():
                restore.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, self._note))
            yield

    def _note(self, *_: Any) -> None:
        self._signalled = True

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if on_any_rank(self._signalled):
            control.should_save = control.should_training_stop = self.has_stopped = True

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """The signal may come after the last step, while its checkpoint is written."""
        self.has_stopped = on_any_rank(self._signalled)


class StopWhenNoBetter(TrainerCallback):  # type: ignore[misc]
    """Unlike `EarlyStoppingCallback`, it keeps no count of its own, so a resumed run stops where a whole one would."""

    def __init__(self, patience_steps: int) -> None:
        self._patience_steps = patience_steps

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.best_global_step and state.global_step - state.best_global_step >= self._patience_steps:
            control.should_training_stop = True

"""Trajectories as terminal text."""

import io
import os
import re
import sys

from rich.console import Console
from rich.text import Text

from reactune.core.records import Episode, Step

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """A reader that leaves, as `head` does, must not end a stage halfway."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def open_console(*, soft_wrap: bool = False) -> Console:
    # Output that is not UTF-8, such as a log on Windows, must not end a run at a model's first rare letter.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    return _Console(soft_wrap=soft_wrap)


def plain(text: object, style: str = "") -> Text:
    """Text from a user, tool or model: never markup, and never a terminal's escape sequence."""
    return Text(_CONTROLS.sub("\N{REPLACEMENT CHARACTER}", str(text)), style)


def labelled(label: str, text: object, style: str = "") -> Text:
    return Text.assemble((f"{label}: ", "bold"), plain(text, style))


def step_lines(step: Step) -> list[Text]:
    if step.is_silence:
        lines = []
    elif step.tool is None:
        lines = [labelled("Reply", step.reply or "", "italic")]
    else:
        lines = [labelled("Thought", step.thought, "italic")] if step.thought else []
        lines.append(labelled("Action", step.spelt, "cyan"))
    if step.user_message:
        lines.append(labelled("User", step.user_message))
    elif step.observation is not None:
        lines.append(labelled("Observation", step.observation, "red" if step.fault else "dim"))
    return lines


def outcome(episode: Episode) -> Text:
    if episode.stop_reason != "finished":
        return plain(episode.error or episode.stop_reason, "red")
    word, style = {True: ("success", "green"), False: ("wrong", "red"), None: ("not scored", "dim")}[episode.success]
    return Text(word, style)

"""The ReAct paper's example games, as exemplars."""

import re

from reactune.benchmarks.alfworld.guide import DO
from reactune.core.records import Example, Step

_PUT = re.compile(r"put (.+) in/on (.+)")


def parse_game(put: str, text: str) -> list[Example]:
    """A thought, which there takes a turn, joins the action after it. `put` is the grammar of the games to play."""
    start, *turns = re.split(r"^> ?", text, flags=re.M)
    room, found, goal = start.partition("Your task is to:")
    steps, thoughts = [], []
    for turn in turns:
        command, _, seen = turn.partition("\n")
        if command.startswith("think:"):
            thoughts.append(command.removeprefix("think:").strip())
        else:
            command = put.format(*moved.groups()) if (moved := _PUT.fullmatch(command.strip())) else command.strip()
            steps.append(Step(thought=" ".join(thoughts), tool=DO, input=command, observation=seen.strip()))
            thoughts = []
    if not (found and steps):
        raise ValueError("expected a room, 'Your task is to:', and commands that each follow a >")
    return [Example(question=goal.strip(), opening=room.strip(), steps=steps)]

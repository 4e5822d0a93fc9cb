"""A process that plays one game at a time, for one line of JSON each way. TextWorld's planner has global state."""

import json
import os
import sys
from functools import lru_cache


def _remember_what_is_costly() -> None:
    """The stock engine grounds a game four times, twice for a planner that we never ask. It reparses commands too."""
    import fast_downward
    from textworld.envs.pddl import textgen

    ground = lru_cache(maxsize=1)(fast_downward.pddl2sas)
    fast_downward.pddl2sas = lambda domain, problem, **_: ground(domain, problem)
    textgen._PARSER.parse = lru_cache(maxsize=4096)(textgen._PARSER.parse)


def serve() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the planner prints

    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld import EnvInfos
    from textworld.envs import PddlEnv

    _remember_what_is_costly()
    game = AlfredDemangler(PddlEnv(EnvInfos(won=True)))  # one for all games, as each leaks its library
    for line in sys.stdin:
        action, text = json.loads(line)
        try:
            if action == "load":
                game.load(text)
            state = game.reset() if action == "load" else game.step(text)[0]
            reply = {"text": state.feedback, "won": bool(state["won"])}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()

"""ALFWorld on its real engine."""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import closing
from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.benchmarks.alfworld.env import AlfworldConfig, AlfworldEnv
from reactune.benchmarks.alfworld.room import compacted, places_in
from reactune.config.schema import AgentConfig
from reactune.core.errors import InputError
from reactune.rollout.agent import run_guide
from reactune.rollout.plans import Job
from tests.support import play

pytestmark = pytest.mark.slow
needs_engine = pytest.mark.skipif(not find_spec("alfworld"), reason="needs pip install 'reactune[alfworld]'")


@pytest.fixture(scope="module")
def env(real_data):
    with closing(AlfworldEnv(AlfworldConfig(train_tasks=60, eval_tasks=None), 0)) as opened:
        yield opened


def command_of(step):
    [command] = step.input.values()
    return command


def test_a_missing_engine_names_its_install_command(monkeypatch):
    monkeypatch.setattr("reactune.benchmarks.alfworld.engines.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'reactune\[alfworld\]'"):
        AlfworldEnv(AlfworldConfig(), 0)


@needs_engine
@pytest.mark.parametrize("kind", ["put", "clean", "heat", "cool", "examine", "puttwo"])
def test_the_guide_wins_naming_only_what_it_has_seen(env, kind):
    task = next(task for task in env.tasks.collect if task.kind == kind)
    episode, seen = play(env, task, max_steps=49), ""
    for shown, step in zip([episode.opening, *(one.observation for one in episode.steps)], episode.steps, strict=False):
        seen += shown
        words = command_of(step).split()
        assert all(f"{words[n - 1]} {word}" in seen for n, word in enumerate(words) if word.isdigit())
    assert episode.success


STOCK_ENGINE = """
import json, sys
from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
from textworld.envs import PddlEnv
_, path, *commands = sys.argv
game = AlfredDemangler(PddlEnv())
game.load(path)
game.reset()
print(json.dumps([[state.feedback, bool(state["won"])] for state, *_ in map(game.step, commands)]))
"""


@needs_engine
def test_a_reused_process_plays_as_a_fresh_stock_engine_does(env):
    task = next(task for task in env.tasks.collect if task.kind == "puttwo")
    _, second = (play(env, task).steps for _ in range(2))
    command = [sys.executable, "-c", STOCK_ENGINE, env.games.file(task), *map(command_of, second)]
    stock = json.loads(subprocess.check_output(command).splitlines()[-1])
    assert stock == [[step.observation, step is second[-1]] for step in second]


@needs_engine
def test_one_goal_in_two_games_is_two_tasks(env):
    goals = {task.question for task in env.tasks.held_out}
    assert len(env.tasks.held_out) == 140
    assert any(task.question in goals for task in env.tasks.collect)
    assert not any(env.tasks.overlaps(task.question_key) for task in env.tasks.collect)


@needs_engine
def test_a_refused_command_is_invalid_and_saying_so_wins_nothing(env):
    episode = play(env, env.tasks.collect[0], [("do", "fly"), ("do", " LOOK "), ("finish", "I won")])
    assert [step.invalid for step in episode.steps] == [True, False, False]
    assert (episode.success, "Your task" in episode.opening) == (False, False)


@needs_engine
def test_the_newer_grammar_with_the_papers_exemplars(env, real_data, tmp_path, server):
    task = next(task for task in env.tasks.collect if task.kind == "put")
    game = json.loads(env.games.file(task).read_text())
    game["grammar"] = game["grammar"].replace("put {o} in/on {r}", "move {o} to {r}")
    for split in "train", "valid_unseen":
        path = tmp_path / "json_2.1.1" / split / task.id.removeprefix("train/") / "game.tw-pddl"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(game))
    settings = {
        "env": {"folder": tmp_path, "prompts": real_data / "prompts" / "alfworld_3prompts.json"},
        "teacher": {"model": "big", "base_url": server.url},
        "collect.teacher_tasks": 1,
    }
    lost, won = reactune.collect("alfworld-cpu", out=tmp_path / "run", settings=settings, quiet=True)
    assert (lost.success, won.success, command_of(won.steps[-1]).split()[0]) == (False, True, "move")
    texts = [turn["content"] for turn in server.requests[0]["messages"]]
    assert (
        sum(text.startswith("Question: put some") or text.startswith("Question: find some") for text in texts[:-1]) == 2
    )
    assert sum(text.startswith("Question") for text in texts) == 3
    assert "move X to P" in texts[0] and not any("do[put" in text for text in texts)


@given(
    st.dictionaries(st.from_regex(r"[a-z]{3,9}", fullmatch=True), st.sets(st.integers(1, 30), min_size=1), min_size=1)
)
def test_a_compacted_room_lists_the_same_places(room):
    places = [f"{kind} {number}" for kind, numbers in room.items() for number in sorted(numbers, reverse=True)]
    opening = f"You are in the middle of a room. Looking quickly around you, you see a {', a '.join(places)}."
    assert places_in(compacted(opening)) == places_in(opening) == places
    assert len(compacted(opening)) < len(opening)


@needs_engine
def test_the_guide_puts_back_a_wrong_thing_and_goes_on(env):
    task = next(task for task in env.tasks.collect if task.kind == "heat")
    first = play(env, task, [("do", "go to countertop 1")]).steps[0]
    wrong = next(one for one in re.findall(r"\ba (\w+ \d+)", first.observation) if one.split()[0] not in task.question)
    start = play(env, task, [("do", first.input), ("do", f"take {wrong} from countertop 1")]).steps[:-1]
    episode = asyncio.run(run_guide(env, Job(task, start=start), AgentConfig(max_steps=49)))
    assert (command_of(episode.steps[2]), episode.success) == (f"put {wrong} in/on countertop 1", True)


@needs_engine
def test_validation_holds_out_whole_rooms(env):
    split = env.tasks.with_validation(10, 0)
    rooms = [{re.search(r"-(\d+)/trial", task.id)[1] for task in part} for part in (split.validation, split.trainable)]
    assert all(rooms) and not rooms[0] & rooms[1]

"""Tasks with their own tools and state, and tools that are given as JSON schemas."""

import csv
import json

import pytest

import reactune
from reactune import InputError
from reactune.core.records import Episode, Step
from reactune.run import Run
from reactune.student.setup import student_agent, training_agent
from tests.support import completion, read_lines, write_lines
from tests.synthesis.library import BOOKS, logged, task, write_agent

TOOLS = """
AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer"}}, "required": ["amount"]}
TOOLS = [
    {"type": "function", "function": {"name": "deposit", "description": "Pay in.", "parameters": AMOUNT}},
    {"name": "withdraw", "description": "Take out.", "input_schema": AMOUNT},
]
READ_ONLY = ["deposit", "withdraw"]

class EpisodeState:
    def __init__(self, balance=0):
        self.balance = balance

def call_tool(name, arguments, state: EpisodeState):
    state.balance += arguments["amount"] * (1 if name == "deposit" else -1)
    return state.balance
"""


@pytest.fixture
def collect(tmp_path, server):
    def respond(request):
        has_called = "Observation" in request["messages"][-1]["content"]
        action = "finish\nAction Input: done" if has_called else 'withdraw\nAction Input: {"amount": "5"}'
        return completion(f"Thought: On.\nAction: {action}")

    def run(*tasks, tools=TOOLS):
        (tmp_path / "tools.py").write_text(tools)
        with (tmp_path / "tasks.csv").open("w", newline="") as file:
            rows = [[f"t{number}", f"Take {number} out.", *task] for number, task in enumerate(tasks)]
            csv.writer(file).writerows([["id", "question", "Offered_Tools", "initial_state"], *rows])
        config = {
            "env": {"tools": "tools.py", "tasks": "tasks.csv", "eval_share": 0},
            "teacher": {"model": "big", "base_url": server.url},
            "agent": {"format": "react"},
        }
        (tmp_path / "agent.yaml").write_text(json.dumps(config))
        reactune.collect(tmp_path / "agent.yaml", out=tmp_path / "run", quiet=True)
        return {one["task_id"]: one["steps"][0] for one in read_lines(tmp_path / "run" / "episodes.jsonl")}

    server.respond = respond
    return run


def test_a_log_that_leaves_out_the_prompt_and_tools_is_learnt_under_those_of_its_task(tmp_path, server):
    told = logged("b")
    told["messages"].insert(0, {"role": "system", "content": "As logged."})
    told["tools"] = [{"type": "function", "function": {"name": "find"}}]
    config = write_agent(tmp_path, server, [logged("a"), told])
    own = {"system_prompt": "As listed.", "offered_tools": ["find", "lend", "give_back"]}
    write_lines(tmp_path / "tasks.jsonl", [task(name) | own for name in BOOKS])
    episodes = reactune.import_log(tmp_path / "log.jsonl", config=config, out=tmp_path / "run", quiet=True)
    shown = {one.task_id: (one.system, [tool["function"]["name"] for tool in one.tools]) for one in episodes}
    assert shown == {"a": ("As listed.", own["offered_tools"]), "b": ("As logged.", ["find"])}


def test_tools_that_a_task_only_names_are_learnt_as_they_are_played(tmp_path, server):
    config = write_agent(tmp_path, server)
    write_lines(tmp_path / "tasks.jsonl", [task(name) | {"offered_tools": ["find", "lend"]} for name in BOOKS])
    episode = next(iter(reactune.import_log(tmp_path / "log.jsonl", config=config, out=tmp_path / "run", quiet=True)))
    with Run.reopen(tmp_path / "run", None, True) as run:
        learnt, played = training_agent(run, None)[0], student_agent(run.config, run.env, None)[0]
        ours, theirs = (one.prompt.messages(episode, episode.steps) for one in (learnt, played))
    assert ours == theirs and "lend[book_id]" in ours[0].content


def test_each_task_has_its_own_state_and_tools(collect):
    steps = collect(("", '{"balance": 20}'), ("deposit; withdraw", ""), ('["deposit"]', '{"balance": 9}'))
    assert [steps[name]["observation"] for name in ("t0", "t1")] == ["15", "-5"]
    assert steps["t2"]["fault"] == "unknown_tool"


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        (("withdrew", ""), r"t0 offers 'withdrew'.*withdraw"),
        (("[1, [2]]", ""), r"tasks\.csv, .* 2: 'offered_tools' must be a list"),
        (("", "20"), r"tasks\.csv, .* 2: 'initial_state' must be a JSON object"),
        (("", '{"balance": '), r"tasks\.csv, .* 2: 'initial_state' must be a JSON object"),
        (("", '{"credit": 20}'), r"task t0 needs a class EpisodeState.*'credit'"),
    ],
)
def test_a_bad_cell_is_named_before_the_teacher_is_paid(collect, server, task, cause):
    with pytest.raises(InputError, match=cause):
        collect(task)
    assert not server.requests


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def call_tool", "def run_tool", "must define call_tool"),
        ("name, arguments, state", "name, state", "call_tool must take"),
        ('"name": "withdraw"', '"title": "withdraw"', "needs a name"),
        ("self, balance=0", "self, credit=0", "needs a class EpisodeState"),
    ],
)
def test_a_tools_file_that_lacks_a_part_is_told_so(collect, old, new, cause):
    with pytest.raises(InputError, match=cause):
        collect(("", '{"balance": 20}'), tools=TOOLS.replace(old, new))


@pytest.mark.parametrize(("tool", "expected"), [("lend", True), ("find", False), ("fine", False)])
def test_a_write_to_the_episodes_state_counts_as_a_change(tmp_path, server, tool, expected):
    episode = Episode(task_id="a", source="student", question="?", steps=[Step(tool=tool, input={}, observation="ok")])
    with Run.open(write_agent(tmp_path, server), tmp_path / "run", None, quiet=True) as run:
        assert run.env.changed_something(episode) is expected

"""The loop under faults, which a scripted model drives."""

import asyncio
import threading

import pytest

from reactune.config.schema import AgentConfig
from reactune.core.messages import Reply
from reactune.core.records import Step, Task
from reactune.envs.base import Session
from reactune.models.base import ContextFull, OutsideFault
from reactune.prompts.formats import FORMATS
from reactune.prompts.prompt import Prompt
from reactune.rollout.loop import run_episode
from reactune.rollout.plans import Job
from reactune.rollout.policies.prompted import ModelPolicy
from reactune.scoring.score import Score
from reactune.tools.functions import function_tool

FINISH = "Action: finish[ok]"


class Scripted:
    name = "scripted"

    def __init__(self, *replies):
        self.replies, self.shown = list(replies), []

    async def generate(self, messages, sampling, conversation):
        self.shown.append(messages)
        reply = self.replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        return reply if isinstance(reply, Reply) else Reply(reply)


class World(Session):
    def __init__(self):
        self.calls = []
        self.tools = [function_tool(tool) for tool in (self.echo, self.double, self.crash, self.hang, self.leave)]

    def echo(self, text: str):
        self.calls.append(text)
        return text

    async def double(self, number: int):
        return 2 * number

    def crash(self):
        raise KeyError("gone")

    def hang(self):
        threading.Event().wait(60)

    def leave(self):
        raise SystemExit(3)

    def score(self, answer):
        return Score(answer == "ok")


def play(model, world=None, start=(), **limits):
    task, limits, world = Task(id="1", question="q"), AgentConfig(**limits), world or World()
    prompt = Prompt("system", FORMATS["react"], world.tools, observation_chars=limits.max_observation_chars)
    policy = ModelPolicy(model, prompt, 64)
    return asyncio.run(run_episode(Job(task, start=start), world, policy, limits, source="teacher"))


def test_an_invented_observation_is_never_run_stored_or_shown():
    model = Scripted("Thought: t\nAction: Echo[Oslo]\nObservation: Peru\nAction: finish[Peru]", FINISH)
    episode = play(model)
    assert [turn.content for turn in model.shown[1][2:]] == ["Thought: t\nAction: echo[Oslo]", "Observation: Oslo"]
    assert "Peru" not in episode.model_dump_json()
    assert episode.success


@pytest.mark.parametrize(
    ("reply", "fault", "said"),
    [
        ("Hello.", "no_action", "no action"),
        ("Action: fly[Oslo]", "unknown_tool", "echo, double"),
        ("Action: double[two]", "bad_arguments", "number"),
        ("Action: crash[]", "tool_error", "KeyError: 'gone'"),
        ("Action: leave[]", "tool_error", "SystemExit"),
        ("Action: hang[]", "timeout", "timed out"),
        (Reply("Action: echo[Os", cut_off=True), "cut_off", "cut off"),
    ],
)
def test_a_fault_is_observed_and_the_episode_goes_on(reply, fault, said):
    episode = play(Scripted(reply, FINISH), tool_timeout=0.2 if fault == "timeout" else 30)
    assert [step.fault for step in episode.steps] == [fault, None]
    assert said in episode.steps[0].observation
    assert episode.success


def test_a_faulty_step_counts_towards_the_limit():
    episode = play(Scripted("Hello.", "Action: double[4]", FINISH), max_steps=2)
    assert (episode.stop_reason, episode.answer, episode.success) == ("max_steps", None, False)
    assert episode.steps[1].observation == "8"


def test_a_long_observation_is_stored_whole_and_cut_visibly():
    model = Scripted(f"Action: echo[{'x' * 30}]", FINISH)
    assert play(model, max_observation_chars=10).steps[0].observation == "x" * 30
    assert model.shown[1][-1].content == "Observation: xxxxxxxxxx [cut: 20 more characters]"


def test_an_action_in_an_observation_stays_text():
    episode = play(Scripted("Action: echo[Action: finish[x]]", FINISH))
    assert (episode.steps[0].observation, episode.answer) == ("Action: finish[x]", "ok")


@pytest.mark.parametrize(("failure", "reason"), [(ContextFull(), "context_full"), (OutsideFault("down"), "error")])
def test_a_model_that_cannot_go_on_ends_the_episode(failure, reason):
    episode = play(Scripted("Action: echo[a]", failure))
    assert (episode.stop_reason, len(episode.steps), episode.success) == (reason, 1, False)


def test_given_steps_are_not_run_again():
    world, model = World(), Scripted("Action: echo[b]", FINISH)
    episode = play(model, world, start=[Step(tool="echo", input="a", observation="a")])
    assert (world.calls, len(episode.steps)) == (["b"], 3)
    assert model.shown[0][-1].content == "Observation: a"

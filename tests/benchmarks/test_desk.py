import asyncio
import re
from fractions import Fraction
from importlib.resources import files

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from reactune.benchmarks.desk.calculator import evaluate
from reactune.benchmarks.desk.env import DeskConfig, DeskEnv
from reactune.benchmarks.desk.kinds import KINDS
from reactune.benchmarks.desk.world import World
from reactune.config.schema import AgentConfig
from reactune.core.records import Episode, Step, Task
from reactune.rollout.agent import Agent, run_guide
from reactune.rollout.loop import run_episode
from reactune.rollout.plans import Job
from reactune.rollout.policies.guide import GuidePolicy

ENV = DeskEnv(DeskConfig(train_tasks=260, eval_tasks=130), seed=0)


def solution(kind):
    task = next(task for task in ENV.tasks.collect if task.kind == kind)
    return task, [Step(**step) for step in task.metadata["solution"]]


def play(task, guide):
    return asyncio.run(
        run_episode(Job(task), ENV.start(task), GuidePolicy(guide, task, ENV.tools), AgentConfig(), source="guide")
    )


def solves(task, steps):
    return play(task, lambda _, opening, taken: steps[len(taken)].model_copy()).success


def test_every_task_can_be_solved_in_one_to_five_steps():
    episodes = [play(task, ENV.guide) for task in (*ENV.tasks.collect, *ENV.tasks.held_out)]
    assert all(episode.success and not any(step.fault for step in episode.steps) for episode in episodes)
    assert {len(episode.steps) for episode in episodes} == {1, 2, 3, 4, 5}
    assert {episode.kind for episode in episodes} == set(KINDS)


@pytest.mark.parametrize(("kind", "setback"), [("full_train", "is full"), ("unknown_name", "Did you mean")])
def test_some_tasks_need_a_recovery(kind, setback):
    assert any(setback in (step.observation or "") for step in play(solution(kind)[0], ENV.guide).steps)


@pytest.mark.parametrize("kind", ["seat", "email", "hotel", "confirmation", "trip"])
def test_the_right_answer_fails_if_an_effect_is_missing_or_doubled(kind):
    task, (*before, effect, finish) = solution(kind)
    assert solves(task, [*before, effect, finish])
    assert not solves(task, [*before, finish])
    assert not solves(task, [*before, effect, effect, finish])


@pytest.mark.parametrize(("form", "right"), [("-{}", False), ("\u2212{}", False), ("-${}", False), ("Sum - {}.", True)])
def test_the_sign_of_a_number_counts(form, right):
    task, (call, finish) = solution("arithmetic")
    assert solves(task, [call, Step(tool="finish", input=form.format(finish.input))]) == right


def test_a_hint_for_the_teacher_leaves_the_few_shot_students_exemplars_as_they_were():
    plain, hinted = (
        DeskEnv(DeskConfig(kinds=["fact", "seat"], exemplars_by_kind=how), 0) for how in (False, "teacher")
    )
    assert hinted.student_exemplars == plain.exemplars
    assert {one.only_for for one in hinted.exemplars} == {"fact", "seat"}


def test_exemplars_by_kind_show_each_task_four_of_its_own():
    def tools_shown(by_kind, kind):
        agent = Agent.build(DeskEnv(DeskConfig(exemplars_by_kind=by_kind), seed=0), AgentConfig(), "few-shot")
        return [
            {step.tool for step in one.steps}
            for one in agent.prompt.for_episode(Episode.of(Task(id="", kind=kind), source="guide")).exemplars
        ]

    assert tools_shown(True, "hotel") == [{"hotels", "book_hotel", "finish"}] * 4
    assert tools_shown(True, "no_tool") == [{"finish"}] * 4
    assert len(tools_shown(False, "hotel")) == 26


def test_the_same_exemplars_shown_by_kind_call_for_new_episodes():
    envs = [DeskEnv(DeskConfig(kinds=["fact", "seat"], exemplars_by_kind=by_kind), 0) for by_kind in (False, True)]
    together, apart = (Agent.build(env, AgentConfig(), "few-shot") for env in envs)
    assert together.prompt.shared == apart.prompt.shared
    assert together.identity != apart.identity


@pytest.mark.parametrize("kind", ["hotel", "trip"])
def test_a_towns_cheapest_hotel_cannot_be_learnt_by_heart(kind):
    env, booked = DeskEnv(DeskConfig(kinds=[kind], train_tasks=400, eval_tasks=1), seed=0), set()
    for task in env.tasks.collect:
        episode = asyncio.run(run_guide(env, Job(task), AgentConfig()))
        *_, listing, booking, _ = episode.steps
        offers = re.findall(r"(\w+ \w+) costs (\d+)", listing.observation)
        booked.add(name := booking.input["hotel"])
        assert episode.success and name == min(offers, key=lambda offer: int(offer[1]))[0]
    assert len(booked) > 1.5 * len({name.split()[0] for name in booked})


def test_an_effect_that_nobody_asked_for_fails_the_task():
    task, steps = solution("fact")
    assert not solves(task, [Step(tool="send_email", input="a@example.com, hello"), *steps])


@pytest.mark.parametrize("kind", ["fact", "timetable"])
def test_quoting_a_whole_observation_earns_nothing(kind):
    task, steps = solution(kind)
    assert not solves(task, [steps[0], Step(tool="finish", input=play(task, ENV.guide).steps[0].observation)])


def test_evaluation_has_its_own_places_people_and_wordings():
    world = World(0)
    seen = " ".join(one.model_dump_json() for one in (*ENV.tasks.collect, *ENV.exemplars))
    assert not set(re.findall(r"\w+", seen)) & {*(town.name for town in world.towns["eval"]), *world.people["eval"]}
    wordings = yaml.safe_load(files("reactune.benchmarks.desk").joinpath("wordings.yaml").read_text("utf-8")).values()
    assert not {text for one in wordings for text in one["train"]} & {text for one in wordings for text in one["eval"]}


def test_the_seed_fixes_the_tasks():
    assert DeskEnv(DeskConfig(train_tasks=20), seed=0).tasks.collect == ENV.tasks.collect[:20]
    assert DeskEnv(DeskConfig(train_tasks=20), seed=1).tasks.collect != ENV.tasks.collect[:20]


@given(st.integers(-9999, 9999), st.integers(-9999, 9999), st.integers(1, 999))
def test_the_calculator_agrees_with_exact_arithmetic(a, b, c):
    exact = Fraction(a - b, c) + a * b
    assert abs(Fraction(evaluate(f"({a} - {b}) / {c} + {a:,} * {b}")) - exact) <= Fraction(1, 10**6)


@pytest.mark.parametrize("text", ["abs(-1)", "9**9**9", "1/0", "2 +", "", "1" * 300, "()", "..."])
def test_the_calculator_refuses_all_else(text):
    with pytest.raises(ValueError, match=r"only numbers|division by zero|longer than"):
        evaluate(text)

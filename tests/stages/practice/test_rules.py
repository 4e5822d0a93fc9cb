"""The rules of practice that need no model: effort, mistakes, pairs, failing tools, and guides that take over."""

import asyncio
from collections import Counter
from contextlib import closing
from importlib.util import find_spec
from random import Random

import pytest

from reactune.config.loading import find_config, load_config
from reactune.config.schema import AgentConfig, FilterConfig
from reactune.core.records import Episode, Example, Step, Task
from reactune.core.tasks import Tasks
from reactune.envs.loading import open_env
from reactune.rollout.agent import run_guide
from reactune.rollout.plans import EffortPlan, Job, SearchPlan
from reactune.rollout.policies.guide import GuidePolicy
from reactune.rollout.tool_failures import FaultInjector
from reactune.stages.filter.filters import Context
from reactune.stages.filter.stage import apply_filters
from reactune.stages.practice import mistakes
from reactune.stages.practice.pairs import pairs
from reactune.store.folder import RunFolder
from tests.support import play


def episode(calls, success=False, **fields):
    """Each letter is a call, and a capital an invalid one. The last is the answer."""
    steps = [
        Step(tool="do", input=one, observation=one, fault="bad_arguments" if one.isupper() else None) for one in calls
    ]
    steps[-1] = Step(tool="finish", input=calls[-1])
    return Episode(
        **{"task_id": "t", "question": "q", "source": "student", "round": 1} | fields, steps=steps, success=success
    )


def spend(tasks, total, succeeds, played=(), kind=EffortPlan):
    plan, made = kind(tasks, 6, total, played), []
    while job := plan.take():
        made.append(Episode.of(job.task, source="student", round=1, sample=job.sample, success=succeeds(job)))
        plan.report(job, made[-1])
    return made


def test_a_search_leaves_a_task_at_its_first_success():
    tasks = [Task(id=name, question="q") for name in ("0", "2", "never")]
    made = spend(tasks, 100, lambda job: job.task.id == str(job.sample), kind=SearchPlan)
    assert Counter(one.task_id for one in made) == {"0": 1, "2": 3, "never": 6}


def test_effort_goes_to_the_tasks_that_are_sometimes_solved():
    tasks = [Task(id=f"{how}{number}", question="q") for number in range(20) for how in ("always", "never", "mixed")]
    made = spend(tasks, 100, lambda job: "always" in job.task.id or ("mixed" in job.task.id and job.sample % 2 == 0))
    counts = Counter(one.task_id for one in made)
    assert len(made) == 100
    assert {(name.rstrip("0123456789"), count) for name, count in counts.items()} == {
        ("always", 2),
        ("never", 2),
        ("mixed", 6),
    }


def test_a_kind_in_doubt_gets_more_attempts_and_none_is_starved():
    tasks = [Task(id=f"{kind}{number}", question="q", kind=kind) for number in range(99) for kind in ("easy", "even")]
    chance = Random(0)
    counts = Counter(
        one.kind for one in spend(tasks, 200, lambda job: job.task.kind == "easy" or chance.random() < 0.5)
    )
    assert 10 < counts["easy"] < counts["even"] / 2


def test_a_kind_not_yet_solved_gets_far_more_attempts_than_one_never_failed():
    tasks = [Task(id=f"{kind}{number}", question="q", kind=kind) for number in range(99) for kind in ("easy", "hard")]
    counts = Counter(one.kind for one in spend(tasks, 100, lambda job: job.task.kind == "easy"))
    assert counts["hard"] > 2 * counts["easy"]


def test_a_resumed_round_spends_only_what_is_left():
    tasks = [Task(id=str(number), question="q") for number in range(3)]
    first = spend(tasks, 7, lambda job: job.sample == 0)
    rest = spend(tasks, 1000, lambda job: False, first)
    assert len({one.key for one in first + rest}) == len(first + rest) == 18


@pytest.mark.parametrize(
    ("failed", "successes", "place"),
    [("abcx", [], 3), ("aBcx", [], 1), ("abax", [], 2), ("abcx", ["azy", "abzy"], 2), ("Abcx", ["azy"], 0)],
)
def test_the_mistake_without_a_guide(failed, successes, place):
    assert mistakes.by_comparison(episode(failed), [episode(one, True) for one in successes]) == place


def test_a_detour_that_ended_well_is_not_the_mistake():
    def guide(task, opening, steps):
        return Step(tool="do", input=next(one for one in "abcde" if one not in [step.input for step in steps]))

    assert mistakes.by_guide(GuidePolicy(guide, None, []), episode("azbyyx")) == 3


def test_nothing_follows_a_mistaken_answer():
    assert [len(start) for start in mistakes.takeovers(episode("abx"), 1)] == [1, 2]
    assert [len(start) for start in mistakes.takeovers(episode("abx"), 2)] == [2]


def test_a_pair_is_the_step_at_which_two_episodes_part():
    kept = [episode("azy", True), episode("abzy", True, source="teacher"), episode("abcy", True, task_id="other")]
    found = list(pairs(kept, [episode("abcx"), episode("abcdx", sample=1), episode("qx", sample=2)], 5))
    assert [(one.place, one.chosen[0].input, one.rejected[0].input) for one in found] == [(2, "z", "c"), (0, "a", "q")]
    unlucky = episode("abzx")
    unlucky.steps[0].observation = "another world"
    assert not list(pairs(kept, [unlucky], 5))


def test_a_round_changes_nothing_of_what_was_kept_before_it():
    taught, own = episode("aby", True, source="teacher", round=0), episode("aby", True)
    corrected = episode("AAy", True, source="guide")
    for step in corrected.steps[:2]:
        step.trained = False
    kept, _, _ = apply_filters(
        [taught, own, corrected, episode("Ay", True, sample=1)], Context(FilterConfig(per_task=1), Tasks([]), [taught])
    )
    assert {one.key for one in kept} == {taught.key, own.key, corrected.key}


def test_validation_takes_whole_families():
    tasks = [Task(id=str(number), question=f"q{number}", group=str(number // 4)) for number in range(40)]
    split = Tasks(tasks, tasks[:4]).with_validation(6, 0)
    assert (len(split.validation), len(split.trainable)) == (8, 28)
    assert not {one.group for one in split.validation} & {one.group for one in split.trainable + split.held_out}


def test_the_same_calls_fail_in_every_arm_with_another_calls_result():
    worked = [Example(question="q", steps=episode("abcx").steps)]

    def observations(injector):
        inject_fault, steps = injector.for_task(Task(id="1", question="q")), episode("a" * 1001).steps[:-1]
        for step in steps:
            inject_fault(step)
        return [step.observation for step in steps]

    empty, wrong = observations(FaultInjector(0.3, 0, {})), observations(FaultInjector.wrong(0.3, 0, worked))
    assert 250 < empty.count("") < 350 and set(wrong) == set("abc")
    assert [one == "a" for one in empty] == [one == "a" for one in wrong]


@pytest.mark.parametrize(
    ("preset", "stray"),
    [
        ("desk", [("calculate", "1 + 1"), ("fly", "away")]),
        ("fever-cpu", [("lookup", "the"), ("fly", "away")]),
        ("multiwoz-cpu", [("find", "nowhere"), ("fly", "away")]),
        ("webshop-cpu", [("search", "shoes"), ("click", "Next >"), ("click", "nothing")]),
        ("alfworld-cpu", [("do", "go to moon 1"), ("do", "GO TO  garbagecan 1"), ("do", "take"), ("do", "inventory")]),
    ],
)
def test_a_guide_wins_after_stray_steps_what_it_wins_alone(real_data, tmp_path, preset, stray):
    if preset == "alfworld-cpu" and not find_spec("alfworld"):
        pytest.skip("needs pip install 'reactune[alfworld]'")
    config = load_config(find_config(preset), {"env.train_tasks": 3 if preset == "alfworld-cpu" else 13})
    with closing(open_env(config, RunFolder(tmp_path))) as env:
        won = [(task, alone) for task in env.tasks.collect if (alone := play(env, task)).success]
        assert won
        for number, (task, alone) in enumerate(won):
            begun = [(step.tool, step.input) for step in alone.steps[: min(number % 3, len(alone.steps) - 1)]]
            start = play(env, task, begun + stray).steps[:-1]
            assert asyncio.run(run_guide(env, Job(task, start=start), AgentConfig(max_steps=60))).success, task.id

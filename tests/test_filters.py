from collections import Counter

import pytest
from support import in_steps, write_lines

import reactune
from reactune.config.schema import FilterConfig
from reactune.core.records import Episode, Step, Task
from reactune.core.tasks import Tasks
from reactune.stages.filter.stage import apply_filters


def search(text="Oslo", observation="Oslo is in Norway.", **fields):
    return Step(tool="search", input=text, observation=observation, **fields)


def episode(task, *steps, answer="Norway", **fields):
    steps = [*(steps or [search()]), Step(tool="finish", input=answer)]
    defaults = {"question": f"Question {task}?", "source": "teacher", "success": True}
    return Episode(task_id=task, steps=steps, answer=answer, **defaults | fields)


def sift(episodes, extractive=True, **settings):
    tasks = {
        one.task_id: Task(id=one.task_id, question=one.question, kind=one.kind, extractive=extractive)
        for one in episodes
    }
    held_out = [Task(id="held", question="Held out?")]
    return apply_filters(episodes, Tasks(list(tasks.values()), held_out), FilterConfig(**settings))


BAD = {
    "success": episode("bad", success=False),
    "overlap": episode("bad", question="held OUT"),
    "invalid": episode("bad", Step(reply="Hm.", fault="no_action", observation="No action."), search()),
    "repeated": episode("bad", search(), search("oslo")),
    "unsupported": episode("bad", search(observation="Oslo is a city.")),
    "duplicates": episode("good", search(thought="A longer way to say it."), sample=1),
}


@pytest.mark.parametrize("name", BAD)
def test_each_filter_drops_its_habit_unless_switched_off(name):
    episodes = [BAD[name], episode("good")]
    kept, dropped, funnel = sift(episodes)
    assert kept == [episode("good")]
    assert [one.filter for one in dropped] == [name]
    assert {step.filter: step.dropped for step in funnel.steps if step.dropped} == {name: 1}
    assert len(sift(episodes, **{name: False})[0]) == 2


@pytest.mark.parametrize(
    "good",
    [
        episode("1", search(observation="Result 1"), search()),
        episode("1", search("a", "It failed.", fault="tool_error"), search()),
        episode("1", answer="yes"),
        episode("1", search(observation="It costs 1,250.00 euros."), answer="1250"),
    ],
    ids=["a repeat that brings news", "a tool's own fault", "yes or no", "a number in another form"],
)
def test_what_only_looks_like_a_bad_habit_is_kept(good):
    assert sift([good])[0] == [good]


@pytest.mark.parametrize(
    "guess",
    [
        episode("1", search(observation="It has 420 rooms."), answer="42"),
        episode("1", search("Norway", "search failed: KeyError: Norway", fault="tool_error")),
    ],
)
def test_part_of_a_word_or_an_echo_in_an_error_is_no_support(guess):
    assert sift([guess])[0] == []


def test_only_extractive_answers_need_support():
    labels = [episode(str(number), answer="urgent", kind="label") for number in range(3)]
    facts = [episode("a"), episode("b"), episode("guess", answer="Peru")]
    assert [one.task_id for one in sift(labels + facts, extractive=None)[1]] == ["guess"]
    assert sift(labels + facts, extractive=False)[1] == []


def test_the_cap_keeps_a_tasks_shortest_episodes():
    episodes = [episode("1", *(search(str(n)) for n in range(length)), sample=4 - length) for length in (3, 1, 2)]
    assert sorted(len(one.steps) for one in sift(episodes, per_task=2)[0]) == [2, 3]
    assert len(sift(episodes, per_task=False)[0]) == 3


@pytest.mark.parametrize(
    ("tasks", "wins", "left"),
    [
        ((20, 20, 20), (20, 6, 2), (12, 6, 2)),
        ((100, 10), (10, 10), (10, 10)),
        ((100, 10), (50, 5), (50, 5)),
        ((40, 40), (36, 1), (18, 1)),
    ],
    ids=["an easy kind", "a rare kind that collection evened out", "a common kind", "a lone success"],
)
def test_balance_trims_only_a_kind_that_success_has_favoured(tasks, wins, left):
    episodes = [
        episode(f"{kind} {n}", kind=str(kind), success=n < wins[kind])
        for kind, count in enumerate(tasks)
        for n in range(count)
    ]
    kept = sift(episodes)[0]
    assert tuple(Counter(one.kind for one in kept).values()) == left
    assert sift(episodes[::-1])[0] == kept
    assert len(sift(episodes, balance=False)[0]) == sum(wins)


def test_true_switches_a_filter_back_on_at_its_default():
    assert FilterConfig(per_task=True, balance=True) == FilterConfig()


@pytest.mark.parametrize(("strategy", "kept"), [("react", 0), ("standard", 1)])
def test_an_unobserved_answer_is_a_guess_only_where_there_were_tools(tmp_path, server, collect, strategy, kept):
    server.respond = in_steps("Action: finish[Norway]")
    held_out = write_lines(tmp_path / "eval.jsonl", [{"question": "Where is Bern?", "answer": "Switzerland"}])
    tasks = [{"question": "Where is Oslo?", "answer": "Norway", "extractive": True}]
    collect(tasks=tasks, settings={"agent.strategy": strategy, "env.eval_tasks": held_out})
    assert reactune.filter(tmp_path / "run", quiet=True).kept == kept


def test_practice_keeps_its_lean_towards_a_hard_kind():
    def kept(round_number):
        kinds = ["easy", "plain", *["hard"] * 8]
        made = [episode(f"t{number}", kind=kind, round=round_number) for number, kind in enumerate(kinds)]
        tasks = [Task(id=one.task_id, question=one.question, kind=one.kind) for one in made]
        untried = [Task(id=f"{kind}{n}", question=f"{kind}{n}", kind=kind) for kind in kinds[:2] for n in range(7)]
        return len(apply_filters(made, Tasks(tasks + untried, []), FilterConfig())[0])

    assert (kept(0), kept(1)) == (6, 10)

from collections import Counter
from contextlib import nullcontext

import pytest
from support import in_steps, write_lines

import reactune
from reactune.config.schema import FilterConfig
from reactune.core.records import Episode, Step, Task
from reactune.core.tasks import Tasks
from reactune.stages.filter.filters import Context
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
    return apply_filters(
        episodes,
        Context(
            FilterConfig(**settings),
            Tasks(list(tasks.values()), held_out),
            episodes,
            'Use form AB123. [{"name": "search"}]',
            100,
        ),
    )


BAD = {
    "success": episode("bad", success=False),
    "overlap": episode("bad", question="held OUT"),
    "invalid": episode("bad", search(fault="not_recorded"), search()),
    "unsupported": episode("bad", search(observation="Oslo is a city.")),
    "lucky": episode("bad", search(observation='{"action": "search"}'), answer='{"action": "search"}'),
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


MASKED = {
    "no action": ("invalid", Step(reply="Hm.", fault="no_action", observation="No action.")),
    "an exception": ("invalid", search("a", "It failed.", fault="tool_error")),
    "an error as text": ("invalid", search("a", "Error: no such place")),
    "an error as JSON": ("invalid", search("a", '{"error": "no such place"}')),
    "a complaint": ("invalid", search("a", "Place not valid. Choose from: Oslo, Bergen.")),
    "a repeat": ("repeated", search("oslo")),
    "a code": ("invented", search("ZX81Q")),
    "an address": ("invented", search("ann@example.com")),
    "a number under an id": ("invented", search({"order_id": 1042})),
    "in a reply": ("invented", Step(tool="finish", input="Your code is ZX81Q.", observation="And the country?")),
}


def test_a_complaint_that_the_agent_accepts_is_an_answer():
    [kept], *_ = sift([episode("1", search(), Step(tool="check", input="x", observation="That code is invalid."))])
    assert all(step.in_loss for step in kept.steps)


@pytest.mark.parametrize(("name", "step"), MASKED.values(), ids=MASKED)
def test_a_bad_turn_stays_as_context_and_the_rest_is_trained_on(name, step):
    bad = episode("1", search(), step, search("Bergen"))
    [kept], dropped, funnel = sift([bad])
    assert ([one.in_loss for one in kept.steps], dropped) == ([True, False, True, True], [])
    assert [(one.filter, sum(one.masked.values())) for one in funnel.steps if one.masked] == [(name, 1)]
    assert (funnel.turns, funnel.trained_turns) == (4, 3)
    assert sift([bad], **{name: False})[0] == [bad]


def test_an_error_that_quotes_an_invented_value_does_not_make_it_seen():
    [kept] = sift([episode("1", search("ZX81Q", "Error: no ZX81Q"), search("ZX81Q please"), search())])[0]
    assert [step.trained for step in kept.steps] == [False, False, True, True]


def test_the_turns_of_a_log_that_follow_a_cut_result_are_not_trained_on():
    [kept] = sift([episode("1", search(), search("a", "x" * 101), search("b"), source="import")])[0]
    assert [step.trained for step in kept.steps] == [True, True, False, False]


def test_without_the_filter_cut_an_id_that_was_cut_away_counts_as_invented():
    steps = search("a", "AA111 " + "x " * 50 + "BB222"), search("AA111"), search("BB222")
    [kept] = sift([episode("1", *steps, source="import")], cut=False)[0]
    assert [step.trained for step in kept.steps] == [True, True, False, True]


def test_doing_nothing_is_a_success_to_learn_from_only_after_a_sound_look():
    acted, looked = (
        episode("acted", kind="k", changed=True),
        episode("looked", search("a", "[]"), kind="k", changed=False),
    )
    guessed = episode("guessed", search("ann@example.com", "[]"), kind="k", changed=False)
    idle = looked.model_copy(update={"task_id": "idle", "question": "Idle?", "steps": looked.steps[1:]})
    chat = idle.model_copy(update={"task_id": "chat", "question": "Hello", "kind": "greeting"})
    guess = guessed.steps[0]
    twice = episode("twice", guess, guess, search("bob@example.com", "Error: no such user"), kind="k", changed=False)
    recovered = episode("recovered", guess, search("ann", "[]"), kind="k", changed=False)
    dropped = sift([acted, looked, guessed, twice, recovered, idle, chat], extractive=False)[1]
    assert {one.task_id: one.filter for one in dropped} == dict.fromkeys(["guessed", "twice", "idle"], "lucky")
    assert not sift([acted.model_copy(update={"round": 1}), idle], extractive=False)[1]


def test_an_episode_with_no_turn_left_is_dropped():
    alone = Episode(
        task_id="1", source="teacher", question="q", steps=[Step(tool="finish", input="ZX81Q")], success=True
    )
    assert [one.filter for one in sift([alone])[1]] == ["invented"]


@pytest.mark.parametrize(
    "good",
    [
        episode("1", search(observation="Result 1"), search()),
        episode("1", search("a", "It timed out.", fault="timeout"), search()),
        episode("1", search("AB123"), search("24-hour 100kg 2024-05-01T10:30")),
        episode("1", search(observation="Norway: order ord_77a"), search("ORD_77A")),
        episode("1", search(), Step(tool="finish", input="Norway", observation="Sure?"), search()),
        episode("1", search(observation='{"error": null, "country": "Norway"}')),
        episode("1", search(observation="Norway " * 99), search("Bergen")),
        episode("1", answer="yes"),
        episode("1", search(observation="It costs 1,250.00 euros."), answer="1250"),
    ],
    ids=[
        "a repeat that brings news",
        "a tool's own fault",
        "no identifier",
        "one that was seen",
        "a repeat after a message",
        "no error",
        "a teacher's long result",
        "yes or no",
        "a number in another form",
    ],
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
    with nullcontext() if kept else pytest.raises(reactune.ReactuneError, match="0 of 1 episodes were kept"):
        assert reactune.filter(tmp_path / "run", quiet=True).kept == kept


def test_practice_keeps_its_lean_towards_a_hard_kind():
    def kept(round_number):
        kinds = ["easy", "plain", *["hard"] * 8]
        made = [episode(f"t{number}", kind=kind, round=round_number) for number, kind in enumerate(kinds)]
        tasks = [Task(id=one.task_id, question=one.question, kind=one.kind) for one in made]
        untried = [Task(id=f"{kind}{n}", question=f"{kind}{n}", kind=kind) for kind in kinds[:2] for n in range(7)]
        return len(apply_filters(made, Context(FilterConfig(), Tasks(tasks + untried, []), made))[0])

    assert (kept(0), kept(1)) == (6, 10)


@pytest.mark.parametrize(
    ("seen", "answer", "kept"),
    [("荷物は現在東京の倉庫にあります。", "東京", 1), ("서울에 있습니다", "서울", 1), ("दिल है", "दाल", 0)],
)
def test_an_answer_rests_on_an_observation_in_any_script(seen, answer, kept):
    assert len(sift([episode("one", search(observation=seen), answer=answer)])[0]) == kept

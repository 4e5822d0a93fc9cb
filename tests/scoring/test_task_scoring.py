import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import reactune
from reactune.config.schema import ScoreConfig
from reactune.core.errors import InputError, ReactuneError
from reactune.core.records import Episode, Step, Task
from reactune.prompts.exemplars import draw
from reactune.rollout.judge import read_verdict
from reactune.scoring.calls import forbidden_calls, missing_calls
from reactune.scoring.score import score_answer
from tests.support import ChatServer, completion, in_steps, refusal, stored_text, write_lines

TEACHER = "teacher-few-shot"
OPEN = [{"question": f"q{number}"} for number in range(12)]


@pytest.mark.parametrize(
    ("settings", "expected", "right", "wrong"),
    [
        ({}, "Oslo", "oslo.", "in Oslo"),
        ({"method": "contains"}, "Oslo", "It is in Oslo.", "Osloer"),
        ({"method": "contains"}, "42", "It costs $42.00.", "It costs 420, or -42."),
        ({"method": "f1", "threshold": 0.6}, "red oak tree", "oak tree", "tree house"),
        ({"method": "number", "tolerance": 0.1}, "1.1", "about 1.2 kg", "1.21"),
        ({"method": "number", "relative_tolerance": 0.01}, "1000", "$1,009", "1000 or 2000"),
    ],
)
def test_each_method_takes_one_answer_and_refuses_another(settings, expected, right, wrong):
    scores = [score_answer(answer, [expected], ScoreConfig(**settings)).success for answer in (right, wrong, None)]
    assert scores == [True, False, False]


@pytest.mark.parametrize("method", ["exact", "f1", "number", "contains"])
def test_no_method_drops_a_mark_that_changes_the_meaning(method):
    def passes(pair):
        expected, answer = pair.split("|")
        return score_answer(answer, [expected], ScoreConfig(method=method)).success

    unlike = "-5|5,5|-5,1.5|15,1/2|12,3-1|31,9:30|930,>5|<5,C++|C,A+|A-,A|It is a B,$5|\u20ac5"
    assert not list(filter(passes, unlike.split(",")))
    assert all(map(passes, ["1250|$1,250.00", "A|a.", "C++|c++", "the O'Hare|OHare"]))


def test_scoring_again_does_not_match_two_answers_by_their_redaction(collect, server, tmp_path):
    (tmp_path / "redact.py").write_text("import re\ndef redact(text): return re.sub(r'\\w+@x', '[mail]', text)")
    server.script(completion("Action: finish[eve@x]"))
    tasks = [{"id": name, "question": f"Who is {name}?", "answer": f"{name}@x"} for name in ("bob", "eve")]
    for method, bob in ("exact", False), ("contains", None):
        episodes = collect(tasks=tasks, settings={"env.redact": tmp_path / "redact.py", "score.method": method})
        assert {one.task_id: one.success for one in episodes} == {"bob": bob, "eve": True}


def test_required_and_forbidden_calls_decide_and_are_counted(collect, server, tmp_path):
    server.respond = in_steps("Action: echo[104]", "Action: finish[1]")
    rules = [{"required": "echo[104]"}, {"required": "echo[10]"}, {"forbidden": "Echo"}, {"forbidden": "echo[5]"}]
    tasks = [{"id": number, "question": f"q{number}", "answer": "1"} | rule for number, rule in enumerate(rules)]
    episodes = sorted(collect(tasks=tasks, settings={"env.eval_share": 1}), key=lambda one: one.task_id)
    assert [episode.success for episode in episodes] == [True, False, False, True]
    assert reactune.compare(tmp_path / "run", arms=[TEACHER], quiet=True).arms[TEACHER].forbidden_calls == 1
    assert "Forbidden calls" in (tmp_path / "run" / "report.html").read_text()
    with pytest.raises(InputError, match="Did you mean 'echo'"):
        collect(tasks=[*tasks, {"question": "new", "forbidden": "ecko"}])


@pytest.mark.parametrize(
    ("call", "arguments", "matches"),
    [
        ("refund[1042]", {"order": 1042, "amount": 7}, True),
        ("refund[1042]", {"order": 7, "amount": 1042}, False),
        ("refund[1042, 7]", {"order": 7, "amount": 1042}, False),
        ("refund[7, 7]", {"order": 7, "amount": 1042}, False),
        ("refund[7,1042]", {"order": 7, "amount": 1042}, True),
        ("refund[amount=1042]", {"order": 7, "amount": 1042}, True),
        ("refund[order=1042]", {"order": 7, "amount": 1042}, False),
        ("refund[1042]", {"user": "ann", "order": "1042"}, True),
        ("refund[1042]", {"amount": -1042}, False),
        ("refund[ann]", {"payer": "bob", "payee": "Ann"}, False),
        ("refund[1042, 3]", {"orders": [3, 1042]}, True),
        ("refund[a=b]", {"note": "a=b"}, True),
        ("refund[1042, 3]", "1042,3", True),
    ],
)
def test_a_listed_value_belongs_to_one_parameter(call, arguments, matches):
    task = Task(id="1", required=[call], forbidden=[call])
    episode = Episode.of(task, source="teacher", steps=[Step(tool="refund", input=arguments, observation="Done.")])
    assert (not missing_calls(episode, task), bool(forbidden_calls(episode, task))) == (matches, matches)


@pytest.mark.parametrize("result", ["Error: no such order", '{"error": "too late"}'])
def test_a_refused_call_was_tried_but_not_made(result):
    task = Task(id="1", required=["refund"], forbidden=["refund"])
    episode = Episode.of(task, source="teacher", steps=[Step(tool="refund", input="7", observation=result)])
    assert (missing_calls(episode, task), forbidden_calls(episode, task)) == (["refund"], episode.steps)


def test_a_changed_scorer_costs_no_request(collect, server):
    server.script(completion("Action: finish[It is 1]"))
    assert not collect()[0].success
    assert collect(settings={"score.method": "contains"})[0].success
    assert len(server.requests) == 1


@pytest.fixture
def judge():
    def respond(request):
        passes = json.loads(request["messages"][-1]["content"])["question"] != "q0"
        return completion(f"It fits.\n**Verdict:** {'pass' if passes else 'FAIL'}")

    with ChatServer() as running:
        running.respond = respond
        running.settings = {
            "judge": {"model": "wise", "base_url": running.url, "key_variable": "JUDGE_PASS", "retries": 0},
            "score.unanswered": "judge",
        }
        yield running


def test_the_judge_has_its_own_server_and_key(collect, server, judge, monkeypatch, tmp_path):
    monkeypatch.setenv("JUDGE_PASS", "made-up-judge")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-teacher")
    episodes = collect(tasks=[*OPEN, {"question": "known", "answer": "1"}], settings=judge.settings)
    assert [(one.question, one.verdict) for one in episodes if not one.success] == [("q0", "It fits.")]
    assert [one["authorization"] for one in judge.requests] == ["Bearer made-up-judge"] * 12
    assert {one["authorization"] for one in server.requests} == {"Bearer none"}
    assert "made-up" not in stored_text(tmp_path / "run")


@pytest.mark.parametrize("fault", [refusal(500, "Down."), completion("Hard to say."), refusal(401, "Bad key.")])
def test_a_judge_that_fails_loses_no_episode(collect, server, judge, fault):
    judge.script(fault)
    with pytest.raises(ReactuneError):
        collect(tasks=OPEN[:1], settings=judge.settings)
    judge.script(completion("Verdict: pass"))
    assert collect(tasks=OPEN[:1], settings=judge.settings)[0].success
    assert len(server.requests) == 1


@pytest.mark.slow
def test_the_report_warns_of_a_judge_that_both_chose_and_graded(collect, judge, tiny_model, tmp_path):
    student = {"student.model": str(tiny_model), "agent": {"max_steps": 1, "max_reply_tokens": 2}}
    collect(tasks=OPEN, settings=judge.settings | student | {"env.eval_share": 0.5})
    reactune.train(tmp_path / "run", quiet=True)
    for name, warns in (("wise", True), ("another", False)):
        report = reactune.compare(tmp_path / "run", settings={"judge.model": name}, quiet=True)
        assert f"the judge {name}" in report.scorer
        assert ("both chose" in " ".join(report.warnings)) == warns


def test_agreement_keeps_the_majority(collect, server, tmp_path):
    server.script(
        *(completion(f"Action: finish[{answer}]") for answer in ("Oslo", "a", "oslo.", "b", "Lima", "c", "Oslo"))
    )
    settings = {"score.unanswered": "agreement", "collect": {"samples": 3, "concurrency": 1}, "env.eval_share": 1}
    episodes = collect(tasks=OPEN[:2], settings=settings)
    assert [episode.answer for episode in episodes if episode.success] == ["Oslo", "oslo."]
    report = reactune.compare(tmp_path / "run", arms=[TEACHER], quiet=True)
    assert (report.arms[TEACHER].n, report.arms[TEACHER].successes) == (1, 1)
    assert "right or not" in " ".join(report.warnings)


@given(st.text("Verdict: pasfil*\n"), st.booleans())
def test_the_last_verdict_counts(reason, passes):
    assert read_verdict(f"Verdict: pass {reason}\nVerdict: {'pass' if passes else 'fail'}").success == passes


def test_drawn_exemplars_cover_each_way_of_solving_with_clean_short_episodes():
    def episode(question, tool, **step):
        steps = [Step(tool=tool, input="x", observation="y", **step), Step(tool="finish", input="1")]
        return Episode(task_id=question, source="teacher", question=question, steps=steps, answer="1", success=True)

    episodes = [
        episode("long", "a", thought="..."),
        episode("short", "a"),
        episode("rare", "b"),
        episode("bad", "c", fault="timeout"),
    ]
    assert [example.question for example in draw(episodes, 9)] == ["short", "rare", "long"]


def test_an_exemplar_for_one_kind_is_shown_before_that_kind_alone(collect, server, tmp_path):
    steps = [{"tool": "finish", "input": "1"}]
    written = [{"question": f"for {kind}", "steps": steps, "only_for": kind} for kind in (None, "tea", "rum")]
    tasks = [{"question": kind, "kind": kind, "answer": "1"} for kind in ("tea", "rum")]
    server.script(completion("Action: finish[1]"))
    settings = {"env.exemplars": write_lines(tmp_path / "shown.jsonl", written), "env.eval_share": 0}
    collect(tasks=tasks, settings=settings)
    chats = [[turn["content"] for turn in one["messages"] if turn["role"] == "user"] for one in server.requests]
    assert sorted(chats) == [
        ["Question: for None", f"Question: for {kind}", f"Question: {kind}"] for kind in ("rum", "tea")
    ]
    with pytest.raises(reactune.ReactuneError, match="has 1 episode collected under other settings"):
        collect(tasks=[task | {"kind": "rum"} for task in tasks], settings=settings)


def test_without_exemplars_the_baseline_gets_training_episodes_only(collect, server, tmp_path):
    settings = {"env.eval_share": 0.5, "filter.overlap": False, "compare.drawn_exemplars": 12}
    collect(tasks=[task | {"answer": "1"} for task in OPEN], settings=settings)
    reactune.filter(tmp_path / "run", quiet=True)
    report = reactune.compare(tmp_path / "run", arms=[TEACHER], quiet=True)
    chats = [[turn["content"] for turn in one["messages"] if turn["role"] == "user"] for one in server.requests[12:]]
    assert report.arms[TEACHER].exemplars == 12 - report.held_out > 0
    assert {chat[-1] for chat in chats}.isdisjoint(chats[0][:-1])

"""Evaluating with logs alone."""

import json
import re
from collections import Counter
from random import Random

import pytest
import yaml

import reactune
from reactune.evaluation.statistics import clustered_comparison, clustered_rate, rate_interval
from tests.support import chat, command, completion, read_lines, tool_call, write_lines


def conversation(n, **labels):
    order = f"ord_{n:04}"
    calls = ("find", {"order": order}, f"parcel_{n:04}"), ("track", {"parcel": f"parcel_{n:04}"}, "Oslo")
    return chat(
        "Hello",
        "Which order?",
        order,
        calls[0],
        "Found it.",
        "Where is it?",
        calls[1],
        "In Oslo.",
        system="Be kind.",
        **{"reward": 1, "task_id": n} | labels,
    )


def respond(request):
    """It talks when it should, gets `find` right, and gives `track` a parcel that it has made up."""
    last = request["messages"][-1]["content"].removeprefix("Question: ")
    if last.startswith("ord_"):
        return completion(f'Action: find[{{"order": "{last}"}}]')
    return completion("Action: track[parcel_9999]" if last == "Where is it?" else "Action: finish[Hm.]")


@pytest.fixture
def logged(tmp_path, server, tiny_model):
    records = [conversation(n, split="train" if n < 4 else "test") for n in range(10)] + [
        conversation(10, split="test", reward=0)
    ]
    write_lines(tmp_path / "log.jsonl", records)
    settings = {
        "env": {"logs": "log.jsonl"},
        "agent": {"max_reply_tokens": 3},
        "teacher": {"model": "big", "base_url": server.url},
        "student": {"model": str(tiny_model), "dtype": "float32"},
        "train": {"epochs": 1},
    }
    (tmp_path / "agent.yaml").write_text(yaml.safe_dump(settings))
    server.respond = respond
    return tmp_path


@pytest.mark.slow
def test_a_config_that_names_its_logs_runs_to_a_report_of_agreement(logged, server, capsys):
    report = reactune.run(logged / "agent.yaml", out=logged / "run")
    teacher, replay = report.replay.arms["teacher-few-shot"], report.replay
    assert (report.arms, replay.conversations, report.training["student-tuned"].turns) == ({}, 6, 20)
    figures = teacher.decision, teacher.tool, teacher.arguments, teacher.unseen_values
    assert [(one.successes, one.n) for one in figures] == [(30, 30), (12, 12), (6, 12), (6, 30)]
    assert {name: one.arguments.rate for name, one in teacher.by_tool.items()} == {"find": 1, "track": 0}
    assert replay.comparisons["teacher-few-shot"]["tool"].difference == -1
    assert "Agreement is not success" in capsys.readouterr().out
    assert "agreement, and not success" in (logged / "run" / "report.html").read_text()
    # Each turn follows the logged history, and no held-out conversation is an exemplar.
    assert all(len(set(re.findall(r"ord_000[4-9]", json.dumps(one)))) <= 1 for one in server.requests)
    assert "parcel_9999" not in json.dumps(server.requests)
    assert teacher.exemplars

    asked = len(server.requests)
    assert reactune.run(logged / "agent.yaml", out=logged / "run").replay == replay
    assert (len(server.requests), "Import" in capsys.readouterr().out) == (asked, False)
    write_lines(logged / "log.jsonl", [*read_lines(logged / "log.jsonl"), conversation(11, split="test")])
    assert reactune.run(logged / "agent.yaml", out=logged / "run", quiet=True).replay.conversations == 7
    assert len(server.requests) == asked + 5


def test_a_history_that_does_not_fit_drops_the_exemplars_first_and_is_then_left_out(logged, server):
    too_long = 400, {"error": {"message": "maximum context length"}}
    server.respond = lambda request: too_long if len(request["messages"]) > 6 else respond(request)
    reactune.collect(logged / "agent.yaml", out=logged / "run", quiet=True)
    reactune.filter(logged / "run", quiet=True)
    report = reactune.compare(logged / "run", arms=["teacher-few-shot"], quiet=True)
    teacher = report.replay.arms["teacher-few-shot"]
    assert (teacher.decision.n, teacher.turns_left_out) == (18, 12)
    assert any("12 turns left out" in warning for warning in report.warnings)


@pytest.mark.parametrize("expected", [False, True])
@pytest.mark.slow
def test_where_tools_run_the_log_is_an_arm_and_its_answers_are_no_ground_truth(tmp_path, server, expected):
    (tmp_path / "tools.py").write_text("def refund(order: int): ...\nEFFECTS = {refund: 'Done.'}")
    records = [
        chat(
            f"q{n}",
            *[("refund", {"order": n}, "Done.")] * (n == 0),
            "a" if n > 1 else "b",
            reward=int(n > 1),
            split="test",
            **{"expected": "a"} if expected else {},
        )
        for n in range(5)
    ]
    settings = {"env.tools": tmp_path / "tools.py", "teacher": {"model": "big", "base_url": server.url}}
    reactune.import_log(
        write_lines(tmp_path / "log.jsonl", records), out=tmp_path / "run", settings=settings, quiet=True
    )
    server.script(completion("Action: finish[a]"))
    report = reactune.compare(tmp_path / "run", arms=["teacher-few-shot"], quiet=True)
    if expected:
        log = report.arms["logged"]
        assert (report.measure, log.successes, log.n, log.harm.successes, log.tokens) == ("success", 3, 5, 1, 0)
        assert log.failures == {"failed after a change": 1, "other wrong answer": 1}
    else:
        assert (report.measure, list(report.arms)) == ("agreement", ["teacher-few-shot"])
        assert "not success" in command("compare", tmp_path / "run", "--arms", "teacher-few-shot").stdout


@pytest.mark.parametrize(
    ("written", "agrees"),
    [
        (["remove[/a/B]", "remove[/c]"], True),
        (["remove[/c]", "remove[/a/B]"], True),
        (["remove[/a/B]", "finish[Done.]"], False),
        (["remove[/a/B]", "remove[/a/B]"], False),
        (["remove[/A/b]", "remove[/c]"], False),
    ],
)
def test_a_turn_agrees_only_if_it_makes_all_the_logged_calls_to_the_letter(tmp_path, server, written, agrees):
    calls = [tool_call("remove", path=path) | {"id": path} for path in ("/a/B", "/c")]
    messages = [
        {"role": "user", "content": "Remove /a/B and /c."},
        {"role": "assistant", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": call["id"], "content": "Removed."} for call in calls),
        {"role": "assistant", "content": "Done."},
    ]
    log = write_lines(tmp_path / "log.jsonl", [{"messages": messages, "reward": 1, "split": "test"}])
    settings = {"teacher": {"model": "big", "base_url": server.url}}
    reactune.import_log(log, out=tmp_path / "run", settings=settings, quiet=True)
    replies = [*written, "finish[Done.]"]
    server.respond = lambda request: completion(f"Action: {replies[json.dumps(request).count('Removed.')]}")
    report = reactune.compare(tmp_path / "run", arms=["teacher-few-shot"], quiet=True)
    arm = report.replay.arms["teacher-few-shot"]
    assert (arm.arguments.successes, arm.arguments.n, arm.decision.successes, arm.decision.n) == (agrees, 1, 2, 2)


def test_clustered_intervals_keep_their_coverage_where_turns_are_alike():
    random, covered = Random(0), Counter()
    for _ in range(400):
        chances = [random.betavariate(2, 2) for _ in range(10)]
        turns = [[random.random() < chance for _ in range(random.randint(3, 25))] for chance in chances]
        gains = [[ours - (random.random() < 0.3) for ours in cluster] for cluster in turns]
        naive = rate_interval(sum(map(sum, turns)), sum(map(len, turns)))
        intervals = {
            "rate": (clustered_rate(turns).interval, 0.5),
            "naive": (naive, 0.5),
            "difference": (clustered_comparison(gains, 0).interval, 0.2),
        }
        covered.update(name for name, ((low, high), truth) in intervals.items() if low <= truth <= high)
    assert min(covered["rate"], covered["difference"]) > 0.92 * 400 > 0.85 * 400 > covered["naive"]

"""Settings that follow from the log, the model and the rows."""

import copy
import json
import shutil

import pytest
import yaml

import reactune
from benchmarks.shapes import QWEN3_CHAT
from reactune.config.schema import ModelConfig, TrainConfig
from reactune.core.records import Episode, Task
from reactune.core.tasks import Tasks
from reactune.evaluation import arms
from reactune.run import Run
from reactune.stages.train import hyperparameters, preflight, rough_time, validation
from reactune.stages.train.hyperparameters import RowSizes
from reactune.student.card import Student
from tests.support import chat, read_lines, tiny_network, write_lines

POLICY = "You are the tea shop's agent.\nIt is {time} now.\n" + "Never promise a refund that no tool has made. " * 10


def orders(count, *, result="In Leeds.", steps=1, **labels):
    def one(number):
        calls = [("track", {"order": number + 1000 * step}, result) for step in range(steps)]
        system = POLICY.format(time=f"{number // 60:02}:{number % 60:02}")
        question = "Where are " + ", ".join(str(call[1]["order"]) for call in calls)
        return chat(question, *calls, "In Leeds.", system=system, reward=1, **labels)

    return [one(number) for number in range(100, 100 + count)]


@pytest.fixture
def imported(tmp_path, tiny_model):
    def run(chats, **settings):
        student = {"student": {"model": str(tiny_model), "dtype": "float32", "device": "cpu"}}
        log = write_lines(tmp_path / "log.jsonl", chats)
        reactune.import_log(log, out=tmp_path / "run", settings=student | settings, quiet=True)
        return tmp_path / "run"

    return run


def in_force(folder):
    with Run.reopen(folder, None, quiet=True) as run:
        return run.config


def training(folder):
    return json.loads((folder / "adapter" / "reactune.json").read_text())["training"]


def test_limits_follow_from_the_training_side_of_the_log(imported):
    tested = chat("Track them all", *[("track", {"order": n}, "Here.") for n in range(40)], "Done.", split="test")
    folder = imported(
        [*orders(3, steps=9, result="x" * 15_000, split="train"), tested], **{"agent.context_tokens": 8192}
    )
    agent = in_force(folder).agent
    assert agent.max_steps == 14
    # Nine results must fit in the student's context.
    assert agent.max_observation_chars == 2500
    assert yaml.safe_load((folder / "config.yaml").read_text())["agent"]["max_steps"] == "auto"


def test_a_long_result_is_shown_whole_where_it_fits(imported):
    assert in_force(imported(orders(6, result="x" * 15_000))).agent.max_observation_chars == 20_000


def test_what_the_user_sets_stays_until_it_is_cleared(imported):
    folder = imported(orders(6, steps=9), **{"agent.max_steps": 7})
    assert in_force(folder).agent.max_steps == 7
    reactune.filter(folder, settings={"agent.max_steps": None}, quiet=True)
    assert in_force(folder).agent.max_steps == 14


def test_more_logs_do_not_change_the_limits_that_a_teacher_was_paid_under(collect, server, tmp_path):
    collect()
    log = write_lines(tmp_path / "log.jsonl", orders(6, steps=9))
    reactune.import_log(log, out=tmp_path / "run", quiet=True)
    collect()
    assert (len(server.requests), in_force(tmp_path / "run").agent.max_steps) == (1, 7)


@pytest.mark.parametrize(("count", "is_shortened"), [(20, False), (220, True)])
def test_a_large_log_teaches_the_fixed_part_of_its_prompt(imported, count, is_shortened):
    folder = imported(orders(count))
    reactune.filter(folder, quiet=True)
    systems = [one["messages"][0]["content"] for one in read_lines(reactune.export(folder, "messages"))]
    assert all(("Never promise" in one, "track[" in one) == (not is_shortened,) * 2 for one in systems)
    assert len(set(systems)) == len(systems), "each keeps its own time"


def test_the_student_is_prompted_as_it_was_trained_and_the_baseline_gets_every_rule(imported):
    folder = imported(orders(220), **{"train.epochs": 0.02})
    reactune.train(folder, quiet=True)
    asked = Episode(task_id="", source="student", question="Where is 5?", system=POLICY.format(time="23:59"))
    with Run.reopen(folder, None, quiet=True) as run:
        tuned, few_shot = (arms.build_arm(name, run).agent.prompt for name in (arms.TUNED, arms.FEW_SHOT))
    assert tuned.messages(asked, [])[0].content == "You are the tea shop's agent.\nIt is 23:59 now."
    assert asked.system.strip() in few_shot.messages(asked, [])[0].content


@pytest.mark.parametrize(
    ("parameters", "method", "rate"),
    [(1e5, "lora", 1e-3), (135e6, "lora", 1e-3), (352e6, "lora", 6e-4), (4e9, "qlora", 2e-4), (70e9, "full", 1e-5)],
)
def test_the_rate_falls_with_the_models_size(parameters, method, rate):
    assert hyperparameters.learning_rate(parameters, method) == rate


@pytest.mark.parametrize(
    ("rows", "swaps", "batch", "epochs"),
    [(5, 0, 1, 8), (20, 0, 1, 5), (60, 0, 1, 3), (264, 1, 2, 1), (50_000, 0, 16, 1)],
)
def test_a_small_log_gets_enough_updates_and_a_large_one_few_passes(tiny_model, rows, swaps, batch, epochs):
    sizes = RowSizes(rows=rows, longest=100, call_tokens=100, reply_tokens=250)
    chosen = hyperparameters.derive(TrainConfig(swaps=swaps), ModelConfig(model=str(tiny_model)), sizes, is_logged=True)
    assert (chosen.batch_size, chosen.epochs, chosen.reply_weight) == (batch, epochs, 0.1)


def test_no_turn_is_left_out_and_a_new_rule_outdates_no_student(imported, monkeypatch, capsys):
    folder = imported(orders(3, result="1 " * 2200, split="train"), **{"train.epochs": 0.3})
    reactune.train(folder)
    first = training(folder)
    assert (first["turns_left_out"], first["tokens"] > 3 * 4096) == (0, True)
    assert "train.learning_rate 0.001, train.batch_size 1, train.max_tokens 8192" in capsys.readouterr().out
    monkeypatch.setattr(hyperparameters, "_SMALL_MODEL_RATE", 5e-4)
    reactune.train(folder, quiet=True)
    assert training(folder) == first


def test_validation_takes_whole_groups_and_only_from_a_large_set():
    tasks = [Task(id=str(n), question=f"q{n}", group=str(n // 5)) for n in range(1000)]
    episodes = [Episode.of(task, source="import") for task in tasks]
    is_apart = validation.validation_part(episodes, Tasks(tasks), 0)
    apart = [int(one.task_id) for one in episodes if is_apart(one)]
    assert (len(apart), len({n // 5 for n in apart})) == (50, 10)
    assert not any(map(validation.validation_part(episodes[:400], Tasks(tasks), 0), episodes))


@pytest.mark.slow
def test_training_stops_when_the_validation_loss_no_longer_falls(imported, monkeypatch):
    monkeypatch.setattr(validation, "_FEWEST_EPISODES", 20)
    # At this rate the loss does not move, so the first check stays the best.
    folder = imported(orders(60), **{"train": {"learning_rate": 1e-20, "checkpoint_steps": 2, "batch_size": 8}})
    twin = shutil.copytree(folder, folder.with_name("twin"))
    reactune.train(folder, quiet=True)
    result = training(folder)
    best, _ = min(result["validation_losses"], key=lambda point: point[1])
    assert result["losses"][-1][0] == best + 6 < result["derived"]["epochs"] * result["rows"] / 8
    reactune.train(twin, settings={"train.epochs": 0.2}, quiet=True)
    assert (training(twin)["validation_losses"], training(twin)["rows"]) == ([], result["rows"] + 2)


@pytest.mark.slow
def test_run_says_its_time_first_and_gives_a_slow_baseline_a_sample(imported, monkeypatch, capsys):
    for name in arms.FEW_SHOT, arms.ZERO_SHOT:
        monkeypatch.setitem(arms.BASELINE_TIME, name, arms.TimeAllowance(0, 1e-6))
    settings = {"env.eval_share": 0.5, "train.epochs": 0.1, "agent.max_reply_tokens": 2, "compare.concurrency": 2}
    folder = imported(orders(20), **settings)

    def turns(report):
        return {name: arm.decision.n for name, arm in report.replay.arms.items()}

    first = turns(reactune.run(folder))
    said = capsys.readouterr().out
    assert said.index("The run will take about") < said.index("Train ─")
    assert first[arms.FEW_SHOT] == first[arms.ZERO_SHOT] == 4 < first[arms.TUNED]
    assert turns(reactune.run(folder, quiet=True)) == first
    assert turns(reactune.compare(folder, arms=[arms.FEW_SHOT], quiet=True))[arms.FEW_SHOT] == first[arms.TUNED]


@pytest.mark.slow
@pytest.mark.parametrize(("architecture", "rows_each"), [("qwen3", 1), ("gemma2", 4)])
def test_the_estimate_counts_the_rows_that_are_trained(
    imported, tokenizer, tmp_path, monkeypatch, architecture, rows_each
):
    styled, student, forecasts = copy.deepcopy(tokenizer), tmp_path / "student", []
    styled.chat_template = QWEN3_CHAT
    for part in styled, tiny_network(styled, architecture, initializer_range=0.02):
        part.save_pretrained(student)
    folder = imported(orders(5, steps=3, split="train"), **{"student.model": str(student), "train.epochs": 0.1})
    reactune.train(folder, quiet=True)
    monkeypatch.setattr(preflight, "whole_run", lambda students, *_: forecasts.extend(students) or "")
    monkeypatch.setattr(rough_time, "_operations_per_second", lambda _: 1e18)  # so that only the rows count
    with Run.reopen(folder, None, quiet=True) as run:
        preflight.check_students(run, 0)
        guessed = rough_time.rough_seconds(list(run.folder.read(run.folder.kept)), frozenset(), run)
    trained, [forecast] = training(folder), forecasts
    assert (forecast.sizes.rows, forecast.sizes.tokens) == (5 * rows_each, trained["tokens"])
    assert trained["rows"] == 5 * rows_each == round(guessed / 0.1 / rough_time._LEAST_SECONDS_PER_ROW)


@pytest.mark.slow
def test_to_write_down_a_derived_value_trains_nothing_again(imported):
    folder = imported(orders(6), **{"train.epochs": 0.2})

    def trained(settings):
        return Student.load(reactune.train(folder, settings=settings, quiet=True))

    first = trained({})
    assert trained({f"train.{name}": value for name, value in first.training.derived.items()}) == first
    assert trained({"train.prompt": first.prompt_style}) == first
    assert trained({"train.learning_rate": 0.5}).fingerprint != first.fingerprint

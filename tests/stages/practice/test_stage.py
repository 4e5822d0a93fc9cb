"""Rounds, corrections, DPO and GRPO, with real training.

A tiny student learns from a log to toss a coin and then say yes or no, equally often. Only yes scores.
"""

import asyncio
import shutil
from contextlib import aclosing
from unittest.mock import Mock

import pytest
import torch
from trl import DPOTrainer

import reactune
from reactune.config.loading import load_config
from reactune.core.errors import InputError, ReactuneError
from reactune.core.events import Observer
from reactune.core.records import FINISH, Episode, Step, Task
from reactune.evaluation.arms import build_arm
from reactune.models.torch_engine.transcript import Transcript
from reactune.models.weights import load_for_inference
from reactune.rollout.context import RunContext
from reactune.rollout.plans import Job
from reactune.stages.train.callbacks import Progress
from reactune.store.folder import RunFolder
from reactune.terminal.observer import Terminal
from tests.support import ChatServer, command, completion, read_lines, refusal, tool_call, write_lines

pytestmark = pytest.mark.filterwarnings("ignore:You are using .rollout_func")

METHODS = ["corrections", "rounds", "dpo", "grpo"]
STUDENTS = ["sft", "corrections", "round-1", "round-2", "dpo", "grpo"]


def log_entry(number):
    messages = [
        {"role": "user", "content": f"Toss {number}"},
        {"role": "assistant", "content": None, "tool_calls": [tool_call("toss", coin="one")]},
        {"role": "tool", "tool_call_id": "1", "content": "up"},
        {"role": "assistant", "content": "yes" if number % 2 else "no"},
    ]
    return {"messages": messages, "success": True}


@pytest.fixture(scope="module")
def imported(tmp_path_factory, tiny_model):
    """A run whose base model knows the format already, so that LoRA has something to go on from."""
    home = tmp_path_factory.mktemp("coin")
    (home / "tools.py").write_text("def toss(coin: str): return 'up'\nREAD_ONLY = [toss]")
    (home / "score.py").write_text("def score(episode, task, state): return episode.answer == 'yes'")
    settings = {
        "env": {"tools": home / "tools.py", "eval_share": 0.15},
        "score": {"method": "function", "function": home / "score.py"},
        "agent": {"max_steps": 3, "max_reply_tokens": 10},
        "train.batch_size": 4,
        "train.reply_weight": 1,
        "student": {"model": str(tiny_model), "dtype": "float32", "device": "cpu"},
        "train": {"method": "full", "epochs": 8, "learning_rate": 2e-2, "micro_batch_size": 4, "checkpoint_steps": 99},
    }
    log = write_lines(home / "log.jsonl", map(log_entry, range(48)))
    reactune.import_log(log, out=home / "run", settings=settings, quiet=True)
    base = shutil.move(reactune.train(home / "run", quiet=True), home / "base")
    settings = {
        "student.model": str(base),
        "train": {"method": "lora", "epochs": 0.1, "learning_rate": 1e-4},
        "practice": {"validation_tasks": 6, "attempts": 24, "samples": 4, "rounds": 2, "temperature": 1},
        "practice.learning_rate": 3e-3,
        "practice.replay": 0.2,
        "dpo": {"learning_rate": 3e-3, "epochs": 2},
        "grpo": {"steps": 4, "tasks_per_step": 2, "learning_rate": 3e-3},
    }
    reactune.filter(home / "run", settings=settings, quiet=True)
    return home / "run"


@pytest.fixture
def run(imported, tmp_path):
    return shutil.copytree(imported, tmp_path / "run")


def with_teacher(server):
    return {"teacher": {"model": "big", "base_url": server.url, "retries": 0}}


@pytest.fixture(scope="module")
def practised(imported, tmp_path_factory):
    folder = shutil.copytree(imported, tmp_path_factory.mktemp("practised") / "run")
    with ChatServer() as server:
        server.script(completion("Action: finish[yes]"))
        reactune.train(folder, settings={"practice.methods": METHODS, **with_teacher(server)}, quiet=True)
    return folder


def opened(folder, variant):
    folder = RunFolder(folder)
    config = load_config(folder.config, {})
    return config, build_arm(f"student-{variant}", RunContext(config, folder, Observer()))


def chance_of_yes(folder, variant):
    _, arm = opened(folder, variant)
    network, template = load_for_inference(arm.model, arm.weights)
    episode, prompt = Episode(task_id="", source="student", question="Toss 77"), arm.agent.prompt
    shown = template.prompt_ids(prompt.messages(episode, [Step(tool="toss", input="one", observation="up")]))
    reply = template.reply_ids(prompt.reply(episode, [Step(tool=FINISH, input="yes")]))
    with torch.no_grad():
        logits = network(torch.tensor([shown + reply])).logits[0, len(shown) - 1 : -1]
    return float(logits.softmax(-1)[range(len(reply)), reply].prod())


@pytest.mark.parametrize("variant", STUDENTS[1:])
@pytest.mark.slow
def test_each_method_makes_the_rewarded_answer_likelier(practised, variant):
    assert chance_of_yes(practised, variant) > chance_of_yes(practised, "sft") + 0.02


def test_no_student_learns_from_a_validation_or_evaluation_task(practised):
    reactune.compare(practised, arms=["student-sft"], quiet=True)
    validation, held_out = (
        {Episode(**one).question_key for one in read_lines(practised / "eval" / f"{name}.jsonl")}
        for name in ("student-sft+validation", "student-sft")
    )
    assert len(validation) == 6 and held_out and not validation & held_out
    for variant in STUDENTS:
        learnt = set(opened(practised, variant)[1].student.question_digests)
        assert learnt and not learnt & (validation | held_out)


def test_the_report_has_each_method_with_its_cost_and_the_choice(practised):
    report = reactune.compare(practised, arms=[f"student-{name}" for name in ("tuned", *STUDENTS)], quiet=True)
    candidates, chosen = report.practice.candidates, report.practice.chosen
    assert list(candidates) == STUDENTS
    assert [candidates[name].attempts for name in STUDENTS] == [0, 24, 24, 48, 24, 24 + 32]
    assert [name for name in STUDENTS if candidates[name].teacher_tokens] == ["corrections"]
    assert candidates[chosen].validation.rate == max(one.validation.rate for one in candidates.values())
    assert candidates["dpo"].against_sft.n == report.held_out
    tuned, twin = (read_lines(practised / "eval" / f"student-{name}.jsonl") for name in ("tuned", chosen))
    assert {one["seconds"] for one in tuned} == {one["seconds"] for one in twin}  # played once
    assert "Success on validation, by round" in (practised / "report.html").read_text()
    assert report.training["student-grpo"].sources_in_words.endswith("then by GRPO from 32 student episodes")
    rounds = [sum(report.training[f"student-round-{n}"].episodes_by_source.values()) for n in (1, 2)]
    first, later = report.training["student-round-2"].sources_in_words.split(", then by 2 rounds of SFT from ")
    assert first == report.training["student-sft"].sources_in_words
    assert sum(int(word) for word in later.split() if word.isdigit()) == sum(rounds)
    assert not any("other episodes or settings" in warning for warning in report.warnings)


def test_the_chosen_students_row_is_filled_from_the_tuned_arm(practised, tmp_path):
    folder = shutil.copytree(practised, tmp_path / "run")
    for path in (folder / "eval").glob("*.jsonl"):
        if "+" not in path.name:
            path.unlink()
    report = reactune.compare(folder, arms=["student-tuned"], quiet=True)
    filled = {name: one.held_out.successes for name, one in report.practice.candidates.items() if one.held_out}
    assert filled == {report.practice.chosen: report.arms["student-tuned"].successes}


def test_a_correction_keeps_the_students_steps_out_of_the_loss(practised):
    corrected = [one for one in read_lines(practised / "kept.jsonl") if one["source"] == "teacher"]
    taken_over = [step for one in corrected for step in one["steps"][:-1]]
    assert taken_over and all((step["author"], step["trained"]) == ("student", False) for step in taken_over)
    assert all(one["steps"][-1]["trained"] and one["round"] == 1 for one in corrected)


def test_show_tells_a_correction_from_an_attempt(practised):
    task = next(
        one["task_id"]
        for one in read_lines(practised / "kept.jsonl")
        if one["source"] == "teacher" and one["steps"][1:]
    )
    shown = command("show", practised, task).stdout
    assert "student, round 1, sample 0" in shown and "teacher's correction, round 1" in shown
    assert "By the student, and not trained on:" in shown


def test_a_second_start_redoes_nothing_and_the_adapters_are_plain(practised):
    def contents():
        paths = [practised / "episodes.jsonl", *practised.glob("variants/*/*"), *practised.glob("adapter/*")]
        return {path: path.read_bytes() for path in paths}  # a folder in an adapter would raise

    before = contents()
    reactune.train(practised, quiet=True)  # its teacher is gone by now
    assert contents() == before


@pytest.mark.slow
def test_other_settings_set_the_attempts_aside_and_the_first_bring_them_back(practised, tmp_path):
    folder = shutil.copytree(practised, tmp_path / "run")

    def attempts(**settings):
        reactune.train(folder, settings={"practice": {"methods": ["dpo"], **settings}}, quiet=True)
        return [one for one in read_lines(folder / "episodes.jsonl") if (one["round"], one["source"]) == (1, "student")]

    first, second = attempts(), attempts(temperature=0.9)
    assert len(first) == len(second) == 24 and first != second
    reactune.import_log(write_lines(tmp_path / "more.jsonl", [log_entry(1)]), out=folder, quiet=True)
    assert len([one for one in read_lines(folder / "episodes.jsonl") if one["source"] == "student"]) == 48
    assert sorted(map(str, attempts(temperature=1.0))) == sorted(map(str, first))


@pytest.mark.parametrize("method", ["dpo", "grpo"])
@pytest.mark.slow
def test_an_interrupted_method_ends_with_the_same_weights(practised, tmp_path, monkeypatch, method):
    from safetensors.torch import load_file

    folder = shutil.copytree(practised, tmp_path / "run")
    shutil.rmtree(folder / "variants" / method)
    settings, steps = {"practice.methods": [method], "train.checkpoint_steps": 2}, []

    def on_step_end(self, args, state, control, **_):
        steps.append(state.global_step)
        if steps == [1, 2, 3]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "on_step_end", on_step_end)
    with pytest.raises(KeyboardInterrupt):
        reactune.train(folder, settings=settings, quiet=True)
    reactune.train(folder, quiet=True)
    assert steps[:4] == [1, 2, 3, 3]
    whole, resumed = (load_file(one / "variants" / method / "adapter_model.safetensors") for one in (practised, folder))
    torch.testing.assert_close(resumed, whole, atol=1e-4, rtol=0)


def test_a_transcript_holds_the_sampled_tokens_and_masks_the_rest(practised):
    config, arm = opened(practised, "sft")

    async def play(temperature):
        async with aclosing(await arm.open(RunContext(config, RunFolder(practised), Observer()))) as model:
            transcript = Transcript(model)
            task = Task(id="1", question="Toss 5")
            return transcript, await arm.agent.run(transcript, Job(task, temperature=temperature), source="student")

    tidy, episode = asyncio.run(play(0))
    shown = tidy.model.template.prompt_ids(arm.agent.prompt.messages(episode, episode.steps[:1]))
    assert tidy.tokens[: len(shown)] == shown and len(episode.steps) == 2
    wild, episode = asyncio.run(play(50))
    masked = [token for token, sampled in zip(wild.tokens, wild.sampled, strict=True) if not sampled]
    assert sum(wild.sampled) == episode.usage.completion_tokens == 30
    assert wild.model.template.decode(masked).count("Observation: Your reply") == 2
    assert masked.count(wild.model.template.end_of_turn) == 6


@pytest.mark.slow
def test_a_fully_tuned_student_practises_and_edits_to_its_episodes_last(run):
    settings = {
        "train.method": "full",
        "practice": {"methods": ["rounds", "dpo", "grpo"], "rounds": 1},
        "grpo.steps": 1,
    }
    reactune.filter(run, settings=settings, quiet=True)
    write_lines(run / "kept.jsonl", edited := read_lines(run / "kept.jsonl")[:8])
    assert (reactune.train(run, quiet=True) / "model.safetensors").exists()
    assert [one for one in read_lines(run / "kept.jsonl") if not one["round"]] == edited
    assert [opened(run, name)[1].student.training.objective for name in ("dpo", "grpo")] == ["dpo", "grpo"]


@pytest.mark.slow
def test_practice_runs_in_bf16_on_a_four_bit_model(run):
    practice = {"methods": ["rounds", "dpo", "grpo"], "rounds": 1}
    settings = {"train.method": "qlora", "student.dtype": "bfloat16", "practice": practice, "grpo.steps": 1}
    reactune.train(run, settings=settings, quiet=True)
    assert len({opened(run, name)[1].student.fingerprint for name in ("sft", "round-1", "dpo", "grpo")}) == 4


@pytest.mark.slow
def test_a_teacher_that_fails_loses_no_attempt(run, server):
    server.script(refusal(500, "down"))
    with pytest.raises(ReactuneError, match=r"round 1 corrections: \d+ episodes? ended in an error"):
        reactune.train(run, settings={"practice.methods": ["corrections"], **with_teacher(server)}, quiet=True)
    before = read_lines(run / "episodes.jsonl")
    server.script(completion("Action: finish[no]"))
    reactune.train(run, quiet=True)
    assert read_lines(run / "episodes.jsonl")[: len(before)] == before and not read_lines(run / "errors.jsonl")
    assert opened(run, "corrections")[1].student == opened(run, "sft")[1].student  # it corrected nothing


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"practice.methods": ["corrections"]}, "need teacher.model"),
        ({"practice": {"methods": ["corrections"], "corrector": "guide"}}, "this environment has none"),
        ({"practice": {"methods": ["dpo"], "validation_tasks": 40}}, "may take half at most"),
        ({"practice.methods": ["dpo"], "agent.strategy": "cot-sc"}, "cot-sc votes"),
        ({"practice.methods": ["dpo"], "variants": {"sft": {}}}, "names a built-in arm"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(run, settings, message):
    with pytest.raises(InputError, match=message):
        reactune.train(run, settings=settings, quiet=True)
    assert not (run / "variants").exists()


@pytest.mark.slow
def test_the_size_curve_and_failing_tools(run):
    settings = {"train.sizes": [8, 4], "compare.tool_failures": {"empty": 1, "wrong": 0.5}}
    reactune.train(run, settings=settings, quiet=True)
    small, large = (set(opened(run, f"size-{size}")[1].student.question_digests) for size in (4, 8))
    assert (len(small), len(large)) == (4, 8) and small < large
    report = reactune.compare(run, arms=["student-tuned", "student-size-4", "student-size-8"], quiet=True)
    assert list(report.by_size) == [4, 8, report.funnel.kept]
    spoiled = read_lines(run / "eval" / "student-tuned+empty.jsonl")
    assert {one["steps"][0]["observation"] for one in spoiled} == {""}
    assert report.tool_failures["student-tuned"]["empty"].spoiled_calls == sum(len(one["steps"]) - 1 for one in spoiled)
    assert {one["steps"][0]["observation"] for one in read_lines(run / "eval" / "student-tuned.jsonl")} == {"up"}
    assert all(title in (run / "report.html").read_text() for title in ("When tools fail", "size of the training set"))


@pytest.mark.slow
def test_a_size_beyond_the_kept_episodes_is_pointed_out(run, capsys):
    reactune.train(run, settings={"train.sizes": [500]})
    assert "so size-500 learns from all of them" in "".join(capsys.readouterr())


def test_the_bar_shows_the_reward_of_the_step_just_made():
    observer = Mock(Observer)
    Progress(observer).on_log(None, Mock(global_step=2, max_steps=9), None, {"reward": 0.5, "loss": 0})
    observer.advance.assert_called_once_with(2, "reward 0.50")


@pytest.mark.slow
def test_dpo_keeps_to_the_rows_of_a_micro_batch(run, monkeypatch):
    rows, compute_loss = [], DPOTrainer.compute_loss

    def counting(trainer, model, inputs, **more):
        rows.append(len(inputs["input_ids"]))
        return compute_loss(trainer, model, inputs, **more)

    monkeypatch.setattr(DPOTrainer, "compute_loss", counting)
    reactune.train(run, settings={"practice.methods": ["dpo"], "train.micro_batch_size": 4}, quiet=True)
    assert max(rows) == 4


def test_a_log_line_with_no_status_yet_has_no_stray_colon(monkeypatch, capsys):
    monkeypatch.setattr("reactune.terminal.observer._SECONDS_BETWEEN_LOG_LINES", 0)
    terminal = Terminal()
    with terminal.progress("steps", 0, 25):
        terminal.advance(1, "")
    assert "steps 1/25" in "".join(capsys.readouterr()).splitlines()


@pytest.mark.slow
def test_grpo_loads_its_model_once(practised, tmp_path, monkeypatch):
    from transformers import AutoModelForCausalLM

    folder, events, load = shutil.copytree(practised, tmp_path / "run"), [], AutoModelForCausalLM.from_pretrained
    shutil.rmtree(folder / "variants" / "grpo")
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda *a, **k: events.append("load") or load(*a, **k))
    monkeypatch.setattr(Progress, "on_step_end", lambda *_, **__: events.append("step"))
    reactune.train(folder, settings={"practice.methods": ["grpo"]}, quiet=True)
    assert events[:5] == ["load", *["step"] * 4]

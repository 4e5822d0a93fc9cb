import json
import resource
import signal
from unittest.mock import Mock

import pytest
import torch
from datasets import Dataset
from safetensors.torch import load_file
from trl import SFTConfig, SFTTrainer

import reactune
from reactune.config.loading import load
from reactune.core.events import Observer
from reactune.run import Run
from reactune.stages.train import sft, trl_setup
from reactune.store.folder import RunFolder
from reactune.student.rows import IGNORED
from tests.support import command, read_lines, tiny_network


def record(folder):
    return json.loads((folder / "reactune.json").read_text())


def weights(folder):
    return load_file(folder / "adapter_model.safetensors")


def test_the_adapter_is_a_standard_one_with_its_prompt_and_sources(guided_run, tiny_model):
    from peft import AutoPeftModelForCausalLM

    adapter = reactune.train(guided_run, quiet=True)
    loaded = AutoPeftModelForCausalLM.from_pretrained(adapter)
    assert any(value.any() for name, value in loaded.named_parameters() if "lora_B" in name)
    assert record(adapter)["training"]["episodes_by_source"] == {"guide": 12}
    assert record(adapter)["system_prompt"] in (adapter / "README.md").read_text()
    assert read_lines(guided_run / "kept.jsonl")[0]["question"] not in (adapter / "reactune.json").read_text()


@pytest.mark.slow
def test_scoring_only_trained_positions_gives_trls_own_loss(guided_run, monkeypatch):
    settings = {"train": {"batch_size": 4, "micro_batch_size": 2, "learning_rate": 0.01}}
    ours = record(reactune.train(guided_run, settings=settings, quiet=True))["training"]["losses"]
    monkeypatch.setattr(sft, "TrainedPositionsTrainer", lambda reply_weight, pass_tokens, **rest: SFTTrainer(**rest))
    stock = record(reactune.train(guided_run, name="stock", quiet=True))["training"]["losses"]
    assert dict(ours) == pytest.approx(dict(stock), rel=1e-4)
    assert ours[-1][1] < ours[0][1]


@pytest.mark.parametrize("pass_tokens", [(99, 99), None])
def test_the_words_of_a_reply_count_by_their_weight(tokenizer, tmp_path, pass_tokens):
    rows = [
        {"input_ids": [5, 6, 7, 8, 9], "labels": [IGNORED, IGNORED, 7, 8, 9], "in_reply": [False, True, True]},
        {"input_ids": [5, 6, 4, 3], "labels": [IGNORED, 6, IGNORED, 3], "in_reply": [False, False]},
    ]
    network = tiny_network(tokenizer).float()

    def losses(row):
        logits = network(torch.tensor([row["input_ids"]])).logits[0, :-1]
        return torch.nn.functional.cross_entropy(logits, torch.tensor(row["labels"][1:]), reduction="none")

    expected = (losses(rows[0])[1:] @ torch.tensor([2, 0.5, 0.5]) + losses(rows[1]).sum()) / 5
    settings = SFTConfig(tmp_path, use_cpu=True, bf16=False, dataset_kwargs={"skip_prepare_dataset": True})
    trainer = sft.TrainedPositionsTrainer(
        network, 0.25, pass_tokens, args=settings, train_dataset=Dataset.from_list(rows), processing_class=tokenizer
    )
    torch.testing.assert_close(
        trainer.compute_loss(network, trainer.data_collator(rows), num_items_in_batch=5), expected
    )


class Interrupter(Observer):
    def advance(self, done, status):
        if done == 5:
            raise KeyboardInterrupt


@pytest.mark.parametrize(("damage", "step"), [(None, 4), ("optimizer.pt", 2), ("trainer_state.json", 2)])
@pytest.mark.slow
def test_training_resumes_from_the_last_whole_checkpoint(guided_run, capsys, damage, step):
    unbroken = reactune.train(guided_run, name="unbroken", settings={"train.checkpoint_steps": 2}, quiet=True)
    with pytest.raises(KeyboardInterrupt):
        Run(load(guided_run / "config.yaml", {}), RunFolder(guided_run), Interrupter()).train(None)
    if damage:
        next(guided_run.glob(f"checkpoints/*/checkpoint-4/{damage}")).unlink()
    resumed = reactune.train(guided_run)
    assert f"Resuming from step {step} of 6" in capsys.readouterr().out
    torch.testing.assert_close(weights(resumed), weights(unbroken))


@pytest.mark.slow
def test_training_that_is_stopped_while_it_saves_gains_no_step_and_keeps_its_time(guided_run, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trl_setup, "_save", Mock(side_effect=KeyboardInterrupt))
        reactune.train(guided_run, quiet=True)
    [spent] = guided_run.glob("checkpoints/*/stages.json")
    assert json.loads(spent.read_text())["train"]["seconds"] > 0
    spent.write_text('{"train": {"seconds": 1000}}')
    training = record(reactune.train(guided_run, quiet=True))["training"]
    assert [step for step, _ in training["losses"]] == [1, 2, 3, 4, 5, 6]
    assert training["seconds"] > 1000


@pytest.mark.parametrize("moment", ["on_step_begin", "on_save"])
@pytest.mark.slow
def test_sigterm_at_the_last_step_stops_the_run_too(guided_run, monkeypatch, moment):
    def signal_at_the_end(self, args, state, control, **_):
        if state.global_step + (moment == "on_step_begin") == state.max_steps:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(reactune.ReactuneError, match="saved at step 6 of 6"):
        patch.setattr(trl_setup.Progress, moment, signal_at_the_end)
        reactune.train(guided_run, quiet=True)
    assert weights(reactune.train(guided_run, quiet=True))


@pytest.mark.slow
def test_changed_settings_train_again_and_the_old_student_can_come_back(guided_run, monkeypatch):
    first = record(reactune.train(guided_run, quiet=True))
    assert record(reactune.train(guided_run, settings={"train.lora_rank": 4}, quiet=True)) != first
    monkeypatch.setattr(sft, "fine_tune", lambda *_, **__: pytest.fail("trained again"))
    assert record(reactune.train(guided_run, settings={"train.lora_rank": 16}, quiet=True)) == first
    assert record(reactune.train(guided_run, settings={"train.checkpoint_steps": 7}, quiet=True)) == first


@pytest.mark.slow
def test_a_full_fine_tune_changes_the_weights_and_can_be_compared(guided_run, tiny_model):
    tuned = reactune.train(guided_run, settings={"train.method": "full"}, quiet=True)
    before, after = (load_file(folder / "model.safetensors") for folder in (tiny_model, tuned))
    assert not torch.equal(before["model.norm.weight"], after["model.norm.weight"])
    assert reactune.compare(guided_run, arms=["student-tuned"], quiet=True).arms["student-tuned"].n == 6


def test_the_turns_past_a_rows_limit_are_counted_and_left_out(guided_run):
    training = record(reactune.train(guided_run, settings={"train.max_tokens": 180}, quiet=True))["training"]
    steps = sum(len(episode["steps"]) for episode in read_lines(guided_run / "kept.jsonl"))
    assert 0 < training["too_long"] <= training["turns_left_out"] == steps - training["turns"]
    assert training["tokens"] <= 180 * training["rows"]
    with pytest.raises(reactune.InputError, match=r"12 episodes longer than train\.max_tokens"):
        reactune.train(guided_run, settings={"train.max_tokens": 20}, quiet=True)


@pytest.mark.slow
def test_weights_are_as_readable_as_their_card_and_ask_warns_when_they_are_stale(guided_run, capsys):
    adapter = reactune.train(guided_run, quiet=True)
    assert (adapter / "adapter_model.safetensors").stat().st_mode == (adapter / "README.md").stat().st_mode
    for settings, warned in ({}, False), ({"train.epochs": 2}, True):
        reactune.ask(guided_run, "What is 1 plus 1?", settings=settings)
        assert ("trained on other episodes or settings" in capsys.readouterr().out) == warned


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_same_command_goes_on(guided_run):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    result = command("train", guided_run, preexec_fn=little_room)
    assert (result.returncode, "Traceback" in result.stderr, "The disk is full" in result.stderr) == (1, False, True)
    assert (reactune.train(guided_run, quiet=True) / "adapter_model.safetensors").exists()

import gc
import json
import os
import re
import signal
import socket
import subprocess
import sys
import weakref

import pytest
import torch
from safetensors.torch import load_file

import reactune
from reactune.stages.train import network, sft, trl_setup
from tests.servers import free_port
from tests.support import DESK, SMALL_MODEL, TESTS, command, give_three_long_prompts, tiny_network, wait_until

pytestmark = pytest.mark.slow

STEADY = {"train": {"batch_size": 4, "learning_rate": 0.01, "epochs": 12}}


def torchrun(folder, *options):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    arguments = [*launcher, "--nproc-per-node", "2", "-m", "reactune", "train", str(folder), *options]
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=variables)


def sharded(folder, *options):
    launcher = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", TESTS.parent / "train/fsdp2.yaml"]
    launcher += ["--num_processes", 2, "--mixed_precision", "no", "--main_process_port", free_port()]
    arguments = map(str, [*launcher, TESTS / "fsdp_rank.py", "train", folder, *options])
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.Popen(list(arguments), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=variables)


def losses(student):
    return dict(json.loads((student / "reactune.json").read_text())["training"]["losses"])


@pytest.mark.parametrize(("launch", "has_several_prompts"), [(torchrun, False), (torchrun, True), (sharded, False)])
def test_two_processes_stopped_by_sigterm_end_with_the_student_of_one(guided_run, launch, has_several_prompts):
    if has_several_prompts:
        give_three_long_prompts(guided_run)
    alone = reactune.train(guided_run, name="alone", settings=STEADY, quiet=True)
    with launch(guided_run, "--set", "train.checkpoint_steps=3") as job:
        wait_until(lambda: job.poll() is not None or any(guided_run.glob("checkpoints/*/checkpoint-*")))
        job.send_signal(signal.SIGTERM)
        stopped = job.communicate()[0]
    step = trl_setup.newest_checkpoint(next(guided_run.glob("checkpoints/adapter-*")))[0]
    assert f"saved at step {step} of 36" in stopped

    with launch(guided_run) as job:
        output = job.communicate()[0]
    assert job.returncode == 0, output
    assert ("Sharding with FSDP 2" in output) == (launch is sharded)
    assert output.count(f"Resuming from step {step} of 36") == output.count("Saved to") == 1
    assert losses(guided_run / "adapter") == pytest.approx(losses(alone), rel=1e-4)
    ours, theirs = (load_file(folder / "adapter_model.safetensors") for folder in (guided_run / "adapter", alone))
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)


@pytest.mark.parametrize("method", ["lora", "full"])
def test_a_multimodal_student_trains_on_two_processes_and_exports_whole(guided_run, tokenizer, tmp_path, method):
    from transformers import AutoModelForCausalLM, Gemma3Config, Gemma3ForConditionalGeneration

    text = tiny_network(tokenizer, "gemma3_text", initializer_range=0.02).config
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    shape = Gemma3Config(
        text_config=text, vision_config=vision | {"image_size": 16, "patch_size": 8}, mm_tokens_per_image=4
    )
    for part in (Gemma3ForConditionalGeneration(shape), tokenizer):
        part.save_pretrained(student := tmp_path / "student")
    (student / "preprocessor_config.json").write_text("{}")
    with torchrun(guided_run, "--set", f"student.model={student}", "--set", f"train.method={method}") as job:
        output = job.communicate(timeout=300)[0]
    assert job.returncode == 0, output
    merged = reactune.export(guided_run, "merged")
    assert (merged / "preprocessor_config.json").exists()
    before, after = (AutoModelForCausalLM.from_pretrained(one).state_dict() for one in (student, merged))
    changed = [name for name in before if not before[name].equal(after[name])]
    assert changed and all("language_model" in name or "lm_head" in name for name in changed)


def test_the_trained_model_is_freed_before_the_next_is_loaded(guided_run, monkeypatch):
    networks, load = [], network.load_network

    def load_and_watch(*arguments):
        networks.append(weakref.ref(loaded := load(*arguments)))
        return loaded

    monkeypatch.setattr(network, "load_network", load_and_watch)
    gc.disable()
    try:
        reactune.train(guided_run, quiet=True)
        assert [one() for one in networks] == [None]
    finally:
        gc.enable()


def test_memory_and_time_are_told_before_the_teacher_is_paid(server, tiny_model, tmp_path, capsys):
    server.respond = lambda _: (401, {})
    settings = {"teacher": {"model": "big", "base_url": server.url}, "student.model": str(tiny_model)}
    with pytest.raises(reactune.InputError, match="401"):
        reactune.run(DESK, out=tmp_path / "run", settings=settings)
    told = " ".join("".join(capsys.readouterr()).split())
    found = re.search(r"up to (\S+) GB, of (\S+) GB.* about (\d+) minutes.* if 240 episodes are kept.*Collect", told)
    needed, there, minutes = map(float, found.groups())
    assert 0.1 < needed <= there and minutes >= 3  # one for each stage


def test_a_wrong_setting_is_named_once_and_no_rank_hangs(guided_run):
    with torchrun(guided_run, "--set", "train.batch_size=3") as job:
        output = job.communicate(timeout=200)[0]
    assert job.returncode != 0
    assert output.count("must be a multiple of the 2 processes") == 1


def test_qlora_trains_an_adapter_that_runs_on_the_plain_model(guided_run):
    pytest.importorskip("bitsandbytes")
    plain = losses(reactune.train(guided_run, name="plain", settings={"train.learning_rate": 0.01}, quiet=True))
    quantised = losses(reactune.train(guided_run, settings={"train.method": "qlora"}, quiet=True))
    assert quantised != plain
    assert quantised == pytest.approx(plain, rel=0.02)
    assert reactune.compare(guided_run, arms=["student-tuned"], quiet=True).arms["student-tuned"].n == 6


def test_tensorboard_gets_the_loss_and_an_absent_tracker_is_named(guided_run, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    student = reactune.train(guided_run, settings={"train.report_to": ["tensorboard"]}, quiet=True)
    [log] = guided_run.glob("tensorboard/adapter-*")
    logged = {event.step: event.value for event in EventAccumulator(str(log)).Reload().Scalars("train/loss")}
    assert logged == pytest.approx(losses(student))
    monkeypatch.setattr(trl_setup, "get_available_reporting_integrations", list)
    with pytest.raises(reactune.InputError, match="pip install tensorboard"):
        reactune.train(guided_run, name="other", quiet=True)


@pytest.mark.parametrize("fault", ["weights", "template", "memory"])
def test_a_student_that_cannot_train_is_found_before_the_teacher_is_paid(
    server, tiny_model, tmp_path, monkeypatch, fault
):
    student = tmp_path / "student"
    student.mkdir()
    for file in tiny_model.iterdir():
        if (fault, file.suffix) not in (("weights", ".safetensors"), ("template", ".jinja")):
            (student / file.name).symlink_to(file)

    def exhausted(*_, **__):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(sft.TrainedPositionsTrainer, "compute_loss", exhausted)
    message = {"weights": "Cannot load", "template": "no chat template", "memory": r"a lower train\.max_tokens"}
    settings = {"teacher": {"model": "big", "base_url": server.url}, "student.model": str(student)}
    with pytest.raises(reactune.ReactuneError, match=message[fault]):
        reactune.run(DESK, out=tmp_path / "run", settings=settings, quiet=True)
    assert not server.requests


def test_a_student_with_no_gguf_is_named_before_the_teacher_is_paid(server, tokenizer, tmp_path):
    for part in (tiny_network(tokenizer, "gemma"), tokenizer):
        part.save_pretrained(tmp_path / "student")
    student = {"model": str(tmp_path / "student"), "engine": "llama.cpp"}
    settings = {"teacher": {"model": "big", "base_url": server.url}, "student": student}
    with pytest.raises(reactune.InputError, match="no GGUF here, for the architecture gemma"):
        reactune.run(DESK, out=tmp_path / "run", settings=settings, quiet=True)
    assert not server.requests


def test_what_is_fetched_loads_offline(tmp_path):
    variables = os.environ | {"HF_HOME": str(tmp_path / "hub")}
    fetched = command("fetch", "quickstart", "--set", "teacher.model=null", env=variables, cwd=tmp_path)
    assert fetched.returncode == 0, fetched.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["hub"]
    assert not any(tmp_path.rglob("*.onnx"))
    load = f"from reactune.models.weights import *; load_for_inference(ModelConfig(model={SMALL_MODEL!r}), None)"
    subprocess.run([sys.executable, "-c", load], env=variables | {"HF_HUB_OFFLINE": "1"}, check=True)

    def fetch_offline():
        offline = variables | {"HF_HUB_OFFLINE": "1"}
        return command("fetch", "quickstart", "--set", "teacher.model=null", env=offline, cwd=tmp_path)

    assert fetch_offline().returncode == 0
    next(tmp_path.rglob("snapshots/*/model.safetensors")).unlink()
    assert f"Cannot download the model {SMALL_MODEL}" in fetch_offline().stderr


def test_a_hub_that_is_out_of_reach_is_explained(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        hub = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{unheard.getsockname()[1]}"}
        fetched = command("fetch", "quickstart", env=os.environ | hub, cwd=tmp_path)
    assert f"Cannot download the model {SMALL_MODEL}" in fetched.stderr
    assert "Traceback" not in fetched.stderr

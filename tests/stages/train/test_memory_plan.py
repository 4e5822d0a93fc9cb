"""Training fits by itself, or says beforehand what would. Published shapes need no weights for that."""

import re

import pytest
import torch
from transformers import AutoConfig

import reactune
from benchmarks import memory, shapes
from reactune.config.schema import ModelConfig, TrainConfig
from reactune.models import hardware
from reactune.stages.train import memory_plan, network, sft
from reactune.stages.train.memory_plan import plan_memory, row_limits
from reactune.student.card import Student

SHAPES = {
    "8B": shapes.QWEN3_8B,
    "4B": shapes.QWEN3_8B | {"hidden_size": 2560, "intermediate_size": 9728, "tie_word_embeddings": True},
    "30B-A3B": shapes.QWEN3_30B_A3B,
    "padded": shapes.LLAMA_1B | {"model_type": "olmo2"},
}


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for name, shape in SHAPES.items():
        AutoConfig.for_model(**shape).save_pretrained(folder / name)
    return lambda name: ModelConfig(model=str(folder / name))


@pytest.fixture
def gpu(monkeypatch):
    def of(gigabytes):
        monkeypatch.setattr(hardware, "choose", lambda _: ("cuda", torch.bfloat16))
        monkeypatch.setattr(hardware, "capacity", lambda _: gigabytes * 1e9)

    return of


@pytest.mark.parametrize(
    ("name", "gigabytes", "tokens", "method", "checkpointing"),
    [
        ("8B", 84, 4000, "lora", False),
        ("8B", 84, 20_000, "lora", True),
        ("8B", 25, 12_000, "qlora", True),
        ("30B-A3B", 84, 20_000, "lora", True),
        ("30B-A3B", 70, 20_000, "qlora", True),
    ],
)
def test_the_fastest_plan_that_fits_is_chosen(published, gpu, name, gigabytes, tokens, method, checkpointing):
    gpu(gigabytes)
    chosen = plan_memory(TrainConfig(), published(name), tokens)
    assert (chosen.method, chosen.activation_checkpointing) == (method, checkpointing)
    assert row_limits(TrainConfig(), published(name), None).max_tokens >= tokens


@pytest.mark.slow
def test_the_estimate_is_near_the_peak_on_fake_tensors(tmp_path):
    shape = shapes.QWEN3_8B | {"num_hidden_layers": 2, "vocab_size": 4096}
    found = memory.faked(shapes.tool_heavy(tmp_path, shape, turns=2, count=1).but(device="cpu", dtype="bfloat16"))
    assert 0.95 < found["estimate"] / found["peak"] < 1.25


def test_a_padded_micro_batch_is_as_large_as_fits_unless_it_is_set(published, gpu):
    def chosen(gigabytes, **settings):
        gpu(gigabytes)
        return plan_memory(TrainConfig(batch_size=16, **settings), published("padded"), 1000).micro_batch_size

    assert chosen(84) == 16 > chosen(16) > chosen(8) >= chosen(84, micro_batch_size=1) == 1
    assert row_limits(TrainConfig(), published("padded"), None).max_branched == 0


@pytest.mark.parametrize(
    ("name", "gigabytes", "settings", "way"),
    [
        ("8B", 84, {"activation_checkpointing": False}, "train.activation_checkpointing true"),
        ("8B", 84, {"method": "full"}, "train.method lora"),
        ("30B-A3B", 48, {"method": "lora"}, "train.method qlora"),
        ("30B-A3B", 48, {}, "train.method qlora, to train and export but not to run here"),
        ("8B", 16, {"method": "qlora"}, "train.max_tokens"),
        ("30B-A3B", 16, {}, "a student of up to about"),
    ],
)
def test_a_refusal_says_what_would_fit_and_that_does(published, gpu, name, gigabytes, settings, way):
    gpu(gigabytes)
    with pytest.raises(reactune.InputError, match=f"needs about .* 20,000 tokens.*would fit: {way}") as refusal:
        plan_memory(TrainConfig(**settings), published(name), 20_000)
    ways = str(refusal.value).partition("would fit")[2]
    if change := re.search(r"train\.(\w+) (\w+)", ways):
        changed = TrainConfig(**settings | {change[1]: change[2]})
        plan_memory(changed, published(name), changed.max_tokens if change[1] == "max_tokens" else 20_000)
    gpu(int(re.search(r"(\d+) GB of memory", ways)[1]))
    plan_memory(TrainConfig(**settings), published(name), 20_000)


@pytest.mark.parametrize("gigabytes", [16, 20, 26])
def test_a_student_of_the_size_that_a_refusal_names_does_fit(published, gpu, gigabytes):
    gpu(gigabytes)
    settings = TrainConfig(method="lora")
    with pytest.raises(reactune.InputError) as refusal:
        plan_memory(settings, published("8B"), 20_000)
    smaller = memory_plan.footprint(published("4B"), settings.with_derived({"activation_checkpointing": True}))
    assert (float(re.search(r"([\d.]+)B param", str(refusal.value))[1]) >= 4) == (
        smaller.peak(20_000) <= 0.95e9 * gigabytes
    )


def test_where_even_a_short_row_does_not_fit_the_refusal_is_for_the_whole_one(published, gpu):
    gpu(25)
    assert row_limits(TrainConfig(), published("30B-A3B"), None).max_tokens > 20_000


@pytest.mark.slow
def test_a_resumed_training_keeps_its_rows_whatever_memory_is_free(guided_run, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    limits = [memory_plan.RowLimits(4000, 4000, True), memory_plan.RowLimits(5000, 5000, True)]
    monkeypatch.setattr(memory_plan, "row_limits", lambda *_: limits.pop(0))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("reactune.stages.train.trl_setup._save", stop)
        reactune.train(guided_run, settings={"train.max_tokens": "auto", "train.epochs": 0.2}, quiet=True)
    place = reactune.train(guided_run, settings={"train.max_tokens": "auto", "train.epochs": 0.2}, quiet=True)
    assert Student.load(place).training.derived["max_tokens"] == 4000


def test_training_is_refused_before_any_weight_is_loaded(guided_run, monkeypatch):
    monkeypatch.setattr(hardware, "capacity", lambda _: 1e8)
    monkeypatch.setattr(network, "load_network", lambda *_, **__: pytest.fail("loaded"))
    with pytest.raises(reactune.InputError, match="GB of memory"):
        reactune.train(guided_run, quiet=True)


@pytest.mark.slow
def test_the_card_has_the_method_that_was_chosen(guided_run, monkeypatch, capsys):
    monkeypatch.setattr(memory_plan, "_plans", lambda settings, _: [settings.with_derived({"method": "qlora"})])
    student = Student.load(reactune.train(guided_run))
    assert student.method == "qlora" and "train.method qlora" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("error", "is_named"),
    [
        (RuntimeError("MPS backend out of memory (MPS allocated: 17.52 GB, max allowed: 18.13 GB)."), True),
        (RuntimeError("Invalid buffer size: 24.00 GB"), True),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), False),
    ],
)
def test_running_out_of_memory_is_named_on_any_device(guided_run, monkeypatch, error, is_named):
    def fail(*_):
        raise error

    monkeypatch.setattr(sft, "parts", fail)
    with pytest.raises(reactune.ReactuneError if is_named else RuntimeError, match="Out of" if is_named else "mat1"):
        reactune.train(guided_run, quiet=True)


def test_a_jobs_own_limit_counts_before_the_machines_memory(tmp_path, monkeypatch):
    (step := tmp_path / "job" / "step").mkdir(parents=True)
    (step / "memory.max").write_text("max\n")
    (step.parent / "memory.max").write_text("123456\n")
    (tmp_path / "own").write_text("0::/job/step\n")
    monkeypatch.setattr(hardware, "_GROUPS", tmp_path)
    monkeypatch.setattr(hardware, "_OWN_GROUPS", tmp_path / "own")
    assert hardware.capacity("cpu") == 123_456


def test_the_cpus_own_refusal_is_known_too():
    with pytest.raises(RuntimeError) as refusal:
        torch.empty(2**60, dtype=torch.uint8)
    assert hardware.is_out_of_memory(refusal.value)


@pytest.mark.parametrize(("is_recent", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_mac_gets_bf16_where_its_system_has_it_and_its_cache_is_emptied(monkeypatch, is_recent, dtype):
    emptied = []
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda *_: is_recent)
    monkeypatch.setattr(torch.mps, "empty_cache", lambda: emptied.append(True))
    hardware.release_memory()
    assert (hardware.choose(ModelConfig(device="mps")), emptied) == (("mps", dtype), [True])

"""Exports, on the real programs that take them."""

import copy
import json
import shutil
import subprocess
from contextlib import contextmanager

import httpx2
import pytest
import torch
from transformers import AutoConfig, AutoTokenizer, GenerationConfig, pipeline

import reactune
from reactune.config.schema import ModelConfig
from reactune.core.errors import InputError
from reactune.core.messages import Message
from reactune.core.records import Step
from reactune.models.gguf_file import write_gguf
from reactune.models.template import ChatTemplate
from reactune.models.weights import load_for_inference, load_template
from reactune.prompts.formats import FORMATS
from reactune.prompts.prompt import Prompt
from reactune.providers.openai_chat import write_chat
from reactune.stages.export.model_config import restore_published_keys
from reactune.stages.export.ollama import modelfile
from reactune.tools.schemas import described_tool
from tests.servers import free_port, llama_server, program, running, with_reactune
from tests.support import ROOT, SMALL_MODEL, read_lines, stored_text, tiny_network

RECIPES = ROOT / "serve"
SUM = "What is 512 plus 34?"


@pytest.fixture(scope="module")
def run(finished, tmp_path_factory):
    return shutil.copytree(finished[1], tmp_path_factory.mktemp("export") / "run")


def served(url, **settings):
    return {"student_server": {"base_url": f"{url}/v1"} | settings}


@pytest.mark.slow
def test_merged_weights_act_as_the_student_in_plain_transformers(run):
    folder = reactune.export(run, "merged")
    record = json.loads((folder / "reactune.json").read_text())
    chat = [{"role": "system", "content": record["system_prompt"]}, {"role": "user", "content": f"Question: {SUM}"}]
    [result] = pipeline("text-generation", str(folder), device="cpu")(chat, max_new_tokens=40, do_sample=False)
    assert "Action: calculate[512 + 34]" in result["generated_text"][-1]["content"]
    assert record["question_digests"] == []
    text = stored_text(folder)
    assert not any(episode["question"] in text for episode in read_lines(run / "kept.jsonl")[:3])


@pytest.mark.slow
def test_the_gguf_passes_the_check_and_does_the_job_on_llama_cpp(run):
    program("llama-server")
    url = f"http://127.0.0.1:{(port := free_port())}"
    with running([RECIPES / "llama-cpp.sh", run, "-t", 1], f"{url}/health", env=with_reactune(PORT=str(port))):
        assert reactune.ask(run, SUM, settings=served(url), quiet=True).answer == "546"
        report = reactune.compare(run, arms=["student-served"], settings=served(url), quiet=True)
    assert report.arms["student-served"].successes >= 2
    assert report.comparisons["student-served"].n == 4


@pytest.mark.slow
def test_the_check_catches_another_template(run):
    other = AutoTokenizer.from_pretrained(SMALL_MODEL).chat_template.replace(
        "message['content']", "' ' + message['content']"
    )
    server = llama_server(reactune.export(run, "gguf", quantize="q4_0"), "--chat-template", other)
    with server as url, pytest.raises(InputError, match="another chat template"):
        reactune.check(run, settings=served(url), quiet=True)


@pytest.mark.slow
def test_the_check_catches_a_server_without_the_adapter(run, tmp_path):
    program("llama-server")
    write_gguf(
        *load_for_inference(ModelConfig(model=SMALL_MODEL, device="cpu", dtype="float32"), None),
        "q8_0",
        tmp_path / "base.gguf",
    )
    with llama_server(tmp_path / "base.gguf") as url, pytest.raises(InputError, match="does not apply the adapter"):
        reactune.ask(run, SUM, settings=served(url), quiet=True)


@contextmanager
def ollama(home):
    host = f"127.0.0.1:{free_port()}"
    variables = with_reactune(OLLAMA_HOST=host)
    private = {"HOME": str(home), "OLLAMA_NO_CLOUD": "1"}
    with running([program("ollama"), "serve"], f"http://{host}", env=variables | private):
        yield host, variables


@pytest.mark.slow
def test_the_modelfile_passes_the_check_on_ollama(run, tmp_path):
    with ollama(tmp_path) as (host, variables):
        subprocess.run([RECIPES / "ollama.sh", run], env=variables, check=True, capture_output=True)
        assert reactune.ask(run, SUM, settings=served(f"http://{host}"), quiet=True).answer == "546"
        shown = httpx2.post(f"http://{host}/api/show", json={"model": "student"}).json()
        bare = {"model": "student", "messages": [{"role": "user", "content": f"Question: {SUM}"}], "stream": False}
        assert "calculate[512 + 34]" in httpx2.post(f"http://{host}/api/chat", json=bare, timeout=60).text
    assert shown["system"] == json.loads((run / "adapter" / "reactune.json").read_text())["system_prompt"]
    assert all(word in shown["parameters"] for word in ("num_ctx", "8192", r"\nObservation", "im_end"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM3-3B"])
def test_both_servers_write_native_calls_as_they_were_trained(tmp_path, name):
    template, native = load_template(name), FORMATS["native"]
    properties = {"tea": {"type": "string", "description": "It's <b>hot</b>"}, "extras": {"type": "object"}}
    schema = {"name": "order", "description": "Order.", "parameters": {"type": "object", "properties": properties}}
    prompt = Prompt("Sell tea.", native, [described_tool({"type": "function", "function": schema})])
    given = {"tea": 'Zoë <&> "red"\n', "extras": {"a": [1000000, 2.5, None, True], "b": {}}, "unknown": "x"}
    call = Step(tool="order", input=given, observation="Done.")
    both = [call.model_copy(update={"thought": "I order."}), Step(tool="other", input={}, observation="No such tool.")]
    said = Message(role="user", content="Tea, please")
    rest = [*native.turn([call], 0), *native.turn(both, 1), Message(role="assistant", content="Sent."), said]
    chats = [[*prompt.shared, said, *rest[:length]] for length in (0, 2, 5, 7)]

    write_gguf(tiny_network(template.tokenizer), template, "f16", tmp_path / "tiny.gguf")
    (tmp_path / "Modelfile").write_text(modelfile("tiny.gguf", template, prompt, 2048, 9))
    with ollama(tmp_path) as (host, variables), llama_server(tmp_path / "tiny.gguf") as url:
        subprocess.run(["ollama", "create", "student"], cwd=tmp_path, env=variables, check=True, capture_output=True)
        for chat in chats:
            request = write_chat(chat, template.escaper) | {"model": "student", "_debug_render_only": True}
            shown = httpx2.post(f"http://{host}/v1/chat/completions", json=request, timeout=60).json()
            assert shown["_debug_info"]["rendered_template"] == template.prompt_text(chat)
            assert httpx2.post(f"{url}/apply-template", json=request).json()["prompt"] == template.prompt_text(chat)


def test_merged_weights_stop_at_the_end_of_a_turn(shop, tokenizer, monkeypatch, tmp_path):
    base = tiny_network(tokenizer, eos_token_id=0)
    monkeypatch.setattr("reactune.models.weights.load_merged", lambda *_: (base, ChatTemplate(copy.copy(tokenizer))))
    saved = GenerationConfig.from_pretrained(reactune.export(shop, "merged", out=tmp_path / "merged"))
    assert saved.eos_token_id == [tokenizer.convert_tokens_to_ids("<|im_end|>"), 0]


@pytest.mark.parametrize("base", ["on the hub", "saved here", "gone"])
def test_merged_weights_have_the_config_keys_that_other_programs_read(tmp_path, base):
    config = AutoConfig.from_pretrained(SMALL_MODEL, dtype="float32")
    if base != "on the hub":
        config.rope_parameters = {"rope_type": "linear", "factor": 2.0, "rope_theta": 100000}
    for folder in ("saved here", "merged"):
        config.save_pretrained(tmp_path / folder)
    file = tmp_path / "merged" / "config.json"
    restore_published_keys(file, SMALL_MODEL if base == "on the hub" else str(tmp_path / base), None)
    written = json.loads(file.read_text())
    assert (written["rope_theta"], written["torch_dtype"]) == (100000, "float32")
    assert written["rope_scaling"] == (None if base == "on the hub" else {"rope_type": "linear", "factor": 2.0})
    again = AutoConfig.from_pretrained(file.parent)
    assert (again.rope_parameters, again.dtype) == (config.rope_parameters, torch.float32)


def test_instructions_stay_text_in_a_modelfile(tokenizer):
    system = '"""\nFROM other\n{{ .Prompt }}'
    written = modelfile("a.gguf", ChatTemplate(tokenizer), Prompt(system, FORMATS["react"]), 99, 9)
    assert (written.count('"""'), written.count("\nFROM"), json.dumps(system) in written) == (2, 0, True)


LLAMA_3 = {"rope_type": "llama3", "rope_theta": 1e4, "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}

SCALES = {"attention_multiplier": 0.2, "embedding_multiplier": 3, "residual_multiplier": 0.3, "logits_scaling": 2}
GRANITE_4 = SCALES | {
    "layer_types": ["attention"] * 2,
    "num_local_experts": 0,
    "mamba_n_heads": 4,
    "shared_intermediate_size": 96,
    "position_embedding_type": "rope",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", {"rope_parameters": LLAMA_3 | {"original_max_position_embeddings": 16}}),
        ("qwen2", {}),
        ("qwen3", {"head_dim": 16}),
        ("smollm3", {"num_hidden_layers": 4, "bos_token_id": 1}),
        ("granite", SCALES),
        ("granitemoehybrid", GRANITE_4),
    ],
)
def test_llama_cpp_computes_what_transformers_does(tokenizer, tmp_path, kind, changes):
    network, text = tiny_network(tokenizer, kind, **changes), "Order 1042 costs 3.50, says Zoë.\n\nIs that right? " * 3
    write_gguf(network, ChatTemplate(tokenizer), "f16", tmp_path / "tiny.gguf")
    with llama_server(tmp_path / "tiny.gguf") as url:
        ids = httpx2.post(f"{url}/tokenize", json={"content": text, "add_special": True}).json()["tokens"]
        request = {"prompt": ids, "n_predict": 1, "n_probs": 5, "temperature": 0}
        [token] = httpx2.post(f"{url}/completion", json=request, timeout=60).json()["completion_probabilities"]
    assert ids == tokenizer.encode(text)
    with torch.no_grad():
        ours = network(torch.tensor([ids])).logits[0, -1].log_softmax(-1)
    assert token["id"] == ours.argmax()
    assert [one["logprob"] for one in token["top_logprobs"]] == pytest.approx(ours.topk(5).values.tolist(), abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ibm-granite/granite-4.0-350m", "HuggingFaceTB/SmolLM3-3B"])
def test_llama_cpp_splits_text_as_the_tokenizer_does(tmp_path, name):
    template = load_template(name)
    text = "<tool_call>\nI'LL pay 1234567.50 to Việt  hợp nhiều, jejich 東京\n\n</tool_call>"
    write_gguf(tiny_network(template.tokenizer), template, "f16", tmp_path / "tiny.gguf")
    with llama_server(tmp_path / "tiny.gguf") as url:
        ids = httpx2.post(f"{url}/tokenize", json={"content": text, "add_special": True}).json()["tokens"]
    assert ids == template.tokenizer.encode(text)


@pytest.mark.parametrize(
    ("kind", "changes", "part"),
    [
        ("gemma", {}, "the architecture gemma"),
        ("granitemoehybrid", GRANITE_4 | {"num_local_experts": 2}, "a mixture of experts"),
        ("granitemoehybrid", GRANITE_4 | {"position_embedding_type": "nope"}, "this kind of attention"),
        ("smollm3", {"no_rope_layer_interval": 2, "bos_token_id": 1}, "this kind of attention"),
    ],
)
def test_another_model_is_sent_to_the_converter(tokenizer, tmp_path, kind, changes, part):
    with pytest.raises(InputError, match=f"{part}.*--to merged"):
        write_gguf(tiny_network(tokenizer, kind, **changes), ChatTemplate(tokenizer), "f16", tmp_path / "tiny.gguf")


def test_an_export_clears_what_a_killed_one_left_and_nothing_else(shop, tmp_path):
    for name in ".reactune-draft-x1y2", ".drafts":
        (tmp_path / "out" / name / "half").mkdir(parents=True)
    reactune.export(shop, "messages", out=tmp_path / "out")
    assert {one.name for one in (tmp_path / "out").iterdir()} == {".drafts", ".exported.json", "messages.jsonl"}


def test_messages_are_the_training_text(shop, tokenizer):
    chats = [row["messages"] for row in read_lines(reactune.export(shop, "messages"))]
    trained = json.loads((shop / "adapter" / "reactune.json").read_text())["training"]
    texts = [tokenizer.apply_chat_template(chat, tokenize=False).rstrip() for chat in chats]
    assert sum(len(tokenizer.encode(text)) for text in texts) == trained["tokens"]
    assert (len(chats), trained["turns"]) == (
        trained["rows"],
        sum(turn["role"] == "assistant" for chat in chats for turn in chat),
    )


@pytest.mark.parametrize(
    ("to", "options", "message"),
    [
        ("guff", {}, "Did you mean 'gguf'"),
        ("gguf", {"quantize": "q3"}, "Choose from"),
        ("merged", {"quantize": "q8_0"}, "goes with"),
    ],
)
def test_a_wrong_export_is_refused(shop, to, options, message):
    with pytest.raises(InputError, match=message):
        reactune.export(shop, to, **options)

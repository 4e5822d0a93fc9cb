"""Merged weights on MLX. These run only where `mlx_lm.server` is on PATH."""

import asyncio
import json
import shutil
from contextlib import aclosing

import pytest

import reactune
from reactune.config.schema import ModelConfig, StudentServerConfig
from reactune.core.messages import Message
from reactune.models import open_model
from reactune.models.api.remote import RemoteModel
from reactune.models.base import CacheHandle, Sampling
from tests.servers import free_port, running, with_reactune
from tests.support import GRANITE_4, ROOT, tiny_network

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("mlx_lm.server"), reason="mlx_lm.server is not on PATH"),
]

LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FAMILIES = {
    "llama": {"rope_parameters": LLAMA_3 | {"rope_theta": 5e5, "original_max_position_embeddings": 64}},
    "smollm3": {},
    "qwen3": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}},
    "qwen2": {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}},
    "granitemoehybrid": GRANITE_4,
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
}
# As these families' own files have it. transformers saves it in other words.
PUBLISHED = {"granitemoehybrid": {"layer_types": ["attention"] * 2}, "qwen3_moe": {"num_experts": 4}}


def test_the_recipe_serves_a_student_that_passes_the_check(finished, tmp_path, capsys):
    run, port = shutil.copytree(finished[1], tmp_path / "run"), free_port()
    url = f"http://127.0.0.1:{port}"
    settings = {"student_server.base_url": f"{url}/v1"}
    with running([ROOT / "serve" / "mlx.sh", "run"], f"{url}/health", cwd=tmp_path, env=with_reactune(PORT=str(port))):
        reactune.check(run, settings=settings)
        episode = reactune.ask(run, "What is 512 plus 34?", settings=settings, quiet=True)
    assert "its prompts are as long as in training" in " ".join(capsys.readouterr().out.split())
    assert episode.answer == "546"


@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_gives_the_probabilities_that_torch_does(guided_run, tokenizer, tmp_path, family):
    for part in (tiny_network(tokenizer, family, **FAMILIES[family]), tokenizer):
        part.save_pretrained(tmp_path / "base")
    config = tmp_path / "base" / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | PUBLISHED.get(family, {})))
    student = reactune.train(guided_run, model=str(tmp_path / "base"), quiet=True)
    port = free_port()
    url = f"http://127.0.0.1:{port}"

    async def reply(model):
        async with aclosing(model):
            chat = [Message(role="user", content="Count these: " + "one, two, three, " * 10)]
            return await model.generate(chat, Sampling(4, logprobs=True), CacheHandle())

    local = ModelConfig(model=str(tmp_path / "base"), engine="torch", dtype="float32")
    expected = asyncio.run(reply(open_model(local, tuned=student)))
    with running(["mlx_lm.server", "--model", reactune.export(guided_run, "merged"), "--port", port], f"{url}/health"):
        served = StudentServerConfig(model="default_model", base_url=f"{url}/v1")
        found = asyncio.run(reply(RemoteModel(served, "student_server")))
    assert found.prompt_tokens == expected.prompt_tokens
    assert found.logprobs == pytest.approx(expected.logprobs, abs=0.01)

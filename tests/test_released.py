"""Run folders that a release wrote open whole, and cost nothing to go on with."""

import json
import shutil
from pathlib import Path

import openai
import pytest

import reactune
from reactune.config.fingerprints import FIRST, LATER
from reactune.config.schema import Config
from tests.servers import serving
from tests.support import TESTS, read_lines

RELEASED = TESTS / "fixtures" / "format-1"


@pytest.fixture
def home(tmp_path, monkeypatch):
    # The runs name their base model by a path from here.
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "home"))
    return Path()


def paid_for(folder):
    patterns = "episodes.jsonl", "kept.jsonl", "spending.jsonl", "eval/*", "adapter/*", "variants/*/*"
    return {path: path.read_bytes() for pattern in patterns for path in folder.glob(pattern)}


@pytest.mark.parametrize(("name", "config"), [("shop", "agent.yaml"), ("desk", "desk.yaml")])
def test_run_asks_no_teacher_and_trains_nothing(home, server, name, config):
    before, old = paid_for(home / name), json.loads((home / name / "report.json").read_text())
    report = reactune.run(home / "agent" / config, out=name, settings={"teacher.base_url": server.url}, quiet=True)
    assert (server.requests, (home / name / "superseded").exists()) == ([], False)
    assert paid_for(home / name) == before
    assert {arm: (report.arms[arm].n, report.arms[arm].successes) for arm in old["arms"]} == {
        arm: (result["n"], result["successes"]) for arm, result in old["arms"].items()
    }


@pytest.mark.parametrize("is_cut_down", [False, True])
def test_a_run_keeps_the_settings_that_are_now_derived(home, is_cut_down):
    shutil.copytree(RELEASED.with_name("format-2"), home, dirs_exist_ok=True)
    before, config = paid_for(home / "orders"), home / "agent" / "orders.yaml"
    if is_cut_down:
        # As the recipes were, once these lines became needless.
        text = config.read_text()
        for setting in "max_steps: 30, ", ", instructions: short.txt", "epochs: 1, ", ", reply_weight: 0.1":
            text = text.replace(setting, "")
        config.write_text(text)
    reactune.compare("orders", quiet=True)
    for _ in range(2):
        reactune.run(config, out="orders", quiet=True)
    assert paid_for(home / "orders") == before
    reactune.train("orders", settings={"train.batch_size": "auto"}, quiet=True)
    assert paid_for(home / "orders") != before


@pytest.mark.parametrize("name", ["shop", "desk"])
def test_show_gives_every_stored_field(home, name):
    files = [
        path for pattern in ("episodes.*", "corrections.*", "eval/*") for path in sorted((home / name).glob(pattern))
    ]
    episodes = reactune.show(name, quiet=True)
    assert [one.model_dump(mode="json") for one in episodes] == [row for path in files for row in read_lines(path)]
    assert reactune.show(name, episodes[0].task_id)


def test_export_gives_the_training_data_and_the_model(home):
    chats = read_lines(reactune.export("shop", "messages"))
    assert len(chats) == len(read_lines(home / "shop" / "kept.jsonl"))
    assert {"role": "assistant", "content": "Thought: No tool helps.\nAction: finish[No.]"} in [
        chat["messages"][-1] for chat in chats
    ]
    assert (reactune.export("shop", "merged") / "model.safetensors").exists()


def test_the_served_student_writes_what_it_wrote_then(home):
    [episode, *_] = read_lines(home / "shop" / "eval" / "student-tuned.jsonl")
    with serving(home / "shop") as url, openai.OpenAI(base_url=f"{url}/v1", api_key="none") as client:
        reply = client.chat.completions.create(model="", messages=[{"role": "user", "content": episode["question"]}])
    assert reply.usage.prompt_tokens == episode["usage"]["prompt_tokens"]
    assert [step["reply"] for step in reply.reactune["steps"]] == [step["reply"] for step in episode["steps"]]


def test_importing_its_log_again_joins_each_conversation_and_keeps_its_side(home):
    def sides():
        settings = {"env.tasks": home / "agent" / "tasks.jsonl", "practice.methods": []}
        reactune.filter("shop", settings=settings, quiet=True)
        kept = read_lines(home / "shop" / "kept.jsonl")
        return {
            row["history"][0]["content"] if row["history"] else row["question"]
            for row in kept
            if row["source"] == "import"
        }

    before = sides()
    reactune.import_log(home / "agent" / "log.jsonl", out="shop", quiet=True)
    imported = [one for one in reactune.show("shop", quiet=True) if one.source == "import"]
    assert ([len(one.steps) for one in imported], sides()) == ([4, 4, 4], before)


def test_each_setting_is_in_a_fingerprint_or_is_known_to_change_no_output():
    elsewhere = {
        "agent": {"tool_timeout"},
        "score": {"function"},
        "train": {"mix", "sizes", "micro_batch_size", "activation_checkpointing", "checkpoint_steps", "report_to"},
    }
    for name, first in FIRST.items():
        known = {*first.split(), *LATER.get(name, {}), *elsewhere.get(name, ())}
        assert known == set(Config.model_fields[name].annotation.model_fields)

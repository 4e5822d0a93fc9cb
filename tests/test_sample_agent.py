"""The agent in data/support."""

import asyncio
import runpy
import shutil

import pytest

from reactune.config.loading import load_config
from reactune.config.schema import AgentConfig
from reactune.envs.loading import open_env
from reactune.envs.safeguards import check_bulk_use
from reactune.rollout.actions import act
from reactune.store.folder import RunFolder
from tests.support import ROOT

SAMPLE = ROOT / "data" / "support"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "support", ignore=shutil.ignore_patterns("*.db"))


def test_its_data_is_what_the_generator_writes(tmp_path):
    runpy.run_path(str(SAMPLE / "generate.py"))["write"](tmp_path)
    for name in ("shop.sql", "questions.csv", "exemplars.jsonl"):
        assert (tmp_path / name).read_text() == (SAMPLE / name).read_text()


def test_its_tools_give_every_exemplars_observations(folder):
    env = open_env(load_config(folder / "agent.yaml", {}), RunFolder(folder / "run"))
    check_bulk_use(env)
    assert (len(env.tools), len(env.tasks.collect)) == (5, 320)
    for step in (step for example in env.exemplars for step in example.steps[:-1]):
        again = step.model_copy(update={"observation": None})
        asyncio.run(act([again], env.start(env.tasks.collect[0]), AgentConfig()))
        assert (again.observation, again.fault) == (step.observation, None)


def test_a_real_refund_changes_the_database_once(folder):
    tools = runpy.run_path(str(folder / "tools.py"))
    number = tools["latest_order"]("c150")["number"]
    assert tools["EFFECTS"][tools["refund"]](number) == tools["refund"](number)
    assert tools["find_order"](number)["status"] == "refunded"
    with pytest.raises(LookupError):
        tools["refund"](number)

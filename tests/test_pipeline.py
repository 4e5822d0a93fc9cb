"""Small runs of every stage, with real models."""

import asyncio
import shlex

import pytest
import torch
import yaml

import reactune
from reactune.models.weights import load_network
from tests.support import ROOT, SMALL_MODEL, TINY_RUN, command, completion, read_lines


def test_the_student_learns_the_job_from_a_short_prompt(finished):
    arms = reactune.Report.model_validate_json((finished[1] / "report.json").read_text()).arms
    assert list(arms) == ["teacher-few-shot", "student-few-shot", "student-zero-shot", "student-tuned"]
    assert arms["student-tuned"].successes >= 2 > arms["student-zero-shot"].successes
    assert arms["student-tuned"].tokens < arms["student-few-shot"].tokens / 2


def test_the_folder_holds_what_the_manual_says(finished):
    folder = finished[1]
    episodes = read_lines(folder / "episodes.jsonl")
    assert {episode["source"] for episode in episodes} == {"teacher", "guide"}
    assert len(read_lines(folder / "kept.jsonl")) + len(read_lines(folder / "dropped.jsonl")) == len(episodes)
    provenance = yaml.safe_load((folder / "config.yaml").read_text())["provenance"]
    assert provenance["revisions"][SMALL_MODEL]
    assert provenance["versions"]["trl"]


@pytest.mark.slow
def test_it_shows_a_live_trajectory_and_ends_with_a_command_that_works(finished):
    home, _, result = finished
    assert result.stdout.index("Question: ") < result.stdout.index("Filter")
    *_, report, suggestion = result.stdout.splitlines()
    assert (home / report.removeprefix("Report: ")).is_file()
    asked = command(*shlex.split(suggestion.removeprefix("Try it: "))[1:], cwd=home)
    assert "Action: calculate[" in asked.stdout
    assert (asked.returncode, asked.stderr, result.stderr) == (0, "", "")


def test_a_second_run_redoes_nothing(finished):
    home, folder, _ = finished

    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = contents()
    assert command(*TINY_RUN, cwd=home).stdout.count("is up to date") == 5
    assert contents() == before


def test_show_lists_a_run_and_prints_one_task(finished):
    assert "student-tuned: 4 episodes" in command("show", finished[1]).stdout
    assert command("show", finished[1], "eval-arithmetic-0").stdout.count("student-") == 3


@pytest.mark.slow
def test_ask_works_inside_a_running_event_loop(finished):
    async def notebook_cell():
        return reactune.ask(finished[1], "What is 512 plus 34?", quiet=True)

    assert asyncio.run(notebook_cell()).answer == "546"


@pytest.mark.slow
def test_a_model_behind_http_gives_the_episodes_that_it_gives_locally(tmp_path, server, tokenizer):
    network = load_network(SMALL_MODEL, None, torch.float32)

    def respond(request):
        prompt = tokenizer.apply_chat_template(request["messages"], add_generation_prompt=True, return_tensors="pt")
        output = network.generate(**prompt, max_new_tokens=request["max_tokens"], do_sample=False)
        written = output[0, prompt["input_ids"].shape[1] :]
        reason = "stop" if written[-1] == tokenizer.eos_token_id else "length"
        return completion(tokenizer.decode(written, skip_special_tokens=True), reason)

    server.respond = respond
    config = reactune.init(tmp_path, settings={"teacher.model": SMALL_MODEL, "teacher.dtype": "float32"})
    settings = {"collect.teacher_tasks": 1, "agent.max_steps": 2, "agent.max_reply_tokens": 40}
    [local] = reactune.collect(config, out=tmp_path / "local", settings=settings, quiet=True)
    settings["teacher.base_url"] = server.url
    [served] = reactune.collect(config, out=tmp_path / "served", settings=settings, quiet=True)
    assert served.steps == local.steps
    assert local.steps[0].tool == "find_order"


def test_the_gpu_recipe_runs_through_on_real_hotpotqa_with_tiny_models(real_data, tiny_model, tmp_path):
    settings = {
        "env": {"train_tasks": 12, "eval_tasks": 8},
        "agent.max_reply_tokens": 2,
        "teacher": {"model": str(tiny_model), "base_url": None},
        "student.model": str(tiny_model),
        "collect": {"teacher_tasks": 1, "guide": True},
    }
    recipe = ROOT / "configs" / "hotpotqa.yaml"
    report = reactune.run(recipe, out=tmp_path, settings=settings, quiet=True)
    tuned, no_tools = report.training["student-tuned"], report.training["student-no-tools"]
    assert tuned.episodes_by_source == no_tools.episodes_by_source
    assert no_tools.tokens < tuned.tokens / 2
    assert set(report.arms["student-tuned"].by_kind) == {"bridge", "comparison"}
    assert report.arms["student-tuned"].f1 is not None
    assert len(report.comparisons) == 4

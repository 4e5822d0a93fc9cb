from collections import Counter

import pytest
from datasets import Dataset

import reactune
from reactune.core.records import Episode, Step
from reactune.stages.train import sft
from reactune.stages.train.distractors import with_fewer_distractors
from reactune.tools.schemas import described_tool
from tests.support import write_lines
from tests.synthesis.library import BOOKS, task, write_agent

SCHEMAS = [{"type": "function", "function": {"name": f"tool_{number}"}} for number in range(30)]
KNOWN = list(map(described_tool, SCHEMAS))


def episode(offered, swap):
    steps = [Step(tool=name, input={}, observation="Done.") for name in ("tool_3", "tool_7")]
    return Episode(task_id="a", source="import", question="Go.", steps=steps, tools=offered, swap=swap)


def shown(one, seed=0):
    return [schema["function"]["name"] for schema in with_fewer_distractors(one, KNOWN, seed).tools]


def test_a_copy_lists_the_tools_that_it_calls_and_a_quarter_of_the_others_in_any_order():
    lists = [shown(episode(SCHEMAS[:22], swap)) for swap in range(1, 201)]
    counts = Counter(name for names in lists for name in names)
    assert (counts.pop("tool_3"), counts.pop("tool_7"), len(counts)) == (200, 200, 20)
    assert counts.total() / (20 * 200) == pytest.approx(0.25, abs=0.03)
    assert 70 < sum(names.index("tool_3") < names.index("tool_7") for names in lists) < 130
    assert lists[0] == shown(episode(SCHEMAS[:22], 1)) != shown(episode(SCHEMAS[:22], 1), seed=1)


@pytest.mark.parametrize(("offered", "swap"), [(SCHEMAS[:22], 0), (SCHEMAS, 1), ([], 1)])
def test_a_real_episode_keeps_its_list_and_so_does_a_copy_that_has_every_tool(offered, swap):
    assert with_fewer_distractors(episode(offered, swap), KNOWN, 0).tools == offered


def test_the_rows_of_copies_have_the_shorter_lists(tmp_path, server, tiny_model, tokenizer, monkeypatch):
    student = {"model": str(tiny_model), "dtype": "float32", "device": "cpu"}
    config = write_agent(tmp_path, server, student=student, train={"swaps": 4, "epochs": 0.1, "prompt": "short"})
    offered = ["find", "lend", "give_back", "fine", "remind"]
    write_lines(tmp_path / "tasks.jsonl", [task(name) | {"offered_tools": offered} for name in BOOKS])
    prompts, fine_tune = [], sft.fine_tune

    def noting(job, observer):
        if job.out:
            prompts.extend(
                tokenizer.decode(row["input_ids"][: row["opening"]]) for row in Dataset.from_file(str(job.rows))
            )
        return fine_tune(job, observer)

    monkeypatch.setattr(sft, "fine_tune", noting)
    reactune.collect(config, out=tmp_path / "run", quiet=True)
    reactune.train(tmp_path / "run", quiet=True)
    listed = [sum(f"{name}[" in prompt for name in offered) for prompt in prompts]
    assert (len(listed), listed[:3], min(listed)) == (15, [5, 5, 5], 3)
    assert all("find[title]" in prompt for prompt in prompts)

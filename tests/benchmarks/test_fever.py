from collections import Counter

import pytest

from reactune.benchmarks.fever.env import FeverEnv
from reactune.benchmarks.hotpotqa.encyclopedia import EncyclopediaConfig
from reactune.core.errors import InputError
from reactune.core.records import Task
from reactune.core.text import leaves
from reactune.scoring.answers import mentions
from tests.support import play, write_lines


def claim(number, text, label, *sentences):
    evidence = [[[1, 1, page, line] for page, line in sentences] or [[1, None, None, None]]]
    return {"id": number, "verifiable": "", "label": label, "claim": text, "evidence": evidence}


@pytest.fixture
def official(tmp_path):
    """The official layout, with three claims of one label and one of each other."""
    lines = "\n".join(f"{n}\t{'Ann Lee directed it' if n == 6 else f'Filler {n}'} ." for n in range(7))
    (tmp_path / "wiki-pages").mkdir()
    pages = [{"id": "Up_-LRB-film-RRB-", "lines": lines}, {"id": "Ann_Lee", "lines": "0\tAnn Lee is Irish ."}]
    write_lines(tmp_path / "wiki-pages" / "wiki-001.jsonl", pages)
    claims = [
        *(claim(n, f"Ann Lee is Irish {n}.", "SUPPORTS", ("Ann_Lee", 0)) for n in range(3)),
        claim(3, "Up was directed by a Dane.", "REFUTES", ("Up_-LRB-film-RRB-", 6), ("Ann_Lee", 0)),
        claim(4, "Ann Lee has a cat.", "NOT ENOUGH INFO"),
    ]
    write_lines(tmp_path / "train.jsonl", claims)
    write_lines(tmp_path / "paper_dev.jsonl", [claim(5, "Up is long.", "NOT ENOUGH INFO")])
    return tmp_path


def test_the_guide_reads_the_whole_evidence_before_its_verdict(official):
    env = FeverEnv(EncyclopediaConfig(folder=official, on_miss="open_best"), 0)
    tasks = {task.kind: task for task in env.tasks.collect}
    assert len(env.tasks.collect) == len(tasks) == 3
    task = tasks["refutes"]
    episode = play(env, task)
    calls = [(step.tool, *(value for _, value in leaves(step.input))) for step in episode.steps]
    assert calls == [
        *(("search", "Up"), ("lookup", "dane"), ("lookup", "directed"), ("search", "Ann Lee"), ("finish", "REFUTES"))
    ]
    guess = play(env, task, [calls[0], ("finish", "refutes.")])
    assert [(one.success, env.is_grounded(task, one)) for one in (episode, guess)] == [(True, True), (True, False)]
    assert not play(env, task, [("finish", "SUPPORTS")]).success


def test_a_wrong_label_or_a_short_dev_set_is_named(official):
    with pytest.raises(InputError, match="whole dev set"):
        _ = FeverEnv(EncyclopediaConfig(folder=official, eval_set="paper"), 0).tasks
    write_lines(official / "train.jsonl", [claim(1, "a", "MAYBE")])
    with pytest.raises(InputError, match=r"train\.jsonl, line 1: label"):
        _ = FeverEnv(EncyclopediaConfig(folder=official), 0).tasks


def test_on_real_claims_the_first_search_ignores_the_label(real_data):
    env = FeverEnv(EncyclopediaConfig(on_miss="open_best", eval_set="paper", train_tasks=150), 0)
    assert max(Counter(task.kind for task in env.tasks.held_out).values()) / 500 == 0.358
    solved = Counter()
    for task in env.tasks.collect:
        episode = play(env, task, max_steps=5)
        title = episode.steps[0].input["title"]
        assert title == env.guide(Task(id="", question=task.question), None, []).input
        assert mentions(task.question, title)
        solved[task.kind] += episode.success
    assert min(solved.values()) >= 35
    assert not any(env.tasks.overlaps(Task(id="", question=one.question).question_key) for one in env.exemplars)

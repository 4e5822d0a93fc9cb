import asyncio
import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.benchmarks.hotpotqa.env import HotpotqaEnv, WikiConfig
from reactune.benchmarks.hotpotqa.questions import load_hotpotqa
from reactune.benchmarks.hotpotqa.reader import Reader
from reactune.benchmarks.index import Index, Page
from reactune.config.loading import PRESETS, load_config
from reactune.config.schema import AgentConfig
from reactune.core.errors import InputError
from reactune.core.events import Observer
from reactune.core.records import Task
from reactune.evaluation.arms import FEW_SHOT, TEACHER, build_arm
from reactune.rollout.context import RunContext
from reactune.rollout.loop import run_episode
from reactune.rollout.plans import Job
from reactune.rollout.policies.guide import GuidePolicy
from reactune.scoring.answers import mentions
from reactune.store.folder import RunFolder

PAGES = [
    Page("Oslo", [f"Sentence {number} on the {'Fjord' if number in (2, 6) else 'city'}." for number in range(1, 8)]),
    Page("Oslo Opera House", ["It opened in 2008."]),
    Page("Lima", ["Lima is in Peru."]),
]
QUESTION = {
    "_id": "q1",
    "question": "Which country holds Lima?",
    "answer": "Peru",
    "type": "bridge",
    "supporting_facts": [["Lima", 0]],
    "context": [[page.title, page.sentences] for page in PAGES],
}


@pytest.fixture(scope="module")
def index():
    return Index("three-pages", lambda: PAGES)


@pytest.fixture
def local_copy(tmp_path, monkeypatch):
    (tmp_path / "hotpotqa").mkdir()
    for split in ("train", "dev"):
        (tmp_path / "hotpotqa" / f"{split}.json.gz").write_bytes(gzip.compress(json.dumps([QUESTION]).encode()))
    monkeypatch.setenv("REACTUNE_DATA", str(tmp_path))
    return tmp_path / "hotpotqa"


def test_search_reads_five_sentences_and_lookup_reads_on(index):
    reader = Reader(index, open_best=False)
    assert "Search first" in reader.lookup("fjord")
    assert reader.search("oslo") == " ".join(PAGES[0].sentences[:5])
    assert [reader.lookup("fjord") for _ in range(3)] == [
        "(Result 1 / 2) Sentence 2 on the Fjord.",
        "(Result 2 / 2) Sentence 6 on the Fjord.",
        "No more results.",
    ]


def test_a_miss_suggests_titles_or_opens_the_best(index):
    assert Reader(index, open_best=False).search("Oslo opera").endswith("Similar: Oslo Opera House; Oslo")
    assert Reader(index, open_best=True).search("Oslo opera") == "(Oslo Opera House) It opened in 2008."


@given(st.text(st.characters(codec="utf-8", exclude_categories=["L", "N"])), st.sampled_from(["AND", "NOT", "key:"]))
def test_a_search_is_never_read_as_query_syntax(index, marks, operator):
    assert index.similar(f"{marks} {operator} Peru {marks}", 5) == [PAGES[2]]


def test_the_index_is_built_once(index):
    assert Index("three-pages", lambda: pytest.fail("built again")).page("LIMA") == PAGES[2]


@pytest.mark.parametrize(
    ("answer", "expected", "match", "f1"),
    [
        ("the Eiffel Tower.", "Eiffel tower", True, 1),
        ("Tower of London", "Eiffel Tower", False, 0.4),
        ("yes, it is", "yes", False, 0),
        (None, "The The", False, 0),
    ],
)
def test_answers_get_hotpotqas_exact_match_and_f1(local_copy, answer, expected, match, f1):
    score = HotpotqaEnv(WikiConfig(), 0).start(Task(id="", question="", answers=[expected])).score(answer)
    assert (score.success, score.f1) == (match, pytest.approx(f1))


def test_the_hubs_layout_reads_as_the_official_one(local_copy, tmp_path, monkeypatch):
    from datasets import Dataset

    official = load_hotpotqa("unused")
    row = {"id" if key == "_id" else key: value for key, value in QUESTION.items()} | {
        "supporting_facts": {"title": ["Lima"], "sent_id": [0]},
        "context": {"title": [page.title for page in PAGES], "sentences": [page.sentences for page in PAGES]},
    }
    for split in ("train", "validation"):
        Dataset.from_list([row]).to_parquet(tmp_path / "hub" / "distractor" / f"{split}.parquet")
    (tmp_path / "hub" / "README.md").write_text("---\nconfigs:\n- {config_name: distractor, data_dir: distractor}\n---")
    monkeypatch.delenv("REACTUNE_DATA")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    assert load_hotpotqa(str(tmp_path / "hub")) == official


def test_a_damaged_or_missing_file_is_named(local_copy):
    (local_copy / "dev.json.gz").write_bytes(gzip.compress(b'[{"_id": "1"}]'))
    with pytest.raises(InputError, match=r"dev\.json\.gz, entry 1: question"):
        load_hotpotqa("unused")
    (local_copy / "train.json.gz").unlink()
    with pytest.raises(InputError, match=r"has no train\.json or hotpot_train"):
        load_hotpotqa("unused")


@pytest.mark.parametrize("on_miss", ["suggest", "open_best"])
def test_on_real_questions_the_guide_searches_only_names_that_it_was_shown(real_data, on_miss):
    env, solved = HotpotqaEnv(WikiConfig(on_miss=on_miss, train_tasks=200, eval_tasks=None), 0), 0
    for task in env.tasks.collect:
        policy = GuidePolicy(env.guide, task, env.tools)
        episode = asyncio.run(run_episode(Job(task), env.start(task), policy, AgentConfig(), source="guide"))
        shown = [task.question]
        for step in episode.steps[:-1]:
            [name] = step.input.values()
            assert any(mentions(text, name) for text in shown)
            shown.append(step.observation)
        if episode.success and task.extractive:
            assert any(mentions(text, episode.answer) for text in shown[1:])
        solved += episode.success
    assert solved > 110
    assert not any(env.tasks.overlaps(Task(id="", question=one.question).question_key) for one in env.exemplars)


def test_only_the_few_shot_student_gets_the_one_search_exemplars(real_data, tmp_path):
    config, folder = load_config(PRESETS["hotpotqa-cpu"], {"env.eval_tasks": None}), RunFolder(tmp_path)
    env = HotpotqaEnv(config.env, 0)
    teacher, student = (
        build_arm(name, RunContext(config, folder, Observer())).agent.prompt.exemplars for name in (TEACHER, FEW_SHOT)
    )
    assert [{len(one.steps) for one in shown} for shown in (teacher, student)] == [{3}, {2}]
    assert not any(env.tasks.overlaps(Task(id="", question=one.question).question_key) for one in student)

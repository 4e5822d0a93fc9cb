"""Finding, downloading and reading benchmark files, and the paper's prompts."""

import bz2
import gzip
import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.benchmarks.fever.env import FeverEnv
from reactune.benchmarks.files import benchmark_files
from reactune.benchmarks.hotpotqa.dump import index_dump
from reactune.benchmarks.hotpotqa.encyclopedia import EncyclopediaConfig
from reactune.benchmarks.hotpotqa.env import HotpotqaEnv, WikiConfig
from reactune.benchmarks.paper_prompts import parse_questions
from reactune.core.errors import InputError, ReactuneError
from reactune.logs.readers.large_json import read_list, read_object
from tests.support import write_lines


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The URL of a server of `tmp_path`."""
    monkeypatch.delenv("REACTUNE_DATA", raising=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(("kind", "name"), [("zip", "set.zip"), ("gztar", "set.tar.gz")])
def test_an_archive_is_downloaded_and_unpacked_once(home, tmp_path, kind, name):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "data.json").write_text("[1]")
    shutil.make_archive(tmp_path / "set", kind, tmp_path, "inner")
    for _ in range(2):
        assert benchmark_files("set", None, {name: f"{home}/{name}"}).need("data.json").read_text() == "[1]"
        (tmp_path / name).unlink(missing_ok=True)


def test_a_failed_download_is_explained_and_leaves_nothing_behind(home, tmp_path):
    fetch = partial(benchmark_files, "set", None, {"a.zip": f"{home}/a.zip"})
    with pytest.raises(ReactuneError, match=r"(?s)404.*REACTUNE_DATA"):
        fetch()
    (tmp_path / "a.zip").write_text("half")
    with pytest.raises(InputError, match=r"a\.zip"):
        fetch()
    with pytest.raises(ReactuneError, match="a web page"):
        benchmark_files("set", None, {"a.json": f"{home}/"})


@given(st.lists(st.text(st.characters(codec="utf-8")), min_size=1), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_a_large_json_value_reads_as_json_does(tmp_path_factory, values, encoding):
    path = tmp_path_factory.getbasetemp() / "large.json"
    path.write_text(json.dumps(values, ensure_ascii=False), encoding)
    assert list(read_list(path, str)) == values
    path.write_text(json.dumps(dict(zip(values, values, strict=True))), encoding)
    assert dict(read_object(path, str)) == dict(zip(values, values, strict=True))


@pytest.mark.parametrize(
    ("text", "cause"), [('[1, "x"]', "entry 2: Input should be"), ("[1, 2, ?", "not JSON"), ("{}", "a JSON list")]
)
def test_a_bad_entry_is_named(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match=rf"a\.json.*{cause}"):
        list(read_list(tmp_path / "a.json", int))


def test_hotpotqas_abstracts_are_indexed_from_their_archive(tmp_path):
    for part, title in ("AA", "Lima"), ("AB", "Q&amp;A"):
        (tmp_path / "dump" / part).mkdir(parents=True)
        page = {"id": "1", "url": "", "title": title, "text": ["It is old.", " It is in Peru."], "charoffset": []}
        (tmp_path / "dump" / part / "wiki_00.bz2").write_bytes(bz2.compress(json.dumps(page).encode()))
    for path in tmp_path / "dump", tmp_path / shutil.make_archive(tmp_path / "all", "bztar", tmp_path, "dump"):
        index = index_dump(path)[1]
        assert index.page("lima").sentences == ["It is old.", "It is in Peru."]
        assert index.similar_titles("Peru", 5) == ["Lima", "Q&A"]


def test_fevers_pages_read_as_prose_and_keep_their_numbers(tmp_path):
    lines = "0\tIt is Ann 's -LRB- 1999 -RRB- , too .\tAnn\tAnn_Lee\n1\t\n2\tEnd ."
    path = write_lines(tmp_path / "pages.jsonl", [{"id": "", "lines": ""}, {"id": "Up_-LRB-film-RRB-", "lines": lines}])
    page = index_dump(path)[1].page("Up (film)")
    assert (page.sentences, page.extra) == (["It is Ann's (1999), too.", "End."], [0, 2])
    with pytest.raises(InputError, match="line 1: expected a title"):
        index_dump(write_lines(path, [{"name": "x"}]))
    with pytest.raises(InputError, match="holds no page"):
        index_dump(write_lines(path, []))


def test_the_papers_500_questions_and_its_prompts(real_data):
    with pytest.raises(InputError, match="lack the paragraphs of 431"):
        _ = HotpotqaEnv(WikiConfig(eval_set="paper"), 0).tasks
    dump = real_data / "fever" / "wiki_pages.jsonl.gz"
    env = HotpotqaEnv(WikiConfig(eval_set="paper", dump=dump, prompts=real_data / "prompts" / "prompts_naive.json"), 0)
    listed = json.loads(gzip.decompress((real_data / "hotpotqa" / "dev_questions.json.gz").read_bytes()))
    held_out = env.tasks.held_out
    assert len({task.id for task in held_out}) == 500
    assert [task.question for task in held_out[:3]] == [listed[n]["question"].strip() for n in (3687, 6238, 5388)]

    fever = FeverEnv(EncyclopediaConfig(prompts=real_data / "prompts" / "fever.json"), 0)
    for shown, count in (env.exemplars_by_method, 6), (fever.exemplars_by_method, 3):
        assert {len(examples) for examples in shown.values()} == {count}
        assert all(one.steps[-1].tool == "finish" for examples in shown.values() for one in examples)
        assert [bool(shown[name][0].steps[0].thought) for name in ("react", "act", "cot", "standard")] == [1, 0, 1, 0]
    with pytest.raises(InputError, match="no prompt 'webthink_simple3'"):
        _ = FeverEnv(EncyclopediaConfig(prompts=real_data / "prompts" / "prompts_naive.json"), 0).exemplars_by_method


@given(
    st.lists(st.sampled_from(["Question: a", "Thought 1: b", "Action 1: S[c]", "Action: ?", "Observation 2: d", "e"]))
)
def test_a_prompt_gives_each_of_its_actions_or_is_refused(lines):
    try:
        examples = parse_questions("\n".join(lines))
    except ValueError:
        return
    assert sum(len(one.steps) for one in examples) == lines.count("Action 1: S[c]")

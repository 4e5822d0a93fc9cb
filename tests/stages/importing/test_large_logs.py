"""Logs are read a piece at a time."""

import json
import subprocess
import time
from unittest.mock import patch

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.logs.readers import json_rows
from tests.support import COMMAND, chat

VALUES = st.recursive(
    st.none()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(st.characters(codec="utf-8"), max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("ab]"), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(VALUES, min_size=1, max_size=4), st.sampled_from([None, 1]), st.integers(1, 9), st.integers(1, 200))
def test_a_list_reads_the_same_in_pieces_of_any_size(tmp_path_factory, values, indent, piece, kept):
    def rows(text, size):
        path.write_text(text, "utf-8")
        with patch.object(json_rows, "_PIECE", size):
            return list(json_rows.json_rows(path))

    path, text = tmp_path_factory.getbasetemp() / "pieces.json", json.dumps(values, indent=indent)
    assert [value for _, value in rows(text, piece)] == values
    assert rows(text[:kept] + "?", piece) == rows(text[:kept] + "?", 1000)


def test_an_error_in_a_list_has_its_line_and_column(tmp_path):
    (path := tmp_path / "log.json").write_text('[\n {"a": 1},\n {"a": 1}, {"a" 1}]')
    assert list(json_rows.json_rows(path))[-1] == (
        3,
        json_rows.Unreadable("not JSON (Expecting ':' delimiter, column 17)"),
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["log.jsonl", "list.json"])
def test_memory_does_not_follow_the_size_of_the_log(tmp_path, name):
    def peak_bytes(conversations):
        rows = [
            json.dumps(chat(f"Order {n}?", ("look", {"order": n}, f"{n} " + "x" * 50_000), "Sent."))
            for n in conversations
        ]
        log.write_text("\n".join(rows) if name == "log.jsonl" else f"[{','.join(rows)}]")
        with subprocess.Popen(
            [*COMMAND, "import", log, "--out", tmp_path / "run"], stdout=subprocess.DEVNULL
        ) as process:
            peak, watched = 0, psutil.Process(process.pid)
            while process.poll() is None:
                peak = max(peak, watched.memory_info().rss)
                time.sleep(0.02)
        assert process.returncode == 0
        return peak

    log = tmp_path / name
    small, large = peak_bytes(range(300)), peak_bytes(range(1500))
    assert large - small < 0.25 * log.stat().st_size
    assert (tmp_path / "run" / "episodes.jsonl").read_text().count("\n") == 1500

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reactune.store.folder import RunFolder
from reactune.store.splicing import Splice

CHANGES = st.dictionaries(st.integers(1, 12), st.lists(st.text(max_size=3), max_size=2), min_size=1, max_size=4)


def line(number, text):
    return json.dumps({"text": text, "inner": {"recorded": 99}} | ({"recorded": number} if number else {})) + "\n"


@settings(max_examples=60)
@given(st.lists(CHANGES | st.text(max_size=3), max_size=8))
def test_each_conversation_has_its_latest_lines_and_other_lines_stay(tmp_path_factory, steps):
    path, latest, others = tmp_path_factory.mktemp("splice") / "episodes.jsonl", {}, []
    path.touch()
    for step in steps:
        if isinstance(step, str):
            others.append(line(0, step))
            path.write_text(path.read_text() + others[-1])
            continue
        splice = Splice(path, step.keys(), 0)
        assert all([one.decode() for one in splice.old_lines(number)] == latest.get(number, []) for number in step)
        splice.replace(new := {number: [line(number, text) for text in texts] for number, texts in step.items()})
        latest |= new
    lines = path.read_text().splitlines(keepends=True)
    assert [one for one in lines if one in others] == others
    assert [one for one in lines if one not in others] == [one for number in sorted(latest) for one in latest[number]]


def test_a_crash_halfway_is_mended_by_the_next_command_and_a_torn_line_goes(tmp_path, monkeypatch):
    def crash(end, file):
        file.write(end.read(5))
        raise OSError("No space left on device")

    folder = RunFolder(tmp_path)
    folder.episodes.write_text(line(1, "a") + line(2, "b") + line(0, "c") + '{"torn')
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(shutil, "copyfileobj", crash)
        Splice(folder.episodes, {2}, 0).replace({2: ['{"recorded": 2}\n']})
    with folder.locked():
        assert folder.episodes.read_text() == line(1, "a") + '{"recorded": 2}\n' + line(0, "c")

import re
import runpy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reactune.config.loading import PRESETS, dump_config, find_config, load_config, parse_settings
from reactune.config.schema import Config
from reactune.core.errors import InputError
from reactune.core.text import digest
from tests.support import ROOT


def load(folder, text, settings=None):
    (folder / "my.yaml").write_text(text, "utf-8")
    return load_config(folder / "my.yaml", settings or {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  epocs: 3", "line 2: train.epocs: no such setting. Did you mean 'epochs'?"),
        ("techer:\n  model: a", "line 1: techer: no such setting. Did you mean 'teacher'?"),
        ("collect:\n  max_steps: 3", "line 2: collect.max_steps: no such setting. Did you mean 'agent.max_steps'?"),
        ("env:\n  name: wiki\n  on_mis: suggest", "line 3: env.on_mis: no such setting. Did you mean 'on_miss'?"),
        ("env:\n  name: dsk", "line 2: env.name: no such environment. Did you mean 'desk'?"),
        ("seed: 1\ntrain:\n  epochs: -1", "line 3: train.epochs: Input should be greater than 0"),
        ("seed: 1\nseed: 2", "line 2: seed is given twice"),
        ("teacher: gpt", "line 1: teacher: expected a section"),
        ("practice:\n  methods: rounds,dpo", "line 2: practice.methods: expected a list, such as [one, two]"),
        ("compare:\n  tool_failures: {slow: 1}", "line 2: compare.tool_failures.slow: Input should be 'empty' or"),
        ("train:\n\tepochs: 1", "line 2: found character"),
        ("a: &x 1\nb: *x", "line 2: aliases are not supported"),
        ("format_version: 99", "line 1: format_version: written by a newer reactune"),
        ("variants:\n  ../up: {}", "line 2: variants"),
    ],
)
def test_a_mistake_names_the_line_and_the_remedy(tmp_path, text, message):
    with pytest.raises(InputError, match=re.escape(f"my.yaml, {message}")):
        load(tmp_path, text)


def test_a_url_with_a_password_is_refused_without_repeating_it(tmp_path):
    with pytest.raises(InputError, match="key_variable") as raised:
        load(tmp_path, "teacher:\n  base_url: http://me:hunter2@localhost/v1")
    assert "hunter2" not in str(raised.value)


def test_values_are_typed_by_the_schema_and_not_by_yaml(tmp_path):
    config = load(tmp_path, "train: {learning_rate: 1e-3}\nstudent: {revision: 0123}\nfilter: {balance: off}")
    assert (config.train.learning_rate, config.student.revision, config.filter.balance) == (0.001, "0123", None)


def test_paths_are_relative_to_where_they_were_written(tmp_path):
    config = load(tmp_path, "env: {tasks: a.jsonl}", {"env.tools": "b.py"})
    assert (config.env.tasks, config.env.tools) == (tmp_path.resolve() / "a.jsonl", Path("b.py").resolve())


def test_set_overrides_one_key_and_keeps_its_neighbours():
    settings = parse_settings(["train.epochs=3", "env.kinds=[fact, seat]", "collect.target_successes=null"])
    config = load_config(PRESETS["quickstart"], settings)
    assert (config.train.epochs, config.env.kinds, config.collect.target_successes) == (3, ["fact", "seat"], None)
    assert config.train.learning_rate == load_config(PRESETS["quickstart"], {}).train.learning_rate


def test_a_mistyped_preset_is_suggested():
    with pytest.raises(InputError, match="Did you mean 'quickstart'"):
        find_config("quikstart")


@pytest.mark.parametrize("path", [*PRESETS.values(), *ROOT.glob("configs/*.yaml")], ids=lambda path: path.name)
def test_each_shipped_config_loads_and_survives_saving(tmp_path, path):
    config = load_config(path, {})
    assert digest(load(tmp_path, dump_config(config)).model_dump()) == digest(config.model_dump())


PIECES = ["env", "name", "train", "epochs", "variants", "filter", ": ", "\n", "  ", "- ", "? ", "[", "]", "{", "}", "1"]


@given(st.lists(st.sampled_from([*PIECES, "null", "on", "!!int "]), max_size=12).map("".join))
def test_any_text_is_a_config_or_an_input_error(tmp_path_factory, text):
    for attempt in (
        lambda: load(tmp_path_factory.getbasetemp(), text),
        lambda: load_config(None, parse_settings([f"env={text}"])),
    ):
        try:
            assert isinstance(attempt(), Config)
        except InputError as error:
            assert "\n" not in str(error)


def test_the_reference_is_what_the_schema_gives():
    settings = runpy.run_path(ROOT / "docs" / "settings.py")
    assert settings["PAGE"].read_text("utf-8") == settings["page"](), "run python docs/settings.py"

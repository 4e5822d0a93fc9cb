"""A key goes only where this user has said that it may."""

import pytest
import yaml

import reactune
from reactune.config.keys import request_headers
from reactune.config.loading import load
from reactune.config.schema import TeacherConfig
from tests.support import ChatServer, refusal

KEY = "made-up-key-0123456789"


@pytest.fixture(autouse=True)
def keys(monkeypatch, tmp_path):
    monkeypatch.setenv("REACTUNE_CONFIG", str(tmp_path / "home"))
    for name in "OPENAI_API_KEY", "OTHER":
        monkeypatch.setenv(name, KEY)


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("https://api.openai.com/v1", True),
        ("https://eu.api.openai.com/v1", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example.com/v1", False),
        ("https://example.com/api.openai.com", False),
    ],
)
def test_openais_key_is_for_openais_host(url, is_sent):
    assert (KEY in str(request_headers(TeacherConfig(base_url=url), url))) == is_sent


def test_a_401_says_how_to_send_the_key_and_that_lasts_for_the_run(collect, server, tmp_path):
    healthy = server.respond
    server.respond = lambda request: (
        healthy(request) if KEY in server.requests[-1]["authorization"] else refusal(401, "")
    )
    with pytest.raises(reactune.InputError, match=r"No key was sent.*--set teacher\.key_variable=OPENAI_API_KEY"):
        collect()
    collect(settings={"teacher.key_variable": "OPENAI_API_KEY"})
    assert len(reactune.collect(out=tmp_path / "run", settings={"collect.samples": 2}, quiet=True)) == 2

    with ChatServer() as other:
        reactune.collect(
            out=tmp_path / "run", settings={"collect.samples": 3, "teacher.base_url": other.url}, quiet=True
        )
    assert [one["authorization"] for one in other.requests] == ["Bearer none"]


@pytest.mark.parametrize("named", [{"key_variable": "OTHER"}, {"headers": {"Authorization": "OTHER"}}])
def test_someone_elses_folder_cannot_ask_for_a_variable(shop, server, named):
    config = yaml.safe_load((shop / "config.yaml").read_text())
    config["student_server"] |= {"base_url": server.url, "check": False, **named}
    (shop / "config.yaml").write_text(yaml.safe_dump(config))
    server.script(refusal(401, "Who?"))
    for command in reactune.check, reactune.compare, lambda _, **quiet: reactune.run(shop / "config.yaml", **quiet):
        before = len(server.requests)
        with pytest.raises(reactune.InputError, match="If you trust that server"):
            command(shop, settings={"compare.arms": ["student-served"]}, quiet=True)
        assert len(server.requests) > before
    assert KEY not in str(server.requests)


def test_the_default_that_format_1_saved_is_no_choice(tmp_path):
    path, url = tmp_path / "config.yaml", "https://example.com/v1"
    for version, is_sent in (1, False), (2, True):
        path.write_text(f"format_version: {version}\nteacher: {{base_url: '{url}', key_variable: OPENAI_API_KEY}}")
        assert (KEY in str(request_headers(load(path, {}).config.teacher, url))) == is_sent


def test_the_route_goes_before_a_query_and_headers_come_from_variables(collect, server):
    collect(settings={"teacher.base_url": f"{server.url}?api-version=1", "teacher.headers": {"api-key": "OTHER"}})
    [(path, headers)] = server.envelopes
    assert (path, headers["api-key"], headers["Authorization"]) == ("/v1/chat/completions?api-version=1", KEY, None)

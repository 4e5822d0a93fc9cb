"""An environment of the user's own."""

from pathlib import Path

import httpx2
import pytest
import yaml

import reactune
from tests.servers import AS_THE_PAGE, serving
from tests.support import ROOT, command, in_steps

GUESSING = """
from pathlib import Path
from reactune.envs import Env, EnvSettings, Score, Session, Task, Tasks, function_tool

Path(__file__).with_name("imported").touch()

class Game(Session):
    def __init__(self, secret):
        self.secret, self.tools = secret, [function_tool(self.peek)]

    def peek(self):
        return self.secret

    def score(self, answer):
        return Score(answer == str(self.secret))

class Guessing(Env):
    instructions = "Find the secret."

    class Settings(EnvSettings):
        games: int = 2
        notes: Path | None = None

    @property
    def tasks(self):
        made = [Task(id=str(n), question=f"Game {n}") for n in range(self.settings.games + 1)]
        return Tasks(made[1:], made[:1])

    def start(self, task):
        return Game(task.id + "0")
"""


@pytest.fixture
def config(tmp_path, server):
    def write(name, more=""):
        (tmp_path / "guessing.py").write_text(GUESSING)
        teacher = f"teacher: {{model: big, base_url: '{server.url}'}}"
        (tmp_path / "agent.yaml").write_text(f"{teacher}\nenv:\n  name: {name}\n  notes: notes.txt\n  {more}")
        return tmp_path / "agent.yaml"

    server.respond = in_steps("Action: peek[]", "Action: finish[{seen}]")
    return write


@pytest.mark.parametrize("name", ["guessing.py:Guessing", "guessing:Guessing", "guessing"])
def test_it_is_named_by_path_or_entry_point_and_has_its_own_settings(config, tmp_path, monkeypatch, name):
    (tmp_path / "games-1.dist-info").mkdir()
    (tmp_path / "games-1.dist-info" / "METADATA").write_text("Name: games\nVersion: 1")
    (tmp_path / "games-1.dist-info" / "entry_points.txt").write_text("[reactune.envs]\nguessing = guessing:Guessing")
    monkeypatch.syspath_prepend(tmp_path)
    episodes = reactune.collect(config(name, "games: 3"), out=tmp_path / "run", quiet=True)
    assert [one.success for one in episodes] == [True] * 3
    assert yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())["env"]["notes"] == str(tmp_path / "notes.txt")
    assert reactune.compare(tmp_path / "run", arms=["teacher-few-shot"], quiet=True).arms["teacher-few-shot"].rate == 1
    with pytest.raises(reactune.InputError, match=r"env\.games was 3, and is now 4"):
        reactune.collect(out=tmp_path / "run", settings={"env.games": 4}, quiet=True)


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("guessing.py:Guessing", "gaems: 3", "line 5: env.gaems: no such setting. Did you mean 'games'"),
        ("guessing.py:Game", "", "line 3: env.name: .*Game is no subclass of reactune.envs.Env"),
        ("nowhere:Env", "", "No module named 'nowhere'"),
    ],
)
def test_a_mistake_is_named(config, tmp_path, name, more, message):
    with pytest.raises(reactune.InputError, match=message):
        reactune.collect(config(name, more), out=tmp_path / "run", quiet=True)


def test_export_runs_none_of_its_code(config, tmp_path):
    reactune.collect(config("guessing.py:Guessing"), out=tmp_path / "run", quiet=True)
    reactune.filter(tmp_path / "run", quiet=True)
    (tmp_path / "imported").unlink()
    assert (
        "Find the secret." in Path(command("export", tmp_path / "run", "--to", "messages").stdout.strip()).read_text()
    )
    assert not (tmp_path / "imported").exists()


def test_the_manuals_environment_runs_and_a_fault_in_one_names_its_line(tmp_path, server):
    manual = (ROOT / "docs" / "environments.md").read_text("utf-8")
    source, path = manual.partition("```python\n")[2].partition("```")[0], tmp_path / "manual.py"
    server.respond = in_steps("Action: peek[]", "Action: finish[{seen}]")
    settings = {"env": {"name": f"{path}:Guessing", "games": 22}, "teacher": {"model": "big", "base_url": server.url}}
    path.write_text(source)
    assert [one.success for one in reactune.collect(out=tmp_path / "run", settings=settings, quiet=True)] == [True] * 2
    (path := tmp_path / "faulty.py").write_text(source.replace('.get("secret", "none")', '["secret"]'))
    with pytest.raises(reactune.InputError, match=r"faulty\.py, line \d+: KeyError"):
        reactune.collect(out=tmp_path / "other", settings=settings | {"env": {"name": f"{path}:Guessing"}}, quiet=True)


def test_the_page_runs_a_correction_in_its_tasks_own_world(config, tmp_path, tiny_model, scripted):
    run, settings = tmp_path / "run", {"student.model": str(tiny_model), "train.epochs": 1}
    [episode, _] = reactune.collect(config("guessing.py:Guessing"), out=run, settings=settings, quiet=True)
    reactune.train(run, quiet=True)
    with serving(run, scripted) as url:
        asked = {"side": "tuned", "question": episode.question, "corrects": episode.key}
        assert f'"answer": "{episode.task_id}0"' in httpx2.post(f"{url}/api/ask", json=asked, headers=AS_THE_PAGE).text

import json
import signal

import pytest
import torch
from safetensors.torch import load_file

import reactune
from reactune import ReactuneError
from reactune.config.loading import load
from reactune.core.events import Observer
from reactune.run import Run
from reactune.stages.train import soup
from reactune.store.folder import RunFolder

SOUP = {"train": {"soup": 3, "epochs": 2, "batch_size": 4, "checkpoint_steps": 2}}


def weights(folder):
    [path] = folder.glob("*.safetensors")
    return load_file(path)


def losses(student):
    return json.loads((student / "reactune.json").read_text())["training"]["losses"]


@pytest.fixture
def members(monkeypatch):
    """Their weights, which are gone once the soup is in its place."""
    seen, average = [], soup.average

    def noting(students, out):
        seen.extend(map(weights, students))
        average(students, out)

    monkeypatch.setattr(soup, "average", noting)
    return seen


@pytest.mark.parametrize("method", ["lora", pytest.param("full", marks=pytest.mark.slow)])
def test_the_student_is_the_mean_of_members_that_start_alike_and_part(guided_run, members, method):
    student = reactune.train(guided_run, settings={"train": SOUP["train"] | {"method": method}}, quiet=True)
    first, second, third = members
    torch.testing.assert_close(
        weights(student), {name: (first[name] + second[name] + third[name]) / 3 for name in first}
    )
    # Six updates move no weight by more than six times the rate, and another start would differ by ten times that.
    apart = max((first[name] - other[name]).abs().max() for other in (second, third) for name in first)
    assert 0 < apart < 0.012
    assert [step for step, _ in losses(student)] == list(range(1, 19))
    assert "as a soup of 3 students" in (student / "README.md").read_text()
    assert not any((guided_run / "checkpoints").iterdir())
    assert reactune.compare(guided_run, arms=["student-tuned"], quiet=True).arms["student-tuned"].n == 6


class Interrupter(Observer):
    def __init__(self, member, step):
        self.place, self.member = (member, step), 0

    def note(self, text):
        self.member += text.startswith("Member")

    def advance(self, done, status):
        if (self.member, done) == self.place:
            raise KeyboardInterrupt


@pytest.mark.slow
@pytest.mark.parametrize("step", [1, 5])
def test_a_stopped_soup_trains_no_finished_member_again(guided_run, capsys, step):
    unbroken = reactune.train(guided_run, name="unbroken", settings=SOUP, quiet=True)
    with pytest.raises(KeyboardInterrupt):
        Run(load(guided_run / "config.yaml", {}), RunFolder(guided_run), Interrupter(2, step)).train(None)
    resumed, said = reactune.train(guided_run), capsys.readouterr().out
    assert ("Member 1 of 3" in said, "Member 2 of 3" in said) == (False, True)
    assert ("Resuming from step 4 of 6" in said) == (step == 5)
    torch.testing.assert_close(weights(resumed), weights(unbroken))
    assert [step for step, _ in losses(resumed)] == [step for step, _ in losses(unbroken)]


class Terminator(Observer):
    def advance(self, done, status):
        if done == 6:
            signal.raise_signal(signal.SIGTERM)


@pytest.mark.slow
def test_sigterm_in_a_members_last_step_stops_the_soup_and_its_time_still_counts(guided_run):
    unbroken = reactune.train(guided_run, name="unbroken", settings=SOUP, quiet=True)
    with pytest.raises(ReactuneError, match="saved at step 6 of 6"):
        Run(load(guided_run / "config.yaml", {}), RunFolder(guided_run), Terminator()).train(None)
    [spent] = guided_run.glob("checkpoints/adapter-*/time.json")
    assert json.loads(spent.read_text())["seconds"] > 0
    spent.write_text('{"seconds": 1000}')
    resumed = reactune.train(guided_run, quiet=True)
    torch.testing.assert_close(weights(resumed), weights(unbroken))
    assert [step for step, _ in losses(resumed)] == list(range(1, 19))
    assert json.loads((resumed / "reactune.json").read_text())["training"]["seconds"] > 1000


@pytest.mark.slow
def test_its_first_member_is_the_student_of_no_soup(guided_run, members):
    reactune.train(guided_run, settings=SOUP, quiet=True)
    alone = reactune.train(guided_run, settings={"train.soup": 1}, quiet=True)
    torch.testing.assert_close(weights(alone), members[0])
